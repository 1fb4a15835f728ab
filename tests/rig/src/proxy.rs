//! A running lockkeeper process. It is killed on drop, with all its successors, and a failing test prints its log.

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::launch::spawn_in;
use crate::port::loopback;
use crate::scratch::Reaper;
use crate::{Client, Console, Exit, Port, Process, Scratch, eventually, isolated};

const LOG_LINES_SHOWN: usize = 60;
const LOGS_SHOWN: usize = 3;

pub struct Proxy {
    /// It leads a process group, which every successor joins.
    child: Child,
    is_reaped: bool,
    command: Command,
    /// None is reaped before the drop, so that no pid is used again.
    successors: Mutex<Vec<Child>>,
    reaper: Reaper,
    folder: Scratch,
    port: Port,
}

impl Proxy {
    pub(crate) fn new(child: Child, command: Command, folder: Scratch, port: Port) -> Proxy {
        let reaper = Reaper::arm(Command::new("sh"), &format!("kill -9 -{}", child.id()), &[]);
        Proxy { child, is_reaped: false, command, successors: Mutex::default(), reaper, folder, port }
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
        let status = self.child.try_wait().expect("wait for lockkeeper")?;
        self.reaper.disarm();
        self.is_reaped = true;
        Some(status)
    }

    /// The process that was started first. Unlike [`Proxy::wait`], waiting for this leaves its successors in hand.
    pub fn first(&self) -> Process {
        Process::new(self.pid(), self.folder.path().join("log"))
    }

    fn successors(&self) -> MutexGuard<'_, Vec<Child>> {
        self.successors.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the same command in the same folder, with more arguments and a log of its own.
    pub fn spawn_again(&self, arguments: &[&str]) -> Process {
        assert!(!self.is_reaped, "the process group may be gone");
        let mut command = isolated(self.command.get_program());
        command.args(arguments).args(self.command.get_args()).process_group(self.pid() as i32);
        command.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut successors = self.successors();
        let log = format!("log.{}", successors.len());
        let child = spawn_in(&mut command, &self.folder, &log);
        let process = Process::new(child.id(), self.folder.path().join(log));
        successors.push(child);
        process
    }

    /// Starts a successor with `-R`, and waits until it accepts. Clients may still be on their way to it.
    #[track_caller]
    pub fn take_over(&self) -> Process {
        // Its port is open a moment before it can be found.
        self.first().wait_for_log("listening on");
        let successor = self.spawn_again(&["-R"]);
        successor.wait_for_log("listening on");
        successor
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
        if !self.is_reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
        let mut logs = vec![self.log()];
        for (index, successor) in self.successors().iter_mut().enumerate() {
            let _ = successor.kill();
            let _ = successor.wait();
            logs.push(self.folder.read(&format!("log.{index}")));
        }
        // A panic in one of the proxy's tasks looks like a mere disconnect to its client.
        let has_panicked = |log: &String| log.contains("panicked at");
        for (index, log) in logs.iter().enumerate() {
            if has_panicked(log) || std::thread::panicking() && index + LOGS_SHOWN >= logs.len() {
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- lockkeeper's log\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
            }
        }
        assert!(std::thread::panicking() || !logs.iter().any(has_panicked), "lockkeeper panicked");
    }
}
