//! `UPGRADE`: starts the binary that is at this process's path now, with this process's arguments.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::READY_WITHIN;
use super::channel::within;

const LOOK: Duration = Duration::from_millis(10);

pub struct Launcher {
    path: PathBuf,
    arguments: Vec<OsString>,
    outcomes: broadcast::Sender<Result<(), String>>,
    /// Why this process cannot be taken over.
    obstacle: Mutex<Option<&'static str>>,
    /// The last new process may have been given clients.
    has_moved_clients: AtomicBool,
}

async fn exit_of(child: &mut Child) -> io::Result<ExitStatus> {
    loop {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None => tokio::time::sleep(LOOK).await,
        }
    }
}

impl Launcher {
    /// Call this at the start, while the path still leads to this binary. A symbolic link in it is kept.
    pub fn new() -> Launcher {
        let mut arguments = std::env::args_os();
        let name = PathBuf::from(arguments.next().unwrap_or_default());
        let found = if name.components().count() > 1 { std::path::absolute(&name) } else { std::env::current_exe() };
        Launcher {
            path: found.unwrap_or(name),
            arguments: arguments.collect(),
            outcomes: broadcast::channel(1).0,
            obstacle: Mutex::default(),
            has_moved_clients: AtomicBool::new(false),
        }
    }

    pub fn set_obstacle(&self, obstacle: Option<&'static str>) {
        *self.obstacle.lock() = obstacle;
    }

    pub fn note_clients_moving(&self) {
        self.has_moved_clients.store(true, Ordering::Relaxed);
    }

    pub fn note_outcome(&self, outcome: Result<(), &io::Error>) {
        _ = self.outcomes.send(outcome.map_err(ToString::to_string));
    }

    /// Returns once a new process has taken over.
    pub async fn upgrade(&self) -> Result<(), String> {
        if let Some(obstacle) = *self.obstacle.lock() {
            return Err(obstacle.into());
        }
        self.launch().await.inspect_err(|error| tracing::error!("the upgrade has failed: {error}"))
    }

    async fn launch(&self) -> Result<(), String> {
        let explain = |error: io::Error| format!("{}: {error}", self.path.display());
        self.check().await.map_err(explain)?;
        let mut outcomes = self.outcomes.subscribe();
        self.has_moved_clients.store(false, Ordering::Relaxed);
        let mut child = self.command("--takeover").spawn().map_err(explain)?;
        let failure = async {
            // With -d it exits once the process that it has forked is ready.
            match exit_of(&mut child).await? {
                status if status.success() => std::future::pending().await,
                status => Err(io::Error::other(format!("it has ended ({status}); see the log"))),
            }
        };
        let result = tokio::select! {
            biased;
            Ok(outcome) = outcomes.recv() => outcome,
            failed = within(READY_WITHIN * 2, failure) => failed.map_err(explain),
        };
        // One that has clients gives them back by itself.
        if result.is_err() && !self.has_moved_clients.load(Ordering::Relaxed) {
            _ = child.kill();
        }
        tokio::task::spawn_blocking(move || child.wait());
        result
    }

    fn command(&self, flag: &str) -> Command {
        let mut command = Command::new(&self.path);
        let arguments = self.arguments.iter().filter(|argument| *argument != flag);
        command.arg(flag).args(arguments).stdin(Stdio::null());
        command
    }

    /// The new process's own complaint would go only to the log.
    async fn check(&self) -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        let mut child = self.command("--check").stdout(Stdio::null()).stderr(writer).spawn()?;
        let output = tokio::task::spawn_blocking(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text)
        });
        let status = within(READY_WITHIN, exit_of(&mut child)).await;
        _ = child.kill();
        _ = child.wait();
        if status?.success() {
            return Ok(());
        }
        let output = within(READY_WITHIN, async { output.await? }).await?;
        Err(io::Error::other(output.lines().last().unwrap_or("its check of the configuration has failed").to_owned()))
    }
}
