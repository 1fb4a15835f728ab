//! The one table of global settings. It drives TOML, INI, the environment, `SET`, `SHOW CONFIG` and
//! the reference in docs/configuration.md.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::key::key;
use super::keywords::{AuthType, LockDetection, LogFormat, PoolMode, SslMode, SyslogFacility};
use super::limits::PinLimit;
use super::syntax::{CheckQuery, FileMode, Millis, Plain, Syntax};
use super::table::{Dialect, NoEffect, Setting, settings};

settings! {
    group "Listening" {
        /// Addresses or host names that accept TCP clients; `*` is all of them, and empty is none.
        listen_addr: Vec<String> = "127.0.0.1", ini "" => restart;
        /// The TCP port, which also names the Unix socket.
        listen_port: u16 = "6432" => restart;
        /// Connections that the kernel queues before they are accepted.
        listen_backlog: usize = "4096", ini "128" => restart;
        /// Where the Unix socket goes; a leading `@` means the abstract namespace, and empty means no socket.
        unix_socket_dir: Option<PathBuf> = "", ini "/tmp" => restart;
        /// Permissions of the Unix socket; octal needs its leading 0.
        unix_socket_mode: u32 as FileMode = "0777" => restart;
        /// The group that owns the Unix socket.
        unix_socket_group: Option<String> = "" => restart;
        /// Lets several processes listen on one port.
        so_reuseport: bool = "0" => restart;
        /// This process's number in `peers`, so that a cancel reaches it through any of them; 0 is no peering.
        peer_id: u16 = "0" => reload;
        /// Address and port for metrics, health checks and the web page.
        http_listen: Option<SocketAddr> = "" => restart;
    }

    group "Pools" {
        /// When a client that holds nothing gives its backend up.
        pool_mode: PoolMode = "transaction", ini "session" => reload;
        /// Backends that run ordinary transactions at one time, per database and user; 0 is no limit.
        default_pool_size: usize = "20" => reload;
        /// Backends that a pool in use keeps open.
        min_pool_size: usize = "0" => reload;
        /// Further backends that a pool may open once a client has waited for `reserve_pool_timeout`.
        reserve_pool_size: usize = "0" => reload;
        /// How long a client waits before the reserve is used.
        reserve_pool_timeout: Duration = "5" => reload;
        /// Clients in all.
        max_client_conn: usize = "10000", ini "100" => reload;
        /// Unfinished logins; beyond this the oldest is dropped. Also the databases of the `*` entry that nobody has logged in to.
        max_login_connections: usize = "1024" => reload;
        /// Backends per database, pinned ones included; 0 is no limit.
        max_db_connections: usize = "0" => reload;
        /// Clients per database; 0 is no limit.
        max_db_client_connections: usize = "0" => reload;
        /// Backends per user, pinned ones included; 0 is no limit.
        max_user_connections: usize = "0" => reload;
        /// Clients per user; 0 is no limit.
        max_user_client_connections: usize = "0" => reload;
        /// Hands out the backend that has been idle longest, instead of the one used last.
        server_round_robin: bool = "0" => reload;
    }

    group "Locks" {
        /// Backends per database that may be pinned, or blocked on a lock, on top of the pools; `auto` is the room that the server has.
        max_pinned_connections: PinLimit = "auto" => reload;
        /// `always` probes a backend before it passes to another client, whatever has run on it.
        lock_detection: LockDetection = "auto" => reload;
        /// How long a statement may run on with its locks after its client has left.
        abandoned_query_timeout: Duration = "5" => reload;
        /// Reports a lock that has been held for this long.
        lock_hold_warning: Duration = "300" => reload;
        /// Ends a client that has held a lock for this long.
        lock_hold_timeout: Duration = "0" => reload;
        /// Ends a client that holds a lock and has been idle for this long.
        lock_idle_timeout: Duration = "0" => reload;
    }

    group "Login" {
        /// How clients prove who they are.
        auth_type: AuthType = "scram-sha-256", ini "md5" => reload;
        /// A file of quoted user names and passwords, as in PgBouncer's userlist.txt.
        auth_file: Option<PathBuf> = "" => reload;
        /// The rules for `auth_type = hba`.
        auth_hba_file: Option<PathBuf> = "" => reload;
        /// The user name maps that those rules refer to.
        auth_ident_file: Option<PathBuf> = "" => reload;
        /// The role that runs `auth_query` for users with no password on file.
        auth_user: Option<String> = "" => reload;
        /// Returns the name and password of the user `$1`.
        auth_query: String = "SELECT rolname, CASE WHEN rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now() \
            THEN NULL ELSE rolpassword END FROM pg_catalog.pg_authid \
            WHERE rolname OPERATOR(pg_catalog.=) $1 AND rolcanlogin" => reload;
        /// The database in which `auth_query` runs; by default, the one that the client asked for.
        auth_dbname: Option<String> = "" => reload;
        /// Must be empty: LDAP is not supported.
        auth_ldap_options: Option<String> = "" => reload;
        /// Rounds of hashing when a SCRAM verifier is made from a plain password.
        scram_iterations: usize = "4096" => reload;
        /// Users who may run any console command.
        admin_users: Vec<String> = "" => reload;
        /// Users who may run the console's `SHOW` commands.
        stats_users: Vec<String> = "" => reload;
        /// A notice sent to each client after login.
        login_notify_message: Option<String> = "" => reload;
    }

    group "Sessions" {
        /// Start-up parameters that are dropped instead of applied, but for the six that PgBouncer always tracks.
        ignore_startup_parameters: Vec<String> = "" => reload;
        /// Adds the client's address and port to its `application_name`.
        application_name_add_host: bool = "0" => reload;
        /// Refuses the simple query protocol.
        disable_pqexec: bool = "0" => restart;
        /// The largest message accepted, in bytes.
        max_packet_size: usize = "2147483647" => reload;
        /// Prepared statements kept on each backend; with 0, a named statement pins its client.
        max_prepared_statements: usize = "200" => reload;
        /// Prepared statements carried for each client.
        max_client_prepared_statements: usize = "10000" => reload;
        /// Bytes of prepared statements carried for all clients together.
        max_prepared_memory: usize = "1073741824" => reload;
        /// Bytes of notifications that may wait for one client. Past this it gets a FATAL.
        max_listen_backlog: usize = "67108864" => reload;
    }

    group "Backends" {
        /// Runs on a backend when its client leaves in session mode; `DISCARD ALL` always follows.
        server_reset_query: Option<String> = "DISCARD ALL" => reload;
        /// Runs `server_reset_query` whenever a backend is given up, in every mode.
        server_reset_query_always: bool = "0" => reload;
        /// Tests an idle backend before reuse; `<empty>` sends an empty query, and no value skips the test.
        server_check_query: Option<String> as CheckQuery = "<empty>" => reload;
        /// How long a backend may be idle and still be reused untested; 0 tests every time.
        server_check_delay: Duration = "30" => reload;
        /// In session mode, closes an outdated backend after its transaction, not its session.
        server_fast_close: bool = "0" => reload;
        /// Retires an unpinned backend at this age; 0 retires it after one use.
        server_lifetime: Duration = "3600" => reload;
        /// Closes an unpinned backend that has been idle for this long.
        server_idle_timeout: Duration = "600" => reload;
        /// The time allowed for connecting and logging in to the server.
        server_connect_timeout: Duration = "15" => reload;
        /// The longest pause between attempts to connect to a server that has failed.
        server_login_retry: Duration = "1", ini "15" => reload;
        /// How long a connected client's query waits while no server can take it, as during a failover.
        failover_timeout: Duration = "30" => reload;
        /// Keeps a standby that is further behind than this from the databases that ask for standbys; 0 is no limit.
        max_replica_lag: Duration = "0" => reload;
        /// How often a lone host behind a forwarder is logged in to afresh, to see whether it leads elsewhere; 0 is never.
        host_login_period: Duration = "1" => reload;
        /// The longest that a resolved host name is remembered.
        dns_max_ttl: Duration = "15" => reload;
        /// How long a failure to resolve a host name is remembered.
        dns_nxdomain_ttl: Duration = "15" => reload;
    }

    group "Timeouts" {
        /// The time from accepting a client to the end of its login.
        client_login_timeout: Duration = "60" => reload;
        /// Closes a client that is not pinned and has been idle for this long.
        client_idle_timeout: Duration = "0" => reload;
        /// Ends a client whose query has run, or waited for a backend, for this long.
        query_timeout: Duration = "0" => reload;
        /// How long a client may wait for a backend.
        query_wait_timeout: Duration = "120" => reload;
        /// Sends a notice to a client that has waited this long for a backend.
        query_wait_notify: Duration = "0", ini "5" => reload;
        /// Ends a client that has been idle in a transaction for this long, unless it is pinned or may hold a session lock.
        idle_transaction_timeout: Duration = "0" => reload;
        /// Ends a client whose transaction has been open for this long.
        transaction_timeout: Duration = "0" => reload;
        /// The time allowed for forwarding a cancel.
        cancel_wait_timeout: Duration = "10" => reload;
        /// Forgets a pool that has been unused for this long.
        pool_idle_timeout: Duration = "0" => reload;
        /// Forgets a database made from the `*` entry that has been unused for this long.
        autodb_idle_timeout: Duration = "3600" => reload;
    }

    group "TLS for clients" {
        /// Whether clients may or must use TLS; the `verify-` modes also demand a certificate.
        client_tls_sslmode: SslMode = "disable" => reload;
        /// The certificate chain shown to clients.
        client_tls_cert_file: Option<PathBuf> = "" => reload;
        /// Its private key.
        client_tls_key_file: Option<PathBuf> = "" => reload;
        /// The authorities that sign clients' certificates.
        client_tls_ca_file: Option<PathBuf> = "" => reload;
        /// A file of those authorities' revocation lists.
        client_tls_crl_file: Option<PathBuf> = "" => reload;
        /// A directory of such files.
        client_tls_crl_dir: Option<PathBuf> = "" => reload;
        /// The TLS versions allowed.
        client_tls_protocols: String = "secure" => reload;
        /// The cipher suites allowed in TLS 1.2.
        client_tls_ciphers: String = "default" => reload;
        /// The cipher suites allowed in TLS 1.3; empty is all.
        client_tls13_ciphers: String = "" => reload;
        /// The curve for key exchange.
        client_tls_ecdhcurve: String = "auto" => reload;
    }

    group "TLS for servers" {
        /// As libpq's `sslmode`.
        server_tls_sslmode: SslMode = "prefer" => reload;
        /// The certificate chain shown to servers.
        server_tls_cert_file: Option<PathBuf> = "" => reload;
        /// Its private key.
        server_tls_key_file: Option<PathBuf> = "" => reload;
        /// The authorities that sign servers' certificates; for `verify-full`, the system's by default.
        server_tls_ca_file: Option<PathBuf> = "" => reload;
        /// A file of those authorities' revocation lists.
        server_tls_crl_file: Option<PathBuf> = "" => reload;
        /// A directory of such files.
        server_tls_crl_dir: Option<PathBuf> = "" => reload;
        /// The TLS versions allowed.
        server_tls_protocols: String = "secure" => reload;
        /// The cipher suites allowed in TLS 1.2.
        server_tls_ciphers: String = "default" => reload;
        /// The cipher suites allowed in TLS 1.3; empty is all.
        server_tls13_ciphers: String = "" => reload;
    }

    group "TCP" {
        /// Sends keepalives, which find a vanished lock holder.
        tcp_keepalive: bool = "1" => reload;
        /// The silence before the first keepalive; 0 is the system's default.
        tcp_keepidle: Duration = "10" => reload;
        /// The time between keepalives; 0 is the system's default.
        tcp_keepintvl: Duration = "5" => reload;
        /// Unanswered keepalives that end a connection; 0 is the system's default.
        tcp_keepcnt: usize = "3" => reload;
        /// How long sent data may go unacknowledged, in milliseconds; 0 is the system's default.
        tcp_user_timeout: Duration as Millis = "25000" => reload;
        /// Accepts a connection only once it has sent something (Linux).
        tcp_defer_accept: bool = "1" => reload;
        /// The kernel's send and receive buffers, in bytes; 0 is the system's default.
        tcp_socket_buffer: usize = "0" => reload;
    }

    group "Logging" {
        /// A file that gets the log as well as stderr does; a reload reopens it.
        logfile: Option<PathBuf> = "" => reload;
        /// The shape of a log line.
        log_format: LogFormat = "text" => reload;
        /// 1 adds debug messages, and 2 adds trace messages.
        verbose: usize = "0" => reload;
        /// Logs each login.
        log_connections: bool = "0", ini "1" => reload;
        /// Logs each disconnection, with its reason.
        log_disconnections: bool = "0", ini "1" => reload;
        /// Logs the errors that lockkeeper itself sends to clients.
        log_pooler_errors: bool = "1" => reload;
        /// Logs traffic figures every `stats_period`.
        log_stats: bool = "0", ini "1" => reload;
        /// The period over which averages are taken.
        stats_period: Duration = "60" => reload;
        /// Also logs to the local syslog.
        syslog: bool = "0" => reload;
        /// The program name in syslog.
        syslog_ident: String = "lockkeeper", ini "pgbouncer" => reload;
        /// The facility in syslog.
        syslog_facility: SyslogFacility = "daemon" => reload;
    }

    group "Process" {
        /// Threads that serve clients; 0 is one for each available core.
        workers: usize = "0" => restart;
        /// Clients gather on as few workers as stay below this share of a core each; 0 always uses them all.
        worker_busy_percent: usize = "50" => reload;
        /// Workers send short writes together, by io_uring where it is allowed.
        worker_batching: bool = "1" => restart;
        /// The file that holds the process id.
        pidfile: Option<PathBuf> = "" => restart;
        /// The system user to become when started as root.
        user: Option<String> = "" => restart;
        /// The file that the next reload reads; it starts as the one on the command line.
        conffile: Option<PathBuf> = "" => reload;
    }

    no_effect {
        /// There is no finite-field Diffie-Hellman.
        client_tls_dheparams = "auto" => reload;
        /// Names are resolved again after `dns_max_ttl`.
        dns_zone_check_period = "0" => reload;
        /// There is no Windows service.
        job_name = "pgbouncer" => restart;
        /// Buffers size themselves.
        pkt_buf = "4096" => restart;
        /// The system's resolver is used.
        resolv_conf = "" => restart;
        /// The runtime shares time between connections.
        sbuf_loopcnt = "5" => reload;
        /// There is no Windows service.
        service_name = "pgbouncer" => restart;
        /// There is no `SUSPEND`.
        suspend_timeout = "10" => reload;
        /// Every setting is carried with its client.
        track_extra_parameters = "IntervalStyle" => restart;
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::defaults(Dialect::Native)
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Setting> {
    GROUPS.iter().flat_map(|(_, settings)| *settings)
}

pub(super) fn find(name: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.key.name == name)
}

pub(super) fn find_no_effect(name: &str) -> Option<&'static NoEffect> {
    NO_EFFECT.iter().find(|setting| setting.name == name)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|setting| setting.key.name).chain(NO_EFFECT.iter().map(|setting| setting.name))
}
