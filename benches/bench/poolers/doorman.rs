//! pg_doorman's configuration.

use rig::{Launch, PASSWORD};

use super::{BACKLOG, MAX_CLIENTS, Needs, POOL_SIZE};
use crate::stage::{DATABASE, Stage, USER};

pub fn configure(launch: Launch, stage: &Stage, needs: Needs) -> Launch {
    let Needs { workers, search_path, .. } = needs;
    let (server, auth, tls) = (stage.port(), needs.auth_method(), needs.tls_mode());
    let files = if needs.tls { "tls_certificate = \"tls.crt\"\ntls_private_key = \"tls.key\"" } else { "" };
    let password = if needs.scram { &stage.verifier } else { "" };
    let pool = |name| {
        format!(
            r#"[pools.{name}]
server_host = "127.0.0.1"
server_port = {server}
server_database = "{DATABASE}"
pool_mode = "transaction"
users = [{{ username = "{USER}", password = "{password}", pool_size = {POOL_SIZE} }}]
"#
        )
    };
    let pools: String = needs.databases().map(pool).collect();
    let text = format!(
        r#"[general]
host = "127.0.0.1"
port = {{port}}
backlog = {BACKLOG}
worker_threads = {workers}
max_connections = {MAX_CLIENTS}
query_wait_timeout = 120000
admin_username = "admin"
admin_password = "{PASSWORD}"
pg_hba = {{ content = "host all all 127.0.0.1/32 {auth}" }}
sync_server_parameters = {search_path}
tls_mode = "{tls}"
server_tls_mode = "{tls}"
{files}
{pools}"#
    );
    launch.file("doorman.toml", &text).arg("--log-level").arg("warn").arg("doorman.toml")
}
