//! The console's grammar.

use super::show::Subject;
use super::{list, refusal, words};
use crate::pool::Shutdown;
use crate::wire::{Report, sqlstate};

/// Each command's name and arguments.
pub const USAGE: [(&str, &str); 14] = [
    ("SHOW", "subject"),
    ("SET", "key = value"),
    ("RELOAD", ""),
    ("UPGRADE", ""),
    ("PAUSE", "[database]"),
    ("RESUME", "[database]"),
    ("DISABLE", "database"),
    ("ENABLE", "database"),
    ("RECONNECT", "[database]"),
    ("WAIT_CLOSE", "[database]"),
    ("KILL", "[database]"),
    ("KILL_CLIENT", "id"),
    ("KILL_LOCK", "database key"),
    ("SHUTDOWN", "[WAIT_FOR_SERVERS | WAIT_FOR_CLIENTS]"),
];

#[derive(Debug)]
pub struct Statement {
    pub command: Command,
    /// For its CommandComplete.
    pub tag: &'static str,
    /// For the log.
    pub text: String,
}

#[derive(Debug, PartialEq)]
pub enum Command {
    /// With the database, for the subject that takes one.
    Show(Subject, Option<String>),
    /// A setting of the session, which drivers send as they connect.
    SetOwn {
        key: String,
        value: String,
    },
    Act(Action),
}

/// What only `admin_users` may do. With no database, it is done to all.
#[derive(Debug, PartialEq)]
pub enum Action {
    Set {
        key: String,
        value: String,
    },
    Reload,
    Upgrade,
    Pause(Option<String>),
    Resume(Option<String>),
    Disable(String),
    Enable(String),
    Reconnect(Option<String>),
    WaitClose(Option<String>),
    Kill(Option<String>),
    KillClient(u64),
    /// The key is still text, so that a bad one can be answered with those that are held.
    KillLock {
        database: String,
        key: String,
    },
    Shutdown(Shutdown),
}

pub fn parse(text: &str) -> Result<Vec<Statement>, Report> {
    let statements = words::split(text)?;
    statements.iter().filter_map(|words| words.split_first()).map(|(name, rest)| statement(name, rest)).collect()
}

fn statement(name: &str, arguments: &[String]) -> Result<Statement, Report> {
    let name = match name.to_ascii_uppercase() {
        name if name == "SELECT" => "SHOW".into(),
        name if name == "SUSPEND" => return Err(no_takeover("SUSPEND")),
        name => name,
    };
    let &(tag, usage) = USAGE.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        refusal(format!(
            "invalid command '{name}', use SHOW HELP; the commands are: {}",
            list(USAGE.map(|usage| usage.0))
        ))
    })?;
    let text = format!("{tag} {}", arguments.join(" ")).trim_end().to_owned();
    let command = match (tag, arguments) {
        ("SHOW", [subject, ..]) if subject.eq_ignore_ascii_case("fds") => return Err(no_takeover("SHOW FDS")),
        ("SHOW", _) => show(arguments)?,
        ("SET", [key, to, value @ ..]) if !value.is_empty() && (to == "=" || to.eq_ignore_ascii_case("to")) => {
            set(key.to_ascii_lowercase(), value.join(" "))
        }
        ("KILL_CLIENT", [id]) => {
            Command::Act(Action::KillClient(id.parse().map_err(|_| {
                refusal(format!("invalid client pointer supplied: {id}; give an id from SHOW CLIENTS"))
            })?))
        }
        _ => Command::Act(
            action(tag, arguments)
                .ok_or_else(|| refusal(format!("invalid command '{text}'; the form is: {tag} {usage}").trim_end()))?,
        ),
    };
    Ok(Statement { command, tag, text })
}

fn show(arguments: &[String]) -> Result<Command, Report> {
    match (arguments.first().and_then(|name| Subject::find(name)), arguments) {
        (Some(subject), [_]) => Ok(Command::Show(subject, None)),
        (Some(Subject::Locks), [_, database]) => Ok(Command::Show(Subject::Locks, Some(database.clone()))),
        _ => Err(refusal(format!(
            "invalid command 'SHOW {}', use SHOW HELP; the subjects are: {}",
            arguments.join(" "),
            list(Subject::names())
        ))),
    }
}

fn set(key: String, value: String) -> Command {
    match Subject::find(&key) {
        Some(Subject::Fixed { .. }) => Command::SetOwn { key, value },
        _ if key == "application_name" => Command::SetOwn { key, value },
        _ => Command::Act(Action::Set { key, value }),
    }
}

fn action(name: &str, arguments: &[String]) -> Option<Action> {
    let database = arguments.first().cloned();
    Some(match (name, arguments) {
        ("RELOAD", []) => Action::Reload,
        ("UPGRADE", []) => Action::Upgrade,
        ("PAUSE", [] | [_]) => Action::Pause(database),
        ("RESUME", [] | [_]) => Action::Resume(database),
        ("DISABLE", [_]) => Action::Disable(database?),
        ("ENABLE", [_]) => Action::Enable(database?),
        ("RECONNECT", [] | [_]) => Action::Reconnect(database),
        ("WAIT_CLOSE", [] | [_]) => Action::WaitClose(database),
        ("KILL", [] | [_]) => Action::Kill(database),
        // Joined by a space, so that `1, 2` is a pair and `1 2` is not twelve.
        ("KILL_LOCK", [_, key @ ..]) if !key.is_empty() => Action::KillLock { database: database?, key: key.join(" ") },
        ("SHUTDOWN", []) => Action::Shutdown(Shutdown::Immediate),
        ("SHUTDOWN", [how]) if how.eq_ignore_ascii_case("wait_for_servers") => {
            Action::Shutdown(Shutdown::WaitForServers)
        }
        ("SHUTDOWN", [how]) if how.eq_ignore_ascii_case("wait_for_clients") => {
            Action::Shutdown(Shutdown::WaitForClients)
        }
        _ => return None,
    })
}

fn no_takeover(command: &str) -> Report {
    Report::error(
        sqlstate::FEATURE_NOT_SUPPORTED,
        format!("{command} is not supported: a takeover here does without it"),
    )
    .with_hint("Use UPGRADE, or start the new process with -R.")
}
