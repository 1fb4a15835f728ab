//! The list of workloads. Each runs at a small size and at ten times that.

use std::time::Duration;

use crate::load::Protocol::{Extended, Prepared, Simple};
use crate::load::{Load, Script};
use crate::poolers::{Needs, Pooler};
use crate::report::{Unit, grouped};
use crate::rounds::Figure;
use crate::{Outcome, Stage, memory};

/// The twelve that pgbench could run as well.
pub const CORE: &str = "core";

#[derive(Clone, Copy)]
pub enum Measure {
    Cpu(fn(usize) -> Load),
    P99(fn(usize) -> Load),
    Memory(fn(&Stage, &Pooler, usize) -> Outcome<f64>),
}

pub struct Workload {
    pub name: &'static str,
    pub group: &'static str,
    pub small: usize,
    /// The size that stands for the workload in the headline mean.
    pub headline: usize,
    /// What the size counts.
    dimension: &'static str,
    pub measure: Measure,
}

pub fn all() -> Vec<Workload> {
    use Measure::{Cpu, Memory, P99};
    use Script::*;
    const PLAIN: Needs = Needs::PLAIN;

    let of = |group| {
        move |name, small, dimension, measure| Workload { name, group, small, headline: small, dimension, measure }
    };
    let (core, extra, resident) = (of(CORE), of("extra"), of("memory"));
    vec![
        core("one", 1, "clients", Cpu(|n| Load::new(n, Select(Simple)))),
        core("select", 64, "clients", Cpu(|n| Load::new(n, Select(Simple)))),
        core("extended", 64, "clients", Cpu(|n| Load::new(n, Select(Extended)))),
        core("prepared", 64, "clients", Cpu(|n| Load::new(n, Select(Prepared)))),
        // 20,000 clients would need more descriptors than many machines allow.
        Workload { headline: 2000, ..core("crowd", 200, "clients", Cpu(|n| Load::new(n, Select(Simple)))) },
        core("transaction", 1, "statements", Cpu(|statements| Load::new(64, Transaction { statements }))),
        core("orm", 60, "columns", Cpu(|columns| Load::new(64, Orm { columns }))),
        core("pipeline", 50, "statements", Cpu(|statements| Load::new(64, Pipeline { statements }))),
        core("rows", 10_000, "rows", Cpu(|rows| Load::new(4, Rows { rows }))),
        core("blob", 4, "MB", Cpu(|n| Load::new(4, Blob { bytes: n * 1_000_000 }))),
        core("connect", 16, "clients", Cpu(|n| Load::new(n, Connect))),
        core("lock", 16, "clients", Cpu(|n| Load::new(n, Lock))),
        extra("tls", 64, "clients", Cpu(|n| Load::new(n, Select(Simple)).needing(Needs { tls: true, ..PLAIN }))),
        extra("scram", 16, "clients", Cpu(|n| Load::new(n, Connect).needing(Needs { scram: true, ..PLAIN }))),
        extra("copy-in", 10_000, "rows", Cpu(|rows| Load::new(4, CopyIn { rows }))),
        extra("copy-out", 10_000, "rows", Cpu(|rows| Load::new(4, CopyOut { rows }))),
        extra("long-statement", 100, "KB", Cpu(|n| Load::new(4, LongStatement { bytes: n * 1000 }))),
        extra(
            "search-path",
            100,
            "clients",
            Cpu(|n| Load::new(n, SearchPath).needing(Needs { search_path: true, ..PLAIN })),
        ),
        extra("contended-lock", 200, "waiters", Cpu(|n| Load::new(n + 1, ContendedLock))),
        extra("pools", 100, "pools", Cpu(|pools| Load::new(pools, Select(Simple)).needing(Needs { pools, ..PLAIN }))),
        extra("saturated", 64, "clients", P99(|n| Load::new(n, Sleep))),
        resident("no-client", 1, "pools", Memory(memory::at_rest)),
        resident("idle-client", 1000, "clients", Memory(memory::per_idle_client)),
        resident("unread-result", 100, "MB", Memory(memory::added_by_unread_result)),
    ]
}

impl Workload {
    pub fn names(&self) -> [&'static str; 2] {
        [self.name, self.group]
    }

    pub fn sizes(&self) -> [usize; 2] {
        [self.small, self.small * 10]
    }

    pub fn describe(&self, size: usize) -> String {
        let dimension = if size == 1 { self.dimension.trim_end_matches('s') } else { self.dimension };
        format!("{} {dimension}", grouped(size))
    }

    pub fn quantity(&self) -> (&'static str, Unit) {
        match self.measure {
            Measure::Cpu(_) => ("CPU", Unit::Micros),
            Measure::P99(_) => ("p99", Unit::Micros),
            Measure::Memory(_) => ("memory", Unit::Bytes),
        }
    }

    /// Memory does not drift with the machine's load, so it is measured once.
    pub fn rounds(&self, wanted: u32) -> u32 {
        if matches!(self.measure, Measure::Memory(_)) { 1 } else { wanted }
    }

    pub fn measure(&self, stage: &Stage, pooler: &Pooler, size: usize, length: Duration) -> Outcome<Figure> {
        Ok(match self.measure {
            Measure::Cpu(load) => load(size).run(stage, pooler, length)?.cpu(),
            Measure::P99(load) => load(size).run(stage, pooler, length)?.p99(),
            Measure::Memory(measure) => measure(stage, pooler, size)?.into(),
        })
    }
}
