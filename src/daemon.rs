//! Life as a system service: the background, the pidfile, the user, file limits and systemd.
//!
//! At start-up the order is [`raise_file_limit`], [`switch_user`], [`detach`], [`Pidfile::create`], and
//! once clients are accepted, [`Detached::ready`] and [`notify`].

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process;

use nix::unistd::{self, ForkResult, User};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit, test_kill_process};
use sd_notify::NotifyState;

/// Raises the soft limit on open files to the hard one. Returns the limit in force, if there is one.
pub fn raise_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // On failure the old limit stays, and the caller sees it.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current
}

/// Takes the identity and the groups of a system user, for good.
pub fn switch_user(name: &str) -> io::Result<()> {
    let switch = || {
        let user = User::from_name(name)?.ok_or_else(|| io::Error::other("there is no such user"))?;
        if user.uid == unistd::getuid() && user.uid == unistd::geteuid() {
            return Ok(());
        }
        // The groups go first: changing them needs the privilege that setuid gives up.
        unistd::setgid(user.gid)?;
        #[cfg(not(target_vendor = "apple"))]
        unistd::initgroups(&std::ffi::CString::new(name)?, user.gid)?;
        Ok(unistd::setuid(user.uid)?)
    };
    switch().map_err(|error| explain(error, format!("cannot become user \"{name}\"")))
}

/// A background process whose parent still waits to hear whether it started. On a failure the pipe
/// stays open until the exit, so that the error is written before the parent returns.
#[must_use = "the parent reports a failure unless `ready` is called"]
pub struct Detached(ManuallyDrop<PipeWriter>);

/// Moves to the background; only the child returns. The parent exits with 0 at [`Detached::ready`],
/// and with 1 if the child ends first. Until then the child's errors still reach the terminal.
///
/// It must be called before any thread is started.
pub fn detach() -> io::Result<Detached> {
    let (mut reader, writer) = io::pipe()?;
    #[allow(unsafe_code)]
    // SAFETY: the process has one thread, so the child inherits no lock that another thread holds.
    let side = unsafe { unistd::fork() }?;
    if let ForkResult::Parent { .. } = side {
        drop(writer);
        process::exit(i32::from(reader.read_exact(&mut [0]).is_err()));
    }
    unistd::setsid()?;
    Ok(Detached(ManuallyDrop::new(writer)))
}

impl Detached {
    /// Lets go of the terminal and lets the parent exit.
    pub fn ready(self) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        unistd::dup2_stdin(&null)?;
        unistd::dup2_stdout(&null)?;
        unistd::dup2_stderr(&null)?;
        // A parent that was killed while it waited is no reason to stop.
        let _ = ManuallyDrop::into_inner(self.0).write_all(&[1]);
        Ok(())
    }
}

/// The file that holds this process's id. Dropping it removes the file, unless that names another by then.
#[derive(Debug)]
pub struct Pidfile(PathBuf);

impl Pidfile {
    /// Refuses a file that names a live process, and replaces one left by a dead process or by `predecessor`.
    pub fn create(path: &Path, predecessor: Option<u32>) -> io::Result<Self> {
        let create = || {
            if predecessor.is_none_or(|pid| !names(path, pid)) {
                remove_if_stale(path)?;
                File::create_new(path)?;
            }
            write_own_pid(path).map(|()| Self(path.to_owned()))
        };
        create().map_err(|error| explain(error, format!("cannot create pidfile {}", path.display())))
    }

    /// After a process that meant to take over has failed.
    pub fn restore(&self) {
        if let Err(error) = write_own_pid(&self.0) {
            tracing::warn!("cannot write pidfile {}: {error}", self.0.display());
        }
    }
}

impl Drop for Pidfile {
    fn drop(&mut self) {
        if names(&self.0, process::id()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

fn names(path: &Path, pid: u32) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == pid.to_string())
}

fn write_own_pid(path: &Path) -> io::Result<()> {
    fs::write(path, format!("{}\n", process::id()))
}

fn remove_if_stale(path: &Path) -> io::Result<()> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        result => result?,
    };
    if !text.trim().is_empty() {
        let pid = text.trim().parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| io::Error::other("it exists and holds something other than a process id"))?;
        // In a container each run gets the same id, so our own is a leftover.
        if pid != rustix::process::getpid() && test_kill_process(pid) != Err(Errno::SRCH) {
            return Err(io::Error::other(format!(
                "process {} is still running; stop it first, take over from it with -R, or give this one its own pidfile",
                text.trim()
            )));
        }
    }
    fs::remove_file(path)
}

/// What systemd is told.
#[derive(Debug, Clone, Copy)]
pub enum State<'a> {
    /// Clients are accepted. Also ends `Reloading`.
    Ready,
    Reloading,
    Stopping,
    /// A line for `systemctl status`.
    Status(&'a str),
    /// This process has taken over.
    MainPid(u32),
}

/// Does nothing unless systemd started the process and asked to be told.
pub fn notify(state: State<'_>) {
    let sent = match state {
        State::Ready => sd_notify::notify(&[NotifyState::Ready]),
        State::Reloading => {
            NotifyState::monotonic_usec_now().and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]))
        }
        State::Stopping => sd_notify::notify(&[NotifyState::Stopping]),
        State::Status(line) => sd_notify::notify(&[NotifyState::Status(line)]),
        State::MainPid(pid) => sd_notify::notify(&[NotifyState::MainPid(pid)]),
    };
    if let Err(error) = sent {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

fn explain(error: io::Error, what: String) -> io::Error {
    io::Error::new(error.kind(), format!("{what}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pidfile_is_refused_while_its_process_lives_and_replaced_afterwards() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pid");
        let mut other = process::Command::new("cat").stdin(process::Stdio::piped()).spawn().unwrap();
        fs::write(&path, format!("{}\n", other.id())).unwrap();
        assert!(Pidfile::create(&path, None).unwrap_err().to_string().contains("still running"));

        other.wait().unwrap();
        let pidfile = Pidfile::create(&path, None).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("{}\n", process::id()));
        drop(pidfile);
        assert!(!path.exists());
    }

    #[test]
    fn a_file_that_is_no_pidfile_is_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "precious").unwrap();
        assert!(Pidfile::create(file.path(), None).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    }

    #[test]
    fn an_unknown_user_is_named() {
        let error = switch_user("no-such-user").unwrap_err();
        assert_eq!(error.to_string(), "cannot become user \"no-such-user\": there is no such user");
    }
}
