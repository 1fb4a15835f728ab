//! A scratch PostgreSQL cluster on loopback, whose superuser `postgres` needs no password.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use crate::programs::{as_server, output_of, path_of, server_account};
use crate::{Client, Port, Scratch};

/// A role of the shared cluster that must log in with SCRAM-SHA-256.
pub const SCRAM_USER: &str = "scram_user";
/// A role of the shared cluster that must log in with MD5.
pub const MD5_USER: &str = "md5_user";
/// The password of both.
pub const PASSWORD: &str = "correct-horse-7";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
max_connections = 300
shared_buffers = 32MB
fsync = off
full_page_writes = off
autovacuum = off
jit = off
timezone = 'UTC'
log_line_prefix = '%m [%p] %d '
";

pub struct Cluster {
    folder: Scratch,
    port: Port,
}

impl Cluster {
    /// The cluster that this process's tests share. Beside [`SCRAM_USER`] and [`MD5_USER`] it has
    /// the unprivileged roles `alice` and `bob`, who need no password. Never stop or reconfigure it.
    pub fn shared() -> Arc<Cluster> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::with_roles(&[]));
        SHARED.clone()
    }

    /// A cluster of the caller's own, with the roles of the shared one.
    pub fn with_roles(settings: &[&str]) -> Arc<Cluster> {
        let scram = format!("host all {SCRAM_USER} 127.0.0.1/32 scram-sha-256");
        let md5 = format!("host all {MD5_USER} 127.0.0.1/32 md5");
        let cluster = Cluster::start_with(settings, &[&scram, &md5]);
        cluster.connect("postgres").run(format!(
            "create role alice login; create role bob login;
             create role {SCRAM_USER} login password '{PASSWORD}';
             set password_encryption = md5;
             create role {MD5_USER} login password '{PASSWORD}'"
        ));
        cluster
    }

    pub fn start() -> Arc<Cluster> {
        Cluster::start_with(&[], &[])
    }

    /// `settings` are lines of postgresql.conf. `hba` lines come before the ones that trust everyone.
    pub fn start_with(settings: &[&str], hba: &[&str]) -> Arc<Cluster> {
        let cluster = Cluster::empty();
        cluster.tool("initdb", &["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]);
        let trusting = cluster.folder.read("data/pg_hba.conf");
        cluster.folder.write("data/pg_hba.conf", format!("{}\n{trusting}", hba.join("\n")));
        cluster.first_start(&format!("{SETTINGS}{}", settings.join("\n")))
    }

    /// A hot standby that streams from this cluster.
    pub fn standby(&self) -> Arc<Cluster> {
        let standby = Cluster::empty();
        let source = format!("host=127.0.0.1 port={} user=postgres", self.port());
        standby.tool("pg_basebackup", &["-d", &source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        standby.first_start("")
    }

    /// Starts a primary that was stopped cleanly again, as a standby of the one that took over.
    pub fn resume_as_standby_of(&self, primary: &Cluster) {
        let source = format!("primary_conninfo = 'host=127.0.0.1 port={} user=postgres'", primary.port());
        self.write_private("postgresql.auto.conf", source);
        self.write_private("standby.signal", "");
        self.resume();
    }

    fn empty() -> Cluster {
        let stop = r#""$2" -D "$1/data" -m immediate stop"#;
        let folder = Scratch::with_farewell(as_server("sh"), stop, &[path_of("pg_ctl").as_os_str()]);
        give_to_server(folder.path());
        Cluster { folder, port: Port::reserve() }
    }

    fn first_start(self, settings: &str) -> Arc<Cluster> {
        let (port, folder) = (self.port(), self.folder.path().display());
        self.append_settings(&format!("{settings}\nport = {port}\nunix_socket_directories = '{folder}'"));
        self.resume();
        Arc::new(self)
    }

    /// Adds lines to postgresql.conf, for the next reload or restart.
    pub fn append_settings(&self, lines: &str) {
        let name = "data/postgresql.conf";
        self.folder.write(name, format!("{}\n{lines}\n", self.folder.read(name)));
    }

    /// Writes a file in the data folder that only the server can read, such as a TLS key.
    pub fn write_private(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.write(&format!("data/{name}"), contents);
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).expect("chmod");
        give_to_server(&path);
        path
    }

    fn tool(&self, name: &str, arguments: &[&str]) {
        let mut command = as_server(path_of(name));
        if let Err(complaint) = output_of(command.arg("-D").arg(self.folder.path().join("data")).args(arguments)) {
            panic!("{name} failed: {complaint}\n{}", self.log());
        }
    }

    /// Starts the server again after `stop` or `crash`.
    pub fn resume(&self) {
        self.tool("pg_ctl", &["-l", &self.folder.path().join("log").to_string_lossy(), "start"]);
    }

    pub fn stop(&self) {
        self.tool("pg_ctl", &["-m", "fast", "stop"]);
    }

    /// Stops without a checkpoint, and without a FATAL to clients.
    pub fn crash(&self) {
        self.tool("pg_ctl", &["-m", "immediate", "stop"]);
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    pub fn reload(&self) {
        self.tool("pg_ctl", &["reload"]);
    }

    pub fn promote(&self) {
        self.tool("pg_ctl", &["promote"]);
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The folder of the server's Unix socket.
    pub fn socket_folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    /// A direct connection as the superuser.
    #[track_caller]
    pub fn connect(&self, database: &str) -> Client {
        Client::login(self.port(), &[("user", "postgres"), ("database", database)]).expect("a direct login")
    }
}

fn give_to_server(path: &std::path::Path) {
    if let Some((user, group)) = server_account() {
        std::os::unix::fs::chown(path, Some(user), Some(group)).expect("chown");
    }
}
