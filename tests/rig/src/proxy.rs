//! A running lockkeeper process. It is killed on drop, and a failing test prints its log.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use crate::port::loopback;
use crate::scratch::Reaper;
use crate::{Client, Console, Exit, Port, Scratch, eventually};

const LOG_LINES_SHOWN: usize = 60;

pub struct Proxy {
    child: Child,
    reaper: Reaper,
    folder: Scratch,
    port: Port,
}

impl Proxy {
    pub(crate) fn new(child: Child, folder: Scratch, port: Port) -> Proxy {
        let reaper = Reaper::arm(Command::new("sh"), &format!("kill -9 {}", child.id()), &[]);
        Proxy { child, reaper, folder, port }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The working folder, with the configuration files.
    pub fn folder(&self) -> &Scratch {
        &self.folder
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect(loopback(self.port())).is_ok()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// The console, as `postgres`, who must be an admin user and trusted.
    #[track_caller]
    pub fn console(&self) -> Console {
        Console(Client::login(self.port(), &[("user", "postgres"), ("database", "lockkeeper")]).expect("the console"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal lockkeeper");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        // Once the process is reaped, its pid may become someone else's.
        self.child.try_wait().expect("wait for lockkeeper").inspect(|_| self.reaper.disarm())
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> Exit {
        eventually("lockkeeper exits", || self.exit_status().is_some());
        Exit { status: self.child.wait().expect("wait for lockkeeper"), log: self.log() }
    }

    pub fn resident_bytes(&self) -> usize {
        self.memory("VmRSS:")
    }

    /// The most that was ever resident.
    pub fn peak_resident_bytes(&self) -> usize {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("read the process status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a running process");
        line.trim_end_matches("kB").trim().parse::<usize>().expect("a size") * 1024
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("list descriptors").count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.reaper.disarm();
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.log();
        // A panic in one of the proxy's tasks looks like a mere disconnect to its client.
        if std::thread::panicking() || log.contains("panicked at") {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- lockkeeper's log\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
            assert!(std::thread::panicking(), "lockkeeper panicked");
        }
    }
}
