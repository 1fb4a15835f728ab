//! From a seed to a program.

use super::program::{Action, CLIENTS, Extended, Parameters, Program, Request, Step};
use super::statements::{BLOCKING, CONTROL, MIGRATIONS, SCHEMA, Topic};
use rig::Dice;

const STEPS: usize = 120;
const NAMES: &[&str] = &["s1", "s2", "s3"];
const LOGINS: &[Parameters] = &[
    &[],
    &[("application_name", "worker"), ("work_mem", "7MB")],
    &[("options", "-c search_path=other,public -c app.tenant=start"), ("TimeZone", "Asia/Tokyo")],
    &[("options", "-c role=alice")],
];

// FunctionCall OIDs of the one-key forms.
const LOCK: u32 = 2880;
const TRY_LOCK: u32 = 2882;
const UNLOCK: u32 = 2884;

struct Generator<'a> {
    dice: Dice,
    topics: &'a [Topic],
    client: usize,
    /// The statement names that each client has probably prepared, so that most Binds find one.
    prepared: [Vec<&'static str>; CLIENTS],
}

pub fn program(seed: u64, topics: &[Topic]) -> Program {
    let mut generator = Generator { dice: Dice(seed), topics, client: 0, prepared: Default::default() };
    let varied = topics.contains(&Topic::Settings);
    let logins = [(); CLIENTS].map(|()| if varied { generator.dice.pick(LOGINS) } else { &[] });
    // Room for every client's transaction and the squatter's, so that no step is skipped.
    Program { schema: SCHEMA, pool_size: CLIENTS + 1, logins, steps: (0..STEPS).map(|_| generator.step()).collect() }
}

impl Generator<'_> {
    fn step(&mut self) -> Step {
        // Runs of steps by one client build up deeper state than a fair shuffle would.
        if self.dice.one_in(2) {
            self.client = self.dice.below(CLIENTS);
        }
        let action = match self.dice.below(100) {
            0..15 => Action::Shuffle,
            15..17 => Action::Reconnect { crash: self.dice.one_in(2) },
            17 => Action::Cancel,
            18 => Action::Migrate(self.filled(MIGRATIONS)),
            19..24 => Action::Flush { messages: self.messages(), vanish: self.dice.one_in(5) },
            24..31 if self.topics.contains(&Topic::Locks) => Action::Wait(self.blocking()),
            // Without these, most steps would meet an aborted transaction.
            31..38 => Action::Send { requests: vec![Request::Query("commit".into())], split: None },
            _ => {
                let requests = self.several(4, Self::request);
                Action::Send { requests, split: self.dice.one_in(4).then(|| self.dice.roll()) }
            }
        };
        if matches!(action, Action::Reconnect { .. } | Action::Flush { vanish: true, .. }) {
            self.prepared[self.client].clear();
        }
        Step { client: self.client, action }
    }

    /// Usually one, and sometimes up to `most`.
    fn several<T>(&mut self, most: usize, make: fn(&mut Self) -> T) -> Vec<T> {
        let count = if self.dice.one_in(4) { 2 + self.dice.below(most - 1) } else { 1 };
        (0..count).map(|_| make(self)).collect()
    }

    fn request(&mut self) -> Request {
        match self.dice.below(30) {
            0 => Request::CopyIn {
                table: self.dice.pick(&["plain", "guarded"]),
                data: self.dice.pick(&["1\n", "2\n3\n", "2\nbad\n"]),
                fail: self.dice.one_in(4),
            },
            1 if self.topics.contains(&Topic::Locks) => {
                Request::Function { oid: self.dice.pick(&[TRY_LOCK, UNLOCK]), key: self.filled(&["{key}"]) }
            }
            2..16 => Request::Synced(self.messages()),
            _ => Request::Query(self.several(3, Self::sql).join("\n;")),
        }
    }

    fn blocking(&mut self) -> Request {
        match self.dice.below(5) {
            0 => Request::Function { oid: LOCK, key: self.filled(&["{key}"]) },
            1 | 2 => Request::Query(self.filled(BLOCKING)),
            _ => {
                let template = self.dice.pick(BLOCKING);
                Request::Synced(self.parse_and_run("", template))
            }
        }
    }

    fn messages(&mut self) -> Vec<Extended> {
        self.several(4, Self::phrase).concat()
    }

    /// A few extended-protocol messages that a driver might send together.
    fn phrase(&mut self) -> Vec<Extended> {
        let template = self.template();
        let name = if self.dice.one_in(8) { "" } else { self.dice.pick(NAMES) };
        let bind = |portal| Extended::Bind { portal, statement: name, value: None };
        let choices = if self.topics.contains(&Topic::Statements) { 16 } else { 8 };
        let known = self.prepared[self.client].contains(&name);
        match self.dice.below(choices) {
            0..5 => self.parse_and_run("", template),
            _ if !known && !self.dice.one_in(8) => {
                self.prepared[self.client].push(name);
                vec![Extended::Parse(name, self.filled(&[template]))]
            }
            5 => [vec![Extended::CloseStatement(name)], self.parse_and_run(name, template)].concat(),
            6..12 => vec![bind(""), Extended::Execute { portal: "", limit: 0 }],
            12 => vec![Extended::Parse(name, self.filled(&[template]))],
            13 => vec![self.dice.pick(&[Extended::DescribeStatement, Extended::CloseStatement])(name)],
            14 => vec![bind("p"), Extended::DescribePortal("p"), Extended::Execute { portal: "p", limit: 1 }],
            _ => vec![Extended::Execute { portal: "p", limit: 1 }, Extended::ClosePortal("p")],
        }
    }

    /// Half of the time, the key travels as a parameter.
    fn parse_and_run(&mut self, name: &'static str, template: &str) -> Vec<Extended> {
        let bound = template.starts_with("select pg_") && template.contains("({key})") && self.dice.one_in(2);
        let sql = if bound { template.replace("({key})", "($1)") } else { template.to_owned() };
        vec![
            Extended::Parse(name, self.filled(&[&sql])),
            Extended::Bind { portal: "", statement: name, value: bound.then(|| self.filled(&["{key}"])) },
            Extended::Execute { portal: "", limit: 0 },
        ]
    }

    fn template(&mut self) -> &'static str {
        let (change, show) = self.dice.pick(self.topics).sql();
        let list = self.dice.pick(&[CONTROL, change, change, show]);
        let template = self.dice.pick(list);
        if ["discard all", "deallocate all"].contains(&template) {
            self.prepared[self.client].clear();
        }
        template
    }

    fn sql(&mut self) -> String {
        let template = self.template();
        self.filled(&[template])
    }

    fn filled(&mut self, templates: &[&str]) -> String {
        (self.dice.pick(templates))
            .replace("{key}", &(1 + self.dice.below(3)).to_string())
            .replace("{own}", &(100 + self.client).to_string())
            .replace("{n}", &(1 + self.dice.below(4)).to_string())
            .replace("{name}", self.dice.pick(NAMES))
    }
}
