//! The pgbouncer.ini that PgBouncer and lockkeeper both read.

use rig::Launch;

use super::{BACKLOG, MAX_CLIENTS, Needs, POOL_SIZE};
use crate::stage::{DATABASE, Stage, USER};

pub fn lockkeeper(launch: Launch, stage: &Stage, needs: Needs) -> Launch {
    let spread = if needs.spread { "worker_busy_percent = 0" } else { "" };
    configure(launch, stage, needs, &format!("workers = {}\n{spread}", needs.workers))
}

pub fn pgbouncer(launch: Launch, stage: &Stage, needs: Needs) -> Launch {
    // It refuses to run as root.
    let user = if rustix::process::geteuid().is_root() { "user = nobody\n" } else { "" };
    let tracking = if needs.search_path { "track_extra_parameters = search_path\n" } else { "" };
    configure(launch, stage, needs, &format!("{user}{tracking}"))
}

fn configure(launch: Launch, stage: &Stage, needs: Needs, own_settings: &str) -> Launch {
    let (server, auth, tls) = (stage.port(), needs.auth_method(), needs.tls_mode());
    let databases: String =
        needs.databases().map(|name| format!("{name} = host=127.0.0.1 port={server} dbname={DATABASE}\n")).collect();
    let files = if needs.tls { "client_tls_cert_file = tls.crt\nclient_tls_key_file = tls.key" } else { "" };
    let password = if needs.scram { &stage.verifier } else { "" };
    launch.file("userlist.txt", &format!("\"{USER}\" \"{password}\"\n")).ini(&format!(
        "[databases]
{databases}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {{port}}
listen_backlog = {BACKLOG}
unix_socket_dir =
auth_type = {auth}
auth_file = userlist.txt
pool_mode = transaction
default_pool_size = {POOL_SIZE}
max_client_conn = {MAX_CLIENTS}
max_prepared_statements = 200
log_connections = 0
log_disconnections = 0
client_tls_sslmode = {tls}
server_tls_sslmode = {tls}
{files}
{own_settings}
"
    ))
}
