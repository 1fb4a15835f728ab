//! The `pgbouncer` database: one task for each of its clients, on the control thread.

mod actions;
mod command;
mod kill;
mod show;
mod table;
mod words;

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use pgwire::messages::response::EmptyQueryResponse;

use self::command::{Action, Command, Statement};
use crate::auth::{CONSOLE, Rights};
use crate::clock::Moment;
use crate::net::Connection;
use crate::pool::{Client, Database, Order, Pooler, Shutdown};
use crate::proxy::{Mover, Proxy, Visitor, exit_opens, log_close, policy, send_fatal};
use crate::session::Vars;
use crate::stats::Count;
use crate::wire::reply::{self, Status};
use crate::wire::{CodecError, Cursor, Frame, Frames, HEADER_LEN, Report, Severity, put, put_frame, request, sqlstate};

const FRAMES: Frames = Frames { max_len: 1 << 20 };
/// How often a command that waits looks whether its client is still there.
const HANG_UP_CHECK: Duration = Duration::from_millis(250);
/// An error lists no more than this of what would have been valid.
const MOST_LISTED: usize = 50;

pub fn serve(proxy: Arc<Proxy>, visitor: Visitor) {
    proxy.pooler.threads.clone().spawn(async move {
        let Visitor { mut connection, client, is_owner } = visitor;
        let console = Console { proxy: &proxy, client: &client, is_owner };
        let (reason, error) = match console.converse(&mut connection).await {
            Ok(Ending::Left) => ("client close request".into(), None),
            Ok(Ending::Moves) => {
                connection.unwatch();
                let visitor = Mover::Console(Visitor { connection, client, is_owner });
                return visitor.leave().map_or((), |visitor| visitor.serve(&proxy));
            }
            Err(CodecError::Io(_)) => ("client unexpected eof".into(), None),
            Err(CodecError::Protocol(report)) => (report.message.clone(), Some(report)),
        };
        log_close(proxy.pooler.setup().settings(), &**client, client.connected, &reason, error.as_ref());
        drop(client);
        if let Some(report) = error {
            send_fatal(connection, &report, &proxy.pooler.threads).await;
        }
    });
}

enum Ending {
    Left,
    /// To a new process.
    Moves,
}

/// Whether it only waits for backends to close, which a new process must then see to.
fn only_waits(text: &str) -> bool {
    let waits = |command: &Command| matches!(command, Command::Act(Action::Pause(_) | Action::WaitClose(_)));
    command::parse(text).is_ok_and(|statements| statements.iter().all(|statement| waits(&statement.command)))
}

struct Console<'a> {
    proxy: &'a Arc<Proxy>,
    client: &'a Client,
    is_owner: bool,
}

impl Console<'_> {
    async fn converse(&self, connection: &mut Connection) -> Result<Ending, CodecError> {
        let mut skips_to_sync = false;
        loop {
            let Frame { tag, body } = tokio::select! {
                biased;
                () = exit_opens(), if !skips_to_sync => return Ok(Ending::Moves),
                frame = self.unless_killed(connection.next(FRAMES)) => frame?,
            };
            let (mut out, counters) = (BytesMut::new(), self.client.database.counters());
            counters.add(Count::BytesReceived, (HEADER_LEN + body.len()) as u64);
            match tag {
                request::TERMINATE => return Ok(Ending::Left),
                request::SYNC => {
                    skips_to_sync = false;
                    reply::put_ready(&mut out, Status::Idle);
                }
                _ if skips_to_sync => {}
                request::FLUSH => {}
                request::QUERY => {
                    let text = Cursor(&body).cstr().ok_or_else(|| Report::malformed("Query"))?;
                    self.client.requested.set(Moment::now());
                    counters.add(Count::Queries, 1);
                    counters.add(Count::Transactions, 1);
                    let text = String::from_utf8_lossy(text);
                    let answer = tokio::select! {
                        biased;
                        () = exit_opens(), if only_waits(&text) => {
                            let mut unread = BytesMut::new();
                            put_frame(&mut unread, tag, &[&body]);
                            unread.extend_from_slice(&connection.take_unread());
                            connection.keep_copy(&unread, 0);
                            return Ok(Ending::Moves);
                        }
                        answer = self.query(&text, connection, &mut out) => answer,
                    };
                    match answer {
                        Err(CodecError::Protocol(error)) if error.severity != Severity::Fatal => error.put(&mut out),
                        other => other?,
                    }
                    reply::put_ready(&mut out, Status::Idle);
                }
                request::PARSE | request::BIND | request::DESCRIBE | request::EXECUTE | request::CLOSE => {
                    skips_to_sync = true;
                    refusal("extended query protocol not supported by admin console")
                        .with_hint("Send the command as a simple query, with no parameters.")
                        .put(&mut out);
                }
                _ => {
                    let message = format!("the console takes no message of type \"{}\"", tag.escape_ascii());
                    return Err(Report::protocol(message).into());
                }
            }
            counters.add(Count::BytesSent, out.len() as u64);
            self.unless_killed(async { Ok(connection.send(&mut out).await?) }).await?;
        }
    }

    /// Between commands there is nothing to cancel.
    async fn unless_killed<T>(&self, task: impl Future<Output = Result<T, CodecError>>) -> Result<T, CodecError> {
        let killed = async {
            loop {
                match self.interruption().await {
                    report if report.severity == Severity::Fatal => return report,
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            report = killed => Err(report.into()),
            done = task => done,
        }
    }

    /// The FATAL of a kill, or the ERROR of a cancel.
    async fn interruption(&self) -> Report {
        loop {
            let mut is_cancelled = false;
            for order in self.client.orders().await {
                match order {
                    Order::Kill { report, .. } => return report,
                    Order::Cancel(_) => is_cancelled = true,
                    _ => {}
                }
            }
            if is_cancelled {
                return Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to user request")
                    .with_hint("Only the wait has ended. What the command has done stays in force.");
            }
        }
    }

    /// Runs statements up to the first that fails. None runs if any is malformed.
    async fn query(&self, text: &str, connection: &mut Connection, out: &mut BytesMut) -> Result<(), CodecError> {
        let statements = command::parse(text)?;
        if statements.is_empty() {
            put(out, EmptyQueryResponse::new());
        }
        for statement in statements {
            let hang_up = async {
                loop {
                    tokio::time::sleep(HANG_UP_CHECK).await;
                    if connection.stream.socket().has_hung_up() {
                        break;
                    }
                }
            };
            tokio::select! {
                biased;
                done = self.run(&statement, out) => done?,
                report = self.interruption() => return Err(report.into()),
                () = hang_up => return Err(CodecError::Io(std::io::ErrorKind::UnexpectedEof.into())),
            }
            if statement.command == Command::Act(Action::Shutdown(Shutdown::Immediate)) {
                // Scripts take the end of this connection for the end of the process.
                Report::fatal(sqlstate::ADMIN_SHUTDOWN, "server shutting down").put(out);
                connection.send(out).await?;
                std::future::pending::<()>().await;
            }
            reply::put_complete(out, statement.tag);
            // One Query can ask for any number of large results.
            if out.len() > FRAMES.max_len {
                self.client.database.counters().add(Count::BytesSent, out.len() as u64);
                self.unless_killed(async { Ok(connection.send(out).await?) }).await?;
            }
        }
        Ok(())
    }

    async fn run(&self, statement: &Statement, out: &mut BytesMut) -> Result<(), Report> {
        let (pooler, user) = (&self.proxy.pooler, &self.client.user.name);
        let rights = if self.is_owner { Ok(Rights::Act) } else { policy(&pooler.setup()).rights(user) };
        match (&statement.command, rights.map_err(|report| refusal(&report.message))?) {
            (Command::Show(subject, database), _) => show::run(self.proxy, *subject, database.as_deref(), out).await,
            (Command::SetOwn { key, value }, _) => {
                if key == "application_name" {
                    self.client.set_parameters(Vars::from_iter([("application_name", value.as_str())]));
                }
                Ok(())
            }
            (Command::Act(action), Rights::Act)
            | (Command::Act(action @ (Action::KillLock { .. } | Action::KillClient(_))), Rights::EndHolders) => {
                tracing::info!("{} command issued by {}", statement.text, self.client);
                actions::run(self.proxy, action, out).await
            }
            (Command::Act(_), _) => Err(refusal(format!("admin access needed: user \"{user}\" is not in admin_users"))
                .with_hint("Name it in admin_users, or in LOCKKEEPER_ADMIN_USERS when starting from a URL.")),
        }
    }
}

/// PgBouncer gives this SQLSTATE to every console error, and scripts match on it.
fn refusal(message: impl Into<String>) -> Report {
    Report::error(sqlstate::PROTOCOL_VIOLATION, message)
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(MOST_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// One that is configured by name or in use. The console's own is not among them.
fn known_database(pooler: &Pooler, name: &str) -> Result<Arc<Database>, Report> {
    pooler.known_database(name).filter(|_| name != CONSOLE).ok_or_else(|| {
        let databases = pooler.databases();
        let names = databases.iter().filter(|known| known.name != CONSOLE && !known.is_removed());
        let problem = if name == CONSOLE { "not for the admin database" } else { "no such database" };
        refusal(format!("{problem}: {name}; the databases are: {}", list(names.map(|known| &known.name))))
    })
}
