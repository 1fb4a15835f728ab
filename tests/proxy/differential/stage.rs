//! One run of a program: its clients, and what each step lets them see.

use std::collections::BTreeSet;

use rig::{Client, Dice, Message, Rig, Setup, eventually, eventually_eq, frontend};

use super::inbox::Inbox;
use super::program::{Action, CLIENTS, Company, Encoding, Extended, Parameters, Prepare, Program, Step};

/// What a step let its client see, one fact per line, and then the server's locks.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    seen: Vec<String>,
    locks: Vec<String>,
}

pub struct Stage<'a> {
    program: &'a Program,
    clients: Vec<Client>,
    inboxes: [Inbox; CLIENTS],
    /// Sits in a transaction on the backend that a client used last.
    squatter: Option<Client>,
    rig: Rig,
}

impl<'a> Stage<'a> {
    pub fn new(setup: Setup, program: &'a Program) -> Self {
        let rig = setup.start();
        let clients = program.logins.map(|login| rig.client_with(login)).into();
        Stage { program, clients, inboxes: Default::default(), squatter: None, rig }
    }

    /// `wanted` is the outcome of the direct run, once there is one.
    pub fn play(&mut self, step: &Step, wanted: Option<&Outcome>) -> Outcome {
        let parameters = match step.action {
            Action::Login { .. } => Default::default(),
            _ => self.clients[step.client].parameters.clone(),
        };
        let key = self.clients[step.client].cancel_key.clone();
        let messages = if self.make_room(step) { self.act(step, wanted) } else { Vec::new() };
        if let (Action::Recall(_), Some(wanted)) = (&step.action, wanted)
            && has_forgotten(&messages)
        {
            return wanted.clone();
        }
        let (client, inbox) = (&self.clients[step.client], &mut self.inboxes[step.client]);
        let mut seen = Vec::new();
        for message in &messages {
            seen.extend(inbox.read(message, &key));
            seen.extend(describe(message));
        }
        // What a client that has left had not yet been promised is not its successor's.
        if client.cancel_key != key {
            *inbox = Inbox::default();
        }
        // When a ParameterStatus arrives is up to the server; that it has arrived is not.
        let changed = client.parameters.iter().filter(|(name, value)| parameters.get(*name) != Some(value));
        seen.extend(changed.map(|(name, value)| format!("{name} = {value}")));
        Outcome { seen, locks: self.locks() }
    }

    /// The backends that no client's transaction has. It is the same in both runs, so both skip the same steps.
    fn free_backends(&self) -> usize {
        self.program.pool_size - self.in_transaction()
    }

    fn in_transaction(&self) -> usize {
        self.clients.iter().filter(|client| client.status != 'I').count()
    }

    /// Sends the squatter away if the step needs its backend. False if the step would wait even so.
    fn make_room(&mut self, step: &Step) -> bool {
        if matches!(step.action, Action::Shuffle | Action::Outside(_) | Action::Upgrade)
            || self.clients[step.client].status != 'I'
        {
            return true;
        }
        if self.free_backends() == 1 {
            self.dismiss_squatter();
        }
        self.free_backends() > 0 || matches!(step.action, Action::Login { .. })
    }

    fn dismiss_squatter(&mut self) {
        if let Some(mut squatter) = self.squatter.take() {
            squatter.run("rollback");
        }
    }

    fn shuffle(&mut self) {
        if self.rig.proxy.is_none() || self.free_backends() == 0 {
            return;
        }
        if self.free_backends() == 1 {
            // The clients will need this backend, so a stranger can only pass through.
            if self.squatter.is_none() {
                self.rig.stranger().run("rollback");
            }
        } else if let Some(mut previous) = self.squatter.replace(self.rig.stranger()) {
            previous.run("rollback");
        }
    }

    /// Runs `work` while strangers have every backend that the clients do not.
    fn with_full_pool(&mut self, work: impl FnOnce(&mut Self)) {
        self.dismiss_squatter();
        let count = if self.rig.proxy.is_some() { self.free_backends() } else { 0 };
        let crowd: Vec<_> = (0..count).map(|_| self.rig.stranger()).collect();
        work(self);
        for mut stranger in crowd {
            stranger.run("rollback");
        }
    }

    fn act(&mut self, step: &Step, wanted: Option<&Outcome>) -> Vec<Message> {
        let in_transaction = self.in_transaction();
        let client = &mut self.clients[step.client];
        let encoding = Encoding::of(client);
        match &step.action {
            Action::Send { requests, split } => {
                let bytes: Vec<_> = requests.iter().flat_map(|request| request.bytes(encoding)).collect();
                let mut dice = split.map(Dice);
                client.send_in_pieces(&bytes, || dice.as_mut().map_or(usize::MAX, |dice| 1 + dice.below(24)));
                requests.iter().flat_map(|_| client.reply().messages).collect()
            }
            Action::Flush { messages, vanish } => {
                let mut replies = flush(client, messages);
                if *vanish {
                    self.reconnect(step.client, self.program.logins[step.client], true, wanted);
                } else {
                    replies.extend(client.sync(&[]).messages);
                }
                replies
            }
            Action::Dialogue(queries) => queries.iter().flat_map(|sql| client.query(sql).messages).collect(),
            Action::Prepare(prepare) => self.prepare(step.client, prepare),
            Action::Recall(sql) if client.status == 'I' => client.query(sql).messages,
            Action::Recall(sql) => client.query(format!("rollback; {sql}")).messages,
            Action::Wait(request) => {
                client.send(&[request.bytes(encoding)]);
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
                self.reconnect(step.client, self.program.logins[step.client], *crash, wanted);
                Vec::new()
            }
            Action::Login { parameters, pool_is_full } => {
                let log_in = |stage: &mut Self| stage.reconnect(step.client, parameters, false, wanted);
                if *pool_is_full {
                    self.with_full_pool(log_in)
                } else {
                    log_in(self)
                }
                Vec::new()
            }
            Action::Alter(sql) if in_transaction == 0 => {
                client.query(sql.replace("{database}", self.rig.db.name())).messages
            }
            Action::Migrate(sql) if in_transaction == 0 => {
                self.rig.client().query(sql);
                Vec::new()
            }
            Action::Outside(sql) => {
                self.rig.db.run(sql);
                Vec::new()
            }
            Action::Shuffle => {
                self.shuffle();
                Vec::new()
            }
            Action::Upgrade => {
                if let Some(proxy) = &self.rig.proxy {
                    proxy.take_over();
                }
                Vec::new()
            }
            Action::Alter(_) | Action::Migrate(_) => Vec::new(),
        }
    }

    fn prepare(&mut self, index: usize, prepare: &Prepare) -> Vec<Message> {
        let Prepare { name, sql, describe, meanwhile, company } = prepare;
        let time = sql.contains("$1").then(|| self.rig.db.value("select clock_timestamp()"));
        let mut replies = self.clients[index].sync(&[frontend::close_statement(name)]).messages;
        let description = if *describe { frontend::describe_statement(name) } else { Vec::new() };
        let parse = [frontend::parse(name, sql), description, frontend::sync()];
        if *company == Company::FullPool {
            self.with_full_pool(|stage| {
                stage.clients[index].send(&parse);
                wait_for_answer_or_queue(&stage.rig, &stage.clients[index]);
            });
        } else {
            self.clients[index].send(&parse);
        }
        replies.extend(self.clients[index].reply().messages);
        if let Some(sql) = meanwhile {
            replies.extend(self.clients[index].query(sql).messages);
        }
        if *company == Company::Displaced {
            self.shuffle();
        }
        let bind = frontend::bind(name, time.as_deref().as_slice());
        let description = if *describe { frontend::describe_portal("") } else { Vec::new() };
        replies.extend(self.clients[index].sync(&[bind, description, frontend::execute()]).messages);
        replies
    }

    /// Replaces a client, and waits until its locks are gone.
    fn reconnect(&mut self, index: usize, parameters: Parameters, crash: bool, wanted: Option<&Outcome>) {
        let successor = self.rig.client_with(parameters);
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
    let encoding = Encoding::of(client);
    client.send(&[messages.iter().flat_map(|message| message.bytes(encoding)).collect(), frontend::flush()]);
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

/// On a full pool, the proxy may answer a Parse by itself or have it wait for a backend.
fn wait_for_answer_or_queue(rig: &Rig, client: &Client) {
    if let Some(proxy) = &rig.proxy {
        let mut console = proxy.console();
        eventually("the Parse is answered or queued", || {
            client.has_input() || console.show("pools").iter().any(|pool| pool["cl_waiting"] != "0")
        });
    }
}

fn has_forgotten(messages: &[Message]) -> bool {
    matches!(messages, [.., error, ready] if error.kind == b'E' && error.report().code == "55000" && ready.body == b"I")
}

/// Leaves out only wording, and the OIDs of tables, which differ between databases.
fn describe(message: &Message) -> Option<String> {
    match message.kind {
        b'S' | b'A' => None,
        b'E' | b'N' => Some(format!("{} {}", message.report().severity, message.report().code)),
        _ => Some(format!("{message:?}").replace('"', "'")),
    }
}
