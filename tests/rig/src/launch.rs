//! Configuring and starting the lockkeeper binary, in a scratch folder and on a port of its own.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::programs::isolated;
use crate::{Port, Proxy, Scratch, eventually};

pub struct Launch {
    command: Command,
    folder: Scratch,
    port: Port,
}

/// How a run ended.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    /// Standard output and standard error, mixed.
    pub log: String,
}

pub(crate) fn spawn_in(command: &mut Command, folder: &Scratch, log: &str) -> Child {
    let log = File::options().create(true).append(true).open(folder.path().join(log)).expect("open a log");
    command.stdin(Stdio::null()).stdout(log.try_clone().expect("share the log")).stderr(log);
    command.current_dir(folder.path()).spawn().expect("start lockkeeper")
}

impl Launch {
    pub fn new(binary: impl AsRef<Path>) -> Launch {
        let binary = std::path::absolute(binary).expect("the binary's path");
        let (mut command, folder) = (isolated(binary), Scratch::create());
        // So that no certificate in a real ~/.postgresql is found.
        command.env("HOME", folder.path());
        Launch { command, folder, port: Port::reserve() }
    }

    /// The port that the proxy is expected to listen on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The proxy's working folder.
    pub fn folder(&self) -> &Scratch {
        &self.folder
    }

    pub fn arg(mut self, argument: &str) -> Launch {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Launch {
        self.command.env(name, value.to_string());
        self
    }

    /// Writes a file in the working folder, filling in `{port}` and `{folder}`.
    pub fn file(self, name: &str, text: &str) -> Launch {
        let folder = self.folder.path().to_string_lossy();
        self.folder.write(name, text.replace("{port}", &self.port().to_string()).replace("{folder}", &folder));
        self
    }

    /// Starts from this text as pgbouncer.ini; see [`Launch::file`].
    pub fn ini(self, text: &str) -> Launch {
        self.file("pgbouncer.ini", text).arg("pgbouncer.ini")
    }

    /// Starts from this text as lockkeeper.toml; see [`Launch::file`].
    pub fn toml(self, text: &str) -> Launch {
        self.file("lockkeeper.toml", text).arg("lockkeeper.toml")
    }

    /// Starts in URL mode.
    pub fn url(self, url: &str) -> Launch {
        self.arg(url).listen()
    }

    /// Adds `--listen` with the reserved port.
    pub fn listen(self) -> Launch {
        let address = format!("127.0.0.1:{}", self.port());
        self.arg("--listen").arg(&address)
    }

    /// Starts the process and does not wait for it.
    pub fn spawn(mut self) -> Proxy {
        let child = spawn_in(self.command.process_group(0), &self.folder, "log");
        Proxy::new(child, self.command, self.folder, self.port)
    }

    /// Starts the proxy and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Proxy {
        let mut proxy = self.spawn();
        eventually("lockkeeper listens", || {
            assert_eq!(proxy.exit_status(), None, "lockkeeper exited");
            proxy.is_listening()
        });
        proxy
    }

    /// Runs a command line that is expected to end by itself.
    #[track_caller]
    pub fn finish(self) -> Exit {
        self.spawn().wait()
    }
}
