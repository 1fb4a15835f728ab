//! Finding and running PostgreSQL's programs.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let chosen = env::var_os("PG_BIN").filter(|folder| !folder.is_empty());
    chosen.map(PathBuf::from).or_else(on_path).or_else(newest_packaged).expect(
        "PostgreSQL's server programs were not found: set PG_BIN to the folder that holds initdb, or use scripts/test",
    )
});

fn on_path() -> Option<PathBuf> {
    let initdb = env::split_paths(&env::var_os("PATH")?).find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb?.parent().map(Path::to_owned)
}

fn newest_packaged() -> Option<PathBuf> {
    let folders = (10..100).rev().flat_map(|v| [format!("/usr/lib/postgresql/{v}/bin"), format!("/usr/pgsql-{v}/bin")]);
    folders.map(PathBuf::from).find(|folder| folder.join("initdb").exists())
}

pub(crate) fn path_of(name: &str) -> PathBuf {
    FOLDER.join(name)
}

/// The user and group that servers run as, if not our own: PostgreSQL refuses to run as root.
pub(crate) fn server_account() -> Option<(u32, u32)> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let find = |name: &str| {
        let mut ids = accounts.lines().find_map(|line| line.strip_prefix(name))?.split(':').skip(1);
        Some((ids.next()?.parse().ok()?, ids.next()?.parse().ok()?))
    };
    Some(find("postgres:").or_else(|| find("nobody:")).expect("an account named postgres or nobody"))
}

/// A command that the caller's `PGHOST`, `DATABASE_URL` and the like cannot send to another server.
pub fn isolated(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    for (name, _) in env::vars_os() {
        if ["PG", "LOCKKEEPER_", "DATABASE_URL"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("LC_ALL", "C");
    command
}

pub(crate) fn as_server(path: impl AsRef<OsStr>) -> Command {
    let mut command = isolated(path);
    if let Some((user, group)) = server_account() {
        command.uid(user).gid(group);
    }
    command.current_dir("/");
    command
}

/// One of PostgreSQL's client programs, such as `pgbench` or `pg_dump`.
pub fn program(name: &str) -> Command {
    isolated(path_of(name))
}

/// `psql`, printing bare values, never prompting, and stopping at the first error.
pub fn psql(url: &str) -> Command {
    let mut command = program("psql");
    command.args(["-XqAtw", "-v", "ON_ERROR_STOP=1", "-d", url]);
    command
}

/// Runs a command. Gives its trimmed output if it succeeded, and its complaints if not.
pub fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
