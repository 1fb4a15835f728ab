//! Plays a program through the state machine to a real backend, and holds each proof against `pg_locks`.

use std::io::Read;
use std::sync::Arc;

use lockkeeper::catalog::{Catalog, Reader};
use rig::{Client, Cluster, Database, Dice, Message, NULL};

use super::driver::{Driver, POLICY};
use super::programs::{SCHEMA, show};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cuts {
    /// The client waits for each answer that it can expect.
    Steps,
    /// The program is one pipeline.
    Nowhere,
    Anywhere,
}

pub struct Server {
    backend: Client,
    db: Database,
    catalog: Arc<Catalog>,
    pub proofs: usize,
}

/// The whole messages in `bytes`.
pub fn messages(mut bytes: &[u8]) -> Vec<Message> {
    let next = || {
        let (&[kind, ref length @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let (body, rest) = rest.split_at_checked((u32::from_be_bytes(*length) as usize).checked_sub(4)?)?;
        bytes = rest;
        Some(Message { kind, body: body.to_vec() })
    };
    std::iter::from_fn(next).collect()
}

impl Server {
    pub fn start() -> Server {
        let (db, catalog) = (Database::create(Cluster::shared()), Arc::new(Catalog::default()));
        db.run(SCHEMA);
        let (mut backend, mut reader) = (db.direct(), Reader::default());
        while let Some(sql) = reader.next_query() {
            for row in backend.run(sql).rows() {
                reader
                    .row(&row.iter().map(|text| if text == NULL { b"" } else { text.as_bytes() }).collect::<Vec<_>>());
            }
        }
        backend.run("rollback");
        catalog.publish(catalog.begin_reading(), reader.finish());
        Server { backend, db, catalog, proofs: 0 }
    }

    /// Returns what the client was sent.
    pub fn play(&mut self, program: &[Vec<u8>], cuts: Cuts, dice: &mut Dice) -> Vec<Message> {
        self.backend.run("discard all");
        let mut driver = Driver::new(POLICY, self.catalog.clone(), self.backend.parameters.clone().into_iter());
        driver.link.state_mut().set_pid(self.backend.pid());
        let longest = if cuts == Cuts::Anywhere { dice.pick(&[1, 8, 50, 5000]) } else { 0 };
        let whole = [program.concat()];
        let steps = if cuts == Cuts::Nowhere { &whole } else { program };
        for (index, step) in steps.iter().enumerate() {
            let is_answered = messages(step).last().is_some_and(|last| b"QSHFc".contains(&last.kind));
            let waits = is_answered && (cuts == Cuts::Steps || index + 1 == steps.len() || dice.one_in(3));
            let mut rest = &step[..];
            while !rest.is_empty() || waits && driver.link.is_busy() {
                // The middle of a long message would take too long in small pieces.
                let size = if longest == 0 { 1 << 17 } else { 1 + dice.below(longest.max(rest.len() / 8)) };
                if rest.is_empty() || cuts == Cuts::Anywhere && dice.one_in(2) && self.backend.has_input() {
                    let mut piece = vec![0; size];
                    let read = self.backend.socket().read(&mut piece);
                    let len = read.unwrap_or_else(|error| panic!("cut {cuts:?}, stuck ({error}):\n{}", show(program)));
                    assert!(len > 0, "the server hung up on\n{}", show(program));
                    driver.server_sends(&piece[..len])
                } else {
                    driver.client_sends(rest.split_off(..size.min(rest.len())).unwrap())
                }
                .unwrap_or_else(|failure| panic!("cut {cuts:?}, {failure:?} in\n{}", show(program)));
                // Whatever follows the proof has not been written yet.
                if std::mem::take(&mut driver.was_called_clean) {
                    assert_eq!(self.db.locks(), [], "cut {cuts:?}, a clean backend in\n{}", show(program));
                    self.proofs += 1;
                }
                self.backend.try_send(&driver.out.to_server.split()).expect("send");
            }
        }
        messages(&driver.out.to_client)
    }
}
