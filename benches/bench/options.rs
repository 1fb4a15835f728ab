//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::poolers::{Kind, Pooler};
use crate::{costs, failover, listeners, upgrade, workers, workloads};

/// Measures lockkeeper beside other poolers, on loopback, against a scratch PostgreSQL.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
pub struct Options {
    /// The lockkeeper to measure, in place of the one just built
    #[arg(long, value_name = "PATH", value_parser = program)]
    lockkeeper: Option<PathBuf>,
    /// A PgBouncer binary to compare with
    #[arg(long, value_name = "PATH", value_parser = program)]
    pgbouncer: Option<PathBuf>,
    /// An Odyssey binary to compare with
    #[arg(long, value_name = "PATH", value_parser = program)]
    odyssey: Option<PathBuf>,
    /// A pg_doorman binary to compare with
    #[arg(long, alias = "pg_doorman", value_name = "PATH", value_parser = program)]
    pg_doorman: Option<PathBuf>,
    /// Run only these workloads or groups
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',', value_parser = names())]
    workloads: Vec<String>,
    /// How long each measurement lasts
    #[arg(short, long, default_value = "0.5", value_parser = seconds)]
    pub seconds: Duration,
    /// How many measurements each median is taken from
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// Also write the chart to this file
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    #[arg(long = "bench", hide = true)]
    _from_cargo: bool,
}

impl Options {
    /// Whether to run something that goes by these names.
    pub fn wants(&self, names: &[&str]) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|chosen| names.contains(&chosen.as_str()))
    }

    pub fn lockkeeper(&self) -> Pooler {
        let binary = self.lockkeeper.clone().unwrap_or_else(|| env!("CARGO_BIN_EXE_lockkeeper").into());
        Pooler { kind: Kind::Lockkeeper, binary }
    }

    /// lockkeeper comes first.
    pub fn poolers(&self) -> Vec<Pooler> {
        let peers =
            [(Kind::PgBouncer, &self.pgbouncer), (Kind::Odyssey, &self.odyssey), (Kind::Doorman, &self.pg_doorman)];
        let given = peers.into_iter().filter_map(|(kind, binary)| Some(Pooler { kind, binary: binary.clone()? }));
        std::iter::once(self.lockkeeper()).chain(given).collect()
    }
}

fn names() -> PossibleValuesParser {
    let workloads = workloads::all();
    let single = workloads.iter().map(|workload| workload.name).chain([workers::NAME]).chain(costs::names());
    let mut groups: Vec<_> =
        workloads.iter().map(|workload| workload.group).chain([costs::GROUP, listeners::GROUP]).collect();
    groups.dedup();
    PossibleValuesParser::new(
        groups.into_iter().chain(single).chain(listeners::NAMES).chain([failover::NAME, upgrade::NAME]),
    )
}

fn program(text: &str) -> Result<PathBuf, String> {
    let path = std::path::absolute(text).map_err(|error| error.to_string())?;
    if path.is_file() { Ok(path) } else { Err("there is no such file".into()) }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 600")
}
