//! A server process that answers nothing, though its connection is sound.

use rustix::process::{Pid, Signal, kill_process};

/// It goes on when this is dropped.
pub struct Frozen(Pid);

impl Frozen {
    pub fn new(pid: u32) -> Frozen {
        let pid = Pid::from_raw(pid as i32).expect("a pid");
        kill_process(pid, Signal::STOP).expect("stop the process");
        Frozen(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}
