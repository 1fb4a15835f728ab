//! What the benchmark asks of Linux: CPU time, cores and descriptors.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The time that a process's threads have run. Unlike `stat`, `schedstat` is not sampled by ticks.
pub fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let times = threads.filter_map(|thread| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(times.sum())
}

/// Raises the limit on descriptors as far as it goes. The poolers inherit it.
pub fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("raise the limit on descriptors");
}

pub fn describe() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("{model}, {cores} cores, Linux {}", kernel.trim())
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
}

/// The cores that the benchmark was started on, as a list such as `0-3,8`.
pub struct Cores(String);

impl Cores {
    pub fn allowed() -> Cores {
        Cores(field("/proc/self/status", "Cpus_allowed_list").expect("the benchmark needs Linux"))
    }

    /// Confines these processes, and those they start from now on, to one core.
    /// Across cores, waking an idle one costs more than the differences being measured.
    pub fn pin(&self, pids: &[u32]) {
        confine(pids, self.0.split([',', '-']).next().unwrap_or_default());
    }

    pub fn unpin(&self, pids: &[u32]) {
        confine(pids, &self.0);
    }
}

fn confine(pids: &[u32], cores: &str) {
    for pid in pids {
        rig::output_of(Command::new("taskset").args(["-a", "-p", "-c", cores, &pid.to_string()])).expect("taskset");
    }
}
