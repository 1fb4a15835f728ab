//! One of the processes of a [`Proxy`](crate::Proxy) that is upgraded.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, waitid};

use crate::eventually;

/// The proxy owns it, so dropping this does nothing.
#[derive(Clone, Debug)]
pub struct Process {
    pid: Pid,
    log: PathBuf,
}

impl Process {
    pub(crate) fn new(pid: u32, log: PathBuf) -> Process {
        Process { pid: Pid::from_raw(pid as i32).expect("a pid"), log }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("read a log")).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.has_exited() || self.log().contains(text));
        assert!(self.log().contains(text), "lockkeeper exited without saying {text:?}: {}", self.log());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).expect("signal lockkeeper");
    }

    fn status(&self) -> Option<WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid), options).expect("wait for lockkeeper")
    }

    pub fn has_exited(&self) -> bool {
        self.status().is_some()
    }

    /// Waits for the end, and gives the exit code; `None` after a fatal signal.
    #[track_caller]
    pub fn wait(&self) -> Option<i32> {
        eventually("the process exits", || self.has_exited());
        self.status()?.exit_status()
    }
}
