//! Cuts a failing program down to what makes it fail.

use std::time::{Duration, Instant};

use super::play::{Difference, compare};
use super::program::{Action, CLIENTS, Program, Request};

/// Each try costs two databases, or a whole timeout if the proxy hangs.
const BUDGET: Duration = Duration::from_secs(60);

pub fn shrink(mut program: Program, mut difference: Difference) -> (Program, Difference) {
    let deadline = Instant::now() + BUDGET;
    let mut next = 0;
    let mut misses = 0;
    loop {
        program.steps.truncate(difference.step + 1);
        let mut candidates = smaller(&program);
        if misses >= candidates.len() || Instant::now() > deadline {
            return (program, difference);
        }
        let candidate = candidates.swap_remove(next % candidates.len());
        match compare(&candidate) {
            Some(found) => (program, difference, misses) = (candidate, found, 0),
            None => (next, misses) = (next + 1, misses + 1),
        }
    }
}

/// Programs with something left out, boldest first.
fn smaller(program: &Program) -> Vec<Program> {
    let mut candidates = Vec::new();
    let mut edit = |change: &dyn Fn(&mut Program)| {
        candidates.push(program.clone());
        change(candidates.last_mut().unwrap());
    };
    let earlier = program.steps.len() - 1;
    for run in [64, 32, 16, 8, 4, 2, 1] {
        for start in (0..earlier / run).map(|n| n * run) {
            edit(&|program| drop(program.steps.drain(start..start + run)));
        }
    }
    for (n, step) in program.steps.iter().enumerate() {
        for action in simpler(&step.action) {
            edit(&|program| program.steps[n].action = action.clone());
        }
    }
    for client in (0..CLIENTS).filter(|&client| !program.logins[client].is_empty()) {
        edit(&|program| program.logins[client] = &[]);
    }
    candidates
}

fn simpler(action: &Action) -> Vec<Action> {
    match action {
        Action::Send { requests, split } => {
            let mut lists = with_one_left_out(requests);
            for (n, request) in requests.iter().enumerate() {
                let replace = |shorter| [&requests[..n], &[shorter], &requests[n + 1..]].concat();
                lists.extend(shorter(request).into_iter().map(replace));
            }
            let whole = split.map(|_| Action::Send { requests: requests.clone(), split: None });
            whole
                .into_iter()
                .chain(lists.into_iter().map(|requests| Action::Send { requests, split: *split }))
                .collect()
        }
        Action::Flush { messages, vanish } => with_one_left_out(messages)
            .into_iter()
            .map(|messages| Action::Flush { messages, vanish: *vanish })
            .collect(),
        _ => Vec::new(),
    }
}

fn shorter(request: &Request) -> Vec<Request> {
    match request {
        Request::Query(sql) => {
            let statements: Vec<_> = sql.split("\n;").collect();
            with_one_left_out(&statements).iter().map(|rest| Request::Query(rest.join("\n;"))).collect()
        }
        Request::Synced(messages) => with_one_left_out(messages).into_iter().map(Request::Synced).collect(),
        _ => Vec::new(),
    }
}

fn with_one_left_out<T: Clone>(items: &[T]) -> Vec<Vec<T>> {
    (0..items.len()).filter(|_| items.len() > 1).map(|n| [&items[..n], &items[n + 1..]].concat()).collect()
}
