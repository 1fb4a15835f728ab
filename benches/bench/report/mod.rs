//! Results, and how their figures are written.

pub mod chart;
pub mod svg;
pub mod table;

use crate::Outcome;
use crate::rounds::Figure;
use crate::workloads::Workload;

const LOST_LOCKS: &str = "† Some unlocks missed the backend that held the lock: the pooler is timed doing less.";

#[derive(Clone, Copy)]
pub enum Unit {
    Micros,
    Bytes,
    Percent,
    Ratio,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Unit::Micros if value >= 1e6 => format!("{} s", rounded(value / 1e6)),
            Unit::Micros if value >= 1e4 => format!("{} ms", rounded(value / 1e3)),
            Unit::Micros => format!("{} µs", rounded(value)),
            Unit::Bytes if value >= 1e6 => format!("{} MB", rounded(value / 1e6)),
            Unit::Bytes if value >= 1e3 => format!("{} KB", rounded(value / 1e3)),
            Unit::Bytes => format!("{value:.0} B"),
            Unit::Percent => format!("{value:.2}%"),
            Unit::Ratio => format!("{value:.2}x"),
            Unit::Count if value.fract() == 0.0 => grouped(value as usize),
            Unit::Count => format!("{value:.3}"),
        }
    }
}

fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => grouped(value.round() as usize),
    }
}

pub fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// A figure, or the words before the colon in the reason why there is none.
pub fn cell(result: &Outcome<Figure>, unit: Unit) -> String {
    match result {
        Ok(figure) => unit.show(figure.value) + if figure.lost_locks { " †" } else { "" },
        Err(reason) => reason.split(':').next().unwrap_or_default().to_owned(),
    }
}

/// One workload at one size.
pub struct Row<'a> {
    pub workload: &'a Workload,
    pub size: usize,
    /// One for each pooler, lockkeeper's first.
    pub cells: Vec<Outcome<Figure>>,
}

impl Row<'_> {
    fn title(&self) -> String {
        format!("{}, {} ({})", self.workload.name, self.workload.describe(self.size), self.workload.quantity().0)
    }

    fn text(&self, pooler: usize) -> String {
        cell(&self.cells[pooler], self.workload.quantity().1)
    }

    fn value(&self, pooler: usize) -> Option<f64> {
        self.cells[pooler].as_ref().ok().map(|figure| figure.value)
    }

    /// The best peer's figure over lockkeeper's.
    fn advantage(&self) -> Option<f64> {
        let best = (1..self.cells.len()).filter_map(|peer| self.value(peer)).reduce(f64::min)?;
        Some(best / self.value(0)?).filter(|ratio| ratio.is_normal())
    }

    /// The length of a pooler's bar, where the row's longest is 1.
    fn share(&self, pooler: usize) -> f64 {
        let most = (0..self.cells.len()).filter_map(|any| self.value(any)).fold(f64::MIN_POSITIVE, f64::max);
        self.value(pooler).unwrap_or(0.0) / most
    }

    fn has_lost_locks(&self) -> bool {
        self.cells.iter().flatten().any(|figure| figure.lost_locks)
    }
}
