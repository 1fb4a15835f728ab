//! From a new connection to a client that is relayed, or to a FATAL.

mod auth_query;
mod authenticate;
mod databases;
mod handshake;
mod judgement;
mod startup;
mod unfinished;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::BytesMut;
use pgwire::messages::startup::Authentication;

pub use judgement::{Judgement, policy};
pub use unfinished::{Unfinished, expire};

use self::handshake::Opening;
use self::judgement::Admission;
use self::startup::Startup;
use self::unfinished::Ticket;
use super::accept::Arrival;
use super::relay::Relay;
use super::{Proxy, Visitor, cancel, log_close, replication, send_fatal};
use crate::auth::{CONSOLE, Entry, Rights};
use crate::backend::Secrets;
use crate::clock::{AtomicMoment, Moment};
use crate::net::{Connection, Socket};
use crate::pool::{Client, Database, Greeting, Lease, Loan, Plan, Registered};
use crate::session::{Origin, StartupProfile, Vars};
use crate::setup::Setup;
use crate::stats::Count;
use crate::wire::reply::{self, Status};
use crate::wire::{CodecError, Report, put, sqlstate};
use crate::{threads, tls};

/// What the console says about itself. Clients read the leading number as a version.
const CONSOLE_PARAMETERS: [(&str, &str); 8] = [
    ("server_version", "1.25.0/bouncer"),
    ("client_encoding", "UTF8"),
    ("server_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("TimeZone", "GMT"),
    ("standard_conforming_strings", "on"),
    ("integer_datetimes", "on"),
    ("is_superuser", "on"),
];

enum Destination {
    Relay(Arc<Plan>, Arc<Greeting>),
    Replication(Box<Lease>),
    Console { is_owner: bool },
}

type Entered = (Registered, Destination, Arc<Greeting>);

struct Login<'a> {
    proxy: &'a Arc<Proxy>,
    /// As it was for the handshake, and then as it was when the login was admitted.
    setup: Arc<Setup>,
    connection: &'a mut Connection,
    startup: &'a Startup,
    arrival: &'a Arrival,
    /// Messages that go out with the next ones.
    out: BytesMut,
}

pub async fn run(proxy: Arc<Proxy>, socket: Socket, arrival: Arrival, mut ticket: Ticket) {
    let setup = proxy.pooler.setup();
    let (connection, opening) = handshake::open(socket, &setup, &arrival, &mut ticket).await;
    let mut startup = None;
    let (connection, error) = match (connection, opening) {
        (Some(connection), Ok(Opening::Cancel { pid, secret })) => {
            drop(ticket);
            return Box::pin(cancel::route(&proxy, pid, &secret, connection)).await;
        }
        (Some(mut connection), Ok(Opening::Login(asked))) => {
            let login = Login {
                proxy: &proxy,
                setup: setup.clone(),
                connection: &mut connection,
                startup: startup.insert(asked),
                arrival: &arrival,
                out: BytesMut::new(),
            };
            match login.admit(ticket).await {
                Ok((client, destination)) => return hand_over(&proxy, connection, client, destination),
                Err(error) => (Some(connection), error),
            }
        }
        (connection, opening) => {
            (connection, opening.err().unwrap_or_else(|| std::io::Error::other("no connection").into()))
        }
    };
    let request = startup.as_ref().map(|startup| &startup.request);
    let (database, user) = request.map_or(("(nodb)", "(nouser)"), |request| (request.database(), request.user()));
    let label = format!("C-{}: {database}/{user}@{}", arrival.id, arrival.address);
    match (error, connection) {
        (CodecError::Protocol(report), Some(connection)) => {
            log_close(setup.settings(), &label, arrival.at, &report.message, Some(&report));
            Box::pin(send_fatal(connection, &report, &proxy.pooler.threads)).await;
        }
        (CodecError::Io(error), _) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            tracing::debug!("{label} left during login")
        }
        (CodecError::Io(error), _) => log_close(setup.settings(), &label, arrival.at, &tls::explain(&error), None),
        (CodecError::Protocol(report), None) => log_close(setup.settings(), &label, arrival.at, &report.message, None),
    }
}

/// A new task, so that the client does not keep the memory of this one.
fn hand_over(proxy: &Arc<Proxy>, connection: Connection, client: Registered, destination: Destination) {
    match destination {
        Destination::Relay(plan, greeting) => threads::spawn_here(Relay::run(connection, client, plan, &greeting)),
        Destination::Replication(lease) => threads::spawn_here(replication::relay(connection, client, lease)),
        Destination::Console { is_owner } => (proxy.console)(proxy.clone(), Visitor { connection, client, is_owner }),
    }
}

fn no_such_database(name: &str) -> Report {
    Report::fatal(sqlstate::UNKNOWN_DATABASE, format!("no such database: {name}"))
}

/// A role that the database forces on everyone says nothing about this client.
fn heeds_refusal(plan: &Plan, client: &Client, profile: &StartupProfile) -> bool {
    plan.pool.user.name == client.user.name || *profile != StartupProfile::Plain
}

async fn greet(plan: Arc<Plan>, client: Arc<Client>, requested: Vars) -> Result<(Destination, Arc<Greeting>), Report> {
    let pool = &plan.pool;
    if client.replication.is_some() {
        let refusal =
            |error: Report| Report::fatal(&error.code, "login failed").with_hint(format!("The server said: {error}"));
        let lease = Loan::in_line(pool, StartupProfile::With(requested)).await.map_err(refusal)?.into_lease();
        let origin = Origin::reporting(lease.backend.link.state().parameters().clone());
        return Ok((Destination::Replication(lease), Greeting::new(origin, StartupProfile::Plain)));
    }
    // The first login of all opens a backend, which answers the check too.
    if !pool.greetings.has_met_server() {
        pool.greetings.ask(pool, &requested).await?;
    }
    let profile = StartupProfile::of_login(&requested);
    if let Err(refusal) = pool.logins.check(pool, &profile).await
        && heeds_refusal(&plan, &client, &profile)
    {
        return Err(refusal);
    }
    let greeting = pool.greetings.ask(pool, &requested).await?;
    Ok((Destination::Relay(plan, greeting.clone()), greeting))
}

impl Login<'_> {
    async fn admit(mut self, mut ticket: Ticket) -> Result<(Registered, Destination), CodecError> {
        if self.setup.settings().log_connections {
            let tls = self.connection.stream.tls().map_or("no".into(), tls::describe);
            let (database, user) = (self.startup.request.database(), self.startup.request.user());
            tracing::info!(
                "C-{}: {database}/{user}@{} login attempt: db={database} user={user} tls={tls}",
                self.arrival.id,
                self.arrival.address
            );
        }
        self.startup.negotiate(&mut self.out);
        let (Admission { user, entry, setup }, secrets) = ticket.guard(authenticate::run(&mut self)).await?;
        drop(ticket);
        self.setup = setup;
        let (client, destination, greeting) = match entry {
            Entry::Database(name) => self.enter_database(&name, &user, secrets).await?,
            Entry::Console(rights) => self.enter_console(&user, rights, false)?,
            Entry::OwnersConsole => self.enter_console(&user, Rights::Act, true)?,
        };
        client.set_parameters(greeting.origin.parameters().clone());
        client.database.counters().add(Count::Logins, 1);

        let out = &mut self.out;
        out.reserve(greeting.messages.len() + 64);
        put(out, Authentication::Ok);
        out.extend_from_slice(&greeting.messages);
        cancel::put_key(out, &client);
        if let Some(message) = &self.setup.settings().login_notify_message {
            Report::notice(message).put(out);
        }
        reply::put_ready(out, Status::Idle);
        self.connection.send(out).await?;
        Ok((client, destination))
    }

    fn enter_console(&self, user: &str, rights: Rights, is_owner: bool) -> Result<Entered, Report> {
        let database = self.proxy.pooler.known_database(CONSOLE).ok_or_else(|| no_such_database(CONSOLE))?;
        let limits = self.setup.config.limits(&Default::default(), user, user);
        let limits = if rights == Rights::Act {
            [0; 3]
        } else {
            [0, limits.max_db_client_connections, limits.max_user_client_connections]
        };
        let name = self.startup.settings.get(b"application_name").unwrap_or_default();
        let parameters = Vars::from_iter(CONSOLE_PARAMETERS).with(b"application_name", name);
        Ok((
            self.register(database, user, limits)?,
            Destination::Console { is_owner },
            Greeting::new(Origin::reporting(parameters), StartupProfile::Plain),
        ))
    }

    async fn enter_database(&self, name: &str, user: &str, secrets: Secrets) -> Result<Entered, Report> {
        let settings = self.setup.settings();
        let database = databases::find(&self.proxy.pooler, &self.setup, name)?.ok_or_else(|| no_such_database(name))?;
        if self.proxy.stopping.is_cancelled() {
            return Err(Report::fatal(sqlstate::CANNOT_CONNECT_NOW, "server shutting down"));
        } else if database.is_disabled.load(Ordering::Relaxed) {
            return Err(Report::fatal(sqlstate::CANNOT_CONNECT_NOW, format!("database \"{name}\" is disabled")));
        } else if self.arrival.lacks_descriptors {
            return Err(Report::fatal(
                sqlstate::TOO_MANY_CONNECTIONS,
                "no more connections allowed: lockkeeper is out of file descriptors",
            ));
        }
        let plan = database.plan(user).ok_or_else(|| no_such_database(name))?;
        let limits = &plan.config.limits;
        let client = self.register(
            database,
            user,
            [settings.max_client_conn, limits.max_db_client_connections, limits.max_user_client_connections],
        )?;
        if plan.pool.user.name == user && (secrets.credential.is_some() || secrets.keys.is_some()) {
            plan.pool.learn(secrets);
        }
        // The answer first: a check that finds new defaults forgets the greetings before it is known.
        let profile = StartupProfile::of_login(&self.startup.settings);
        let is_admitted = (plan.pool.logins.known(&plan.pool, &profile, Moment::now()))
            .is_some_and(|answer| answer.is_ok() || !heeds_refusal(&plan, &client, &profile));
        let greeting =
            plan.pool.greetings.known(&self.startup.settings).filter(|_| is_admitted && client.replication.is_none());
        let (destination, greeting) = match greeting {
            Some(greeting) => (Destination::Relay(plan, greeting.clone()), greeting),
            None => Box::pin(self.ask_server(plan, &client)).await?,
        };
        Ok((client, destination, greeting))
    }

    async fn ask_server(&self, plan: Arc<Plan>, client: &Arc<Client>) -> Result<(Destination, Arc<Greeting>), Report> {
        let (limits, ask) = (plan.config.limits, greet(plan, client.clone(), self.startup.settings.clone()));
        let timeouts = [
            (self.arrival.at.timeout(self.setup.settings().client_login_timeout), "client_login_timeout"),
            (Moment::now().timeout(limits.query_wait_timeout), "query_wait_timeout"),
            (Moment::now().timeout(limits.query_timeout), "query_timeout"),
        ];
        let (deadline, setting) = timeouts.into_iter().fold(timeouts[0], std::cmp::min);
        let threads = &self.proxy.pooler.threads;
        client.set_state(crate::pool::ClientState::Waiting);
        let asking = threads.spawn(async move { tokio::time::timeout_at(deadline.instant().into(), ask).await });
        let answer = match asking.await {
            Ok(Ok(answer)) => answer?,
            _ => {
                return Err(Report::fatal(
                    sqlstate::TOO_MANY_CONNECTIONS,
                    format!("{setting}: no backend became free for this login"),
                ));
            }
        };
        client.set_state(crate::pool::ClientState::Idle);
        Ok(answer)
    }

    fn register(&self, database: Arc<Database>, user: &str, limits: [usize; 3]) -> Result<Registered, Report> {
        let (pooler, arrival) = (&self.proxy.pooler, self.arrival);
        let client = Client {
            id: arrival.id,
            key: 0,
            has_long_key: self.startup.minor_version >= 2,
            database,
            user: pooler.user(user),
            address: arrival.address.clone(),
            local_address: arrival.local_address.clone(),
            tls: self.connection.stream.tls().map(|state| tls::describe(state).into()),
            replication: self.startup.request.replication(),
            connected: arrival.at,
            requested: AtomicMoment::new(arrival.at),
            statements: Default::default(),
            presence: Default::default(),
        };
        pooler.register(client, limits, || cancel::new_key(self.setup.settings().peer_id))
    }
}
