//! Folders and clean-up that do not outlive this process, however it ends.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

/// A shell that runs its script when its input closes: on drop, or when this process dies.
pub(crate) struct Reaper(Child);

impl Reaper {
    /// `shell` is `sh`, set to run as the right user.
    pub(crate) fn arm(mut shell: Command, script: &str, arguments: &[&OsStr]) -> Reaper {
        shell.arg("-c").arg(format!("read -r disarmed || {{ {script}; }}")).arg("reaper").args(arguments);
        // Its own process group keeps Ctrl-C away from it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Reaper(shell.spawn().expect("start sh"))
    }

    pub(crate) fn disarm(&mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            let _ = input.write_all(b"\n");
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    path: PathBuf,
    _reaper: Reaper,
}

impl Scratch {
    pub fn create() -> Scratch {
        Scratch::with_farewell(Command::new("sh"), "true", &[])
    }

    /// `farewell` runs before the folder is removed, with the folder as `$1` and then `arguments`.
    pub(crate) fn with_farewell(shell: Command, farewell: &str, arguments: &[&OsStr]) -> Scratch {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let salt = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros();
        let name = format!("lockkeeper-{}-{}-{salt}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let path = std::env::temp_dir().join(name);
        fs::create_dir(&path).expect("create a scratch folder");
        let script = format!(r#"{farewell}; rm -rf "$1""#);
        let reaper = Reaper::arm(shell, &script, &[&[path.as_os_str()], arguments].concat());
        Scratch { path, _reaper: reaper }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates or replaces a file, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, contents).unwrap_or_else(|error| panic!("write {}: {error}", path.display()));
        path
    }

    /// A file's text; empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path.join(name)).unwrap_or_default()).into_owned()
    }
}
