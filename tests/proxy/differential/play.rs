//! Plays a program directly and through the proxy, each in a fresh database, and compares the two.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rig::{Client, Message, Rig, Setup, eventually, eventually_eq, frontend};

use super::program::{Action, CLIENTS, Extended, Program, Step};
use super::statements::SCHEMA;
use rig::Dice;

/// What a step let its client see, one fact per line, and then the server's locks.
#[derive(Debug, PartialEq)]
struct Outcome {
    seen: Vec<String>,
    locks: Vec<String>,
}

pub struct Difference {
    pub step: usize,
    direct: String,
    proxied: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step {}\n direct: {}\nproxied: {}", self.step, self.direct, self.proxied)
    }
}

pub fn compare(program: &Program) -> Option<Difference> {
    // Room for every client's transaction and the squatter's, so that no step waits for a backend.
    let setup = || crate::setup().sql(SCHEMA).pool_size(CLIENTS + 1).set("max_prepared_statements", 4);
    let wanted: Vec<_> = {
        let mut direct = Stage::new(setup().without_proxy(), program);
        let play = |step: &Step| {
            trace(step);
            let outcome = direct.play(step, None);
            trace(&outcome);
            outcome
        };
        program.steps.iter().map(play).collect()
    };
    let mut proxied = Stage::new(setup(), program);
    program.steps.iter().zip(&wanted).enumerate().find_map(|(n, (step, wanted))| {
        // The rig panics when a reply never comes, which is a difference like any other.
        let proxied = match catch_unwind(AssertUnwindSafe(|| proxied.play(step, Some(wanted)))) {
            Ok(outcome) if outcome == *wanted => return None,
            Ok(outcome) => format!("{outcome:?}"),
            Err(panic) => panic.downcast_ref::<String>().cloned().unwrap_or_default(),
        };
        Some(Difference { step: n, direct: format!("{wanted:?}"), proxied })
    })
}

fn trace(what: &dyn fmt::Debug) {
    if std::env::var_os("DIFFERENTIAL_PRINT").is_some() {
        println!("{what:?}");
    }
}

struct Stage<'a> {
    program: &'a Program,
    clients: Vec<Client>,
    /// Sits in a transaction on the backend that a client used last.
    squatter: Option<Client>,
    rig: Rig,
}

impl<'a> Stage<'a> {
    fn new(setup: Setup, program: &'a Program) -> Self {
        let rig = setup.start();
        Stage { program, clients: program.logins.map(|login| rig.client_with(login)).into(), squatter: None, rig }
    }

    fn play(&mut self, step: &Step, wanted: Option<&Outcome>) -> Outcome {
        let parameters = self.clients[step.client].parameters.clone();
        let messages = self.act(step, wanted);
        let client = &mut self.clients[step.client];
        let mut seen: Vec<_> = messages.iter().filter_map(describe).collect();
        // When a ParameterStatus or a notification arrives is up to the server; that it has arrived is not.
        let changed = client.parameters.iter().filter(|(name, value)| parameters.get(*name) != Some(value));
        seen.extend(changed.map(|(name, value)| format!("{name} = {value}")));
        if !messages.is_empty() {
            seen.extend(client.notifications.drain(..).map(|notification| format!("{notification:?}")));
        }
        Outcome { seen, locks: self.locks() }
    }

    fn act(&mut self, step: &Step, wanted: Option<&Outcome>) -> Vec<Message> {
        let in_transaction = self.clients.iter().filter(|client| client.status != 'I').count();
        let client = &mut self.clients[step.client];
        match &step.action {
            Action::Send { requests, split } => {
                let bytes: Vec<_> = requests.iter().flat_map(|request| request.bytes()).collect();
                let mut dice = split.map(Dice);
                client.send_in_pieces(&bytes, || dice.as_mut().map_or(usize::MAX, |dice| 1 + dice.below(24)));
                requests.iter().flat_map(|_| client.reply().messages).collect()
            }
            Action::Flush { messages, vanish } => {
                let mut replies = flush(client, messages);
                if *vanish {
                    self.reconnect(step.client, true, wanted);
                } else {
                    replies.extend(client.sync(&[]).messages);
                }
                replies
            }
            Action::Wait(request) => {
                client.send(&[request.bytes()]);
                let replies = wait_or_cancel(&self.rig, client);
                // A later Bind must not run the call again, with nobody there to cancel it.
                client.sync(&[frontend::close_statement("")]);
                replies
            }
            Action::Cancel => {
                client.cancel();
                Vec::new()
            }
            Action::Reconnect { crash } => {
                self.reconnect(step.client, *crash, wanted);
                Vec::new()
            }
            Action::Migrate(sql) if in_transaction == 0 => {
                self.rig.client().query(sql);
                Vec::new()
            }
            Action::Shuffle if in_transaction < CLIENTS && self.rig.proxy.is_some() => {
                if let Some(mut previous) = self.squatter.replace(self.rig.stranger()) {
                    previous.run("rollback");
                }
                Vec::new()
            }
            Action::Migrate(_) | Action::Shuffle => Vec::new(),
        }
    }

    /// Replaces a client, and waits until its locks are gone.
    fn reconnect(&mut self, index: usize, crash: bool, wanted: Option<&Outcome>) {
        let successor = self.rig.client_with(self.program.logins[index]);
        let leaver = std::mem::replace(&mut self.clients[index], successor);
        // Only on a direct connection does the cancel key start with the backend's pid.
        let pid = u32::from_be_bytes(leaver.cancel_key[..4].try_into().unwrap());
        if crash {
            leaver.crash()
        } else {
            leaver.close()
        }
        match wanted {
            Some(wanted) => eventually_eq("the locks after a client left", wanted.locks.clone(), || self.locks()),
            None => eventually("the backend exits", || !self.rig.db.backends().contains(&pid)),
        }
    }

    /// Pids differ between runs, so each holder is shown as the set of locks that it has.
    fn locks(&self) -> Vec<String> {
        let locks = self.rig.db.locks();
        let held_by = |pid| {
            let own = locks.iter().filter(|lock| lock.pid == pid);
            own.map(|lock| format!("{}{}", lock.key, if lock.shared { "s" } else { "" })).collect::<Vec<_>>().join(" ")
        };
        let pids: BTreeSet<_> = locks.iter().map(|lock| lock.pid).collect();
        let mut holders: Vec<_> = pids.into_iter().map(held_by).collect();
        holders.sort();
        holders
    }
}

fn flush(client: &mut Client, messages: &[Extended]) -> Vec<Message> {
    client.send(&[messages.iter().flat_map(Extended::bytes).collect(), frontend::flush()]);
    let mut replies: Vec<Message> = Vec::new();
    for _ in messages {
        // Each message's reply ends with one of these, and after an error no more come.
        replies.extend(client.read_until(b"123TnCIsE").messages);
        if replies.last().is_none_or(|last| last.kind == b'E') {
            break;
        }
    }
    replies
}

fn wait_or_cancel(rig: &Rig, client: &mut Client) -> Vec<Message> {
    let mut replies: Vec<Message> = Vec::new();
    let mut blocked = false;
    eventually("the call returns or blocks", || {
        while client.has_input() && replies.last().is_none_or(|last| last.kind != b'Z') {
            replies.push(client.read().expect("a reply"));
        }
        blocked = rig.db.waiters() > 0;
        blocked || replies.last().is_some_and(|last| last.kind == b'Z')
    });
    if blocked {
        client.cancel();
        replies.extend(client.reply().messages);
    }
    replies
}

/// Leaves out only wording, and the OIDs of tables, which differ between databases.
fn describe(message: &Message) -> Option<String> {
    match message.kind {
        b'S' | b'A' => None,
        b'E' | b'N' => Some(format!("{} {}", message.report().severity, message.report().code)),
        _ => Some(format!("{message:?}").replace('"', "'")),
    }
}
