//! Black-box tests: the real binary between raw clients and a real PostgreSQL.
//!
//! `RIG_DIRECT=1` leaves the proxy out. Every test must pass that way too, which shows that it
//! expects what PostgreSQL does; tests of what only a proxy does start with `needs_proxy!()`.

macro_rules! needs_proxy {
    () => {
        if rig::is_direct() {
            return;
        }
    };
}

/// One test per row, each calling `$check` with the row's arguments.
macro_rules! cases {
    ($check:ident { $($name:ident: $($argument:expr),+;)+ }) => {
        $(#[test]
        fn $name() {
            $check($($argument),+);
        })+
    };
}

mod access;
mod bad_input;
mod budgets;
mod catalog_changes;
mod catalog_routes;
mod console;
mod defaults;
mod differential;
mod dropping;
mod failover;
mod faults;
mod foreign;
mod fuzz;
mod http;
mod late_doubts;
mod leaving;
mod limits;
mod listening;
mod lock_cost;
mod lock_counting;
mod lock_spellings;
mod log_outputs;
mod loss;
mod machine;
mod outside_ddl;
mod overload;
mod panics;
mod parking;
mod parsing;
mod pids;
mod pinned_state;
mod probe;
mod protocol;
mod search_path;
mod sequences;
mod server_log;
mod server_trouble;
mod setting_names;
mod settings;
mod signals;
mod simulation;
mod starting;
mod startup_settings;
mod statements;
mod sweep;
mod tools;
mod unset_names;
mod upgrade;

const BINARY: &str = env!("CARGO_BIN_EXE_lockkeeper");

fn setup() -> rig::Setup {
    // Otherwise these light loads would never leave the first worker.
    rig::Setup::new(BINARY).set("worker_busy_percent", 0)
}

fn launch() -> rig::Launch {
    rig::Launch::new(BINARY)
}

/// A pgbouncer.ini for what `setup()` cannot arrange. `settings` may replace the defaults, and add sections.
fn ini(databases: &str, settings: &str) -> String {
    format!(
        "[databases]\n{databases}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {{port}}\nunix_socket_dir =\n\
         pool_mode = transaction\ndefault_pool_size = 2\nworkers = 2\nworker_busy_percent = 0\nadmin_users = postgres\n{settings}\n"
    )
}
