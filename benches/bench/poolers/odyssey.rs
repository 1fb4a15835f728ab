//! Odyssey's configuration.

use rig::Launch;

use super::{BACKLOG, Needs, POOL_SIZE};
use crate::stage::{DATABASE, Stage, USER};

pub fn configure(launch: Launch, stage: &Stage, needs: Needs) -> Launch {
    let (server, workers, tls) = (stage.port(), needs.workers, needs.tls_mode());
    let files = if needs.tls { "tls_cert_file \"{folder}/tls.crt\"\n  tls_key_file \"{folder}/tls.key\"" } else { "" };
    // Its `require` verifies the server's certificate.
    let authority = if needs.tls { "tls_ca_file \"{folder}/tls.crt\"" } else { "" };
    let authentication =
        if needs.scram { format!("\"scram-sha-256\"\n    password \"{}\"", stage.verifier) } else { "\"none\"".into() };
    let route = |name| {
        format!(
            r#"database "{name}" {{
  user "{USER}" {{
    authentication {authentication}
    storage "server"
    storage_db "{DATABASE}"
    pool "transaction"
    pool_size {POOL_SIZE}
    pool_discard no
    pool_reserve_prepared_statement yes
  }}
}}
"#
        )
    };
    let routes: String = needs.databases().map(route).collect();
    let text = format!(
        r#"workers {workers}
locks_dir "{{folder}}"
log_format "%m\n"
log_to_stdout yes
log_session no
listen {{
  host "127.0.0.1"
  port {{port}}
  backlog {BACKLOG}
  tls "{tls}"
  {files}
}}
storage "server" {{
  type "remote"
  host "127.0.0.1"
  port {server}
  tls "{tls}"
  {authority}
}}
{routes}"#
    );
    launch.file("odyssey.conf", &text).arg("odyssey.conf")
}
