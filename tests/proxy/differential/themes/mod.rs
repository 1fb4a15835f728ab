//! Programs made of scenes: a few steps by one client, which meet what other clients' scenes left behind.
//!
//! These faults need several things to happen in order, which a shuffle of single statements rarely gives.
//! Each step has an answer that PostgreSQL guarantees whatever came before, so any may be skipped or shrunk away.

pub mod defaults;
pub mod names;
pub mod notifications;
pub mod parsing;
pub mod sequences;

use super::program::{Action, CLIENTS, Parameters, Program, Request, Step};
use rig::Dice;

/// On the small ones, clients keep meeting on one backend, and an open transaction or two leave no other.
const POOL_SIZES: [usize; 3] = [CLIENTS + 1, 1, 2];

pub struct Theme {
    schema: &'static str,
    logins: &'static [Parameters],
    scenes: usize,
    scene: fn(&mut Dice) -> Vec<Action>,
}

impl Theme {
    pub fn program(&self, seed: u64) -> Program {
        let mut dice = Dice(seed);
        let logins = [(); CLIENTS].map(|()| dice.pick(self.logins));
        let mut steps = Vec::new();
        for _ in 0..self.scenes {
            let client = dice.below(CLIENTS);
            if dice.one_in(4) {
                steps.push(Step { client, action: Action::Shuffle });
            }
            steps.extend((self.scene)(&mut dice).into_iter().map(|action| Step { client, action }));
        }
        // In turn rather than by chance, so that a few seeds try them all.
        let pool_size = POOL_SIZES[seed as usize % POOL_SIZES.len()];
        Program { schema: self.schema, pool_size, logins, steps }
    }
}

fn query(sql: impl Into<String>) -> Action {
    send(Request::Query(sql.into()))
}

fn send(request: Request) -> Action {
    Action::Send { requests: vec![request], split: None }
}

/// One of the templates, with a small number for `{n}`.
fn filled(dice: &mut Dice, templates: &[&str]) -> String {
    dice.pick(templates).replace("{n}", &(1 + dice.below(4)).to_string())
}
