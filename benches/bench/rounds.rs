//! Repeats measurements so that drift in the machine falls on every contestant alike.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::Outcome;

#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    /// Some unlock reached a backend that did not hold the lock, so the pooler was timed doing less.
    pub lost_locks: bool,
}

impl From<f64> for Figure {
    fn from(value: f64) -> Figure {
        Figure { value, lost_locks: false }
    }
}

/// Each contestant's median. One that fails a round has no figure, and sits out the rest.
pub fn interleave<T>(contestants: &[T], rounds: u32, measure: impl Fn(&T) -> Outcome<Figure>) -> Vec<Outcome<Figure>> {
    let mut results: Vec<Outcome<Vec<Figure>>> = vec![Ok(Vec::new()); contestants.len()];
    for round in 0..rounds as usize {
        // A different one goes first in each round.
        for index in (0..contestants.len()).map(|turn| (turn + round) % contestants.len()) {
            let Ok(figures) = &mut results[index] else { continue };
            match surviving(|| measure(&contestants[index])) {
                Ok(figure) => figures.push(figure),
                Err(reason) => results[index] = Err(reason),
            }
        }
    }
    let summary = |figures: Vec<Figure>| Figure {
        value: percentile(figures.iter().map(|figure| figure.value).collect(), 0.5),
        lost_locks: figures.iter().any(|figure| figure.lost_locks),
    };
    results.into_iter().map(|result| result.map(summary)).collect()
}

/// The rig panics when a pooler misbehaves, which should cost one figure and not the run.
pub fn surviving<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("fails: {}", text.unwrap_or("a panic")))
    })
}

/// Interpolates between neighbours. There must be at least one value.
pub fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() - 1) as f64 * share;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
