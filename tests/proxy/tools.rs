//! PostgreSQL's own programs work through URL mode, with passwords on both sides.

use std::io::Write;
use std::process::Stdio;

use rig::{Cluster, Database, MD5_USER, PASSWORD, Proxy, SCRAM_USER, eventually, output_of, program, psql};

use crate::launch;

struct Served {
    url: String,
    _proxy: Option<Proxy>,
    db: Database,
}

fn serve(user: &str) -> Served {
    let db = Database::create(Cluster::shared());
    let login = format!("{user}:{PASSWORD}");
    let proxy =
        (!rig::is_direct()).then(|| launch().url(&db.url(&login)).env("LOCKKEEPER_DEFAULT_POOL_SIZE", 2).start());
    Served { url: db.url_at(&login, proxy.as_ref().map_or(db.cluster().port(), Proxy::port)), _proxy: proxy, db }
}

fn ask(url: &str, sql: &str) -> Result<String, String> {
    output_of(psql(url).args(["-c", sql]))
}

fn password_is_checked(user: &str) {
    let Served { url, .. } = &serve(user);
    assert_eq!(ask(url, "select current_user").unwrap(), user);
    assert!(ask(&url.replace(PASSWORD, "wrong"), "select 1").unwrap_err().contains("authentication failed"));
    assert!(ask(&url.replace(&format!(":{PASSWORD}"), ""), "select 1").unwrap_err().contains("no password supplied"));
}

cases!(password_is_checked {
    psql_logs_in_to_a_scram_server: SCRAM_USER;
    psql_logs_in_to_an_md5_server: MD5_USER;
});

#[test]
fn md5_works_on_both_sides() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let hash = db.value(&format!("select rolpassword from pg_authid where rolname = '{MD5_USER}'"));
    let ini = format!(
        "[databases]\n{} = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {{port}}\n\
         unix_socket_dir =\nauth_type = md5\nauth_file = {{folder}}/users\n",
        db.name(),
        db.cluster().port()
    );
    let proxy = launch().file("users", &format!("\"{MD5_USER}\" \"{hash}\"\n")).ini(&ini).start();
    let url = |password| db.url_at(&format!("{MD5_USER}:{password}"), proxy.port());
    assert_eq!(ask(&url(PASSWORD), "select current_user").unwrap(), MD5_USER);
    assert!(ask(&url("wrong"), "select 1").unwrap_err().contains("authentication failed"));
}

#[test]
fn urls_user_is_the_only_one_and_may_use_the_console() {
    needs_proxy!();
    let Served { url, db, .. } = &serve(SCRAM_USER);
    assert!(ask(&url.replace(SCRAM_USER, "postgres"), "select 1").unwrap_err().contains("authentication failed"));
    ask(url, "select 1").unwrap();
    for console in ["lockkeeper", "pgbouncer"] {
        assert!(ask(&url.replace(db.name(), console), "SHOW POOLS").unwrap().contains(db.name()));
    }
}

#[test]
fn urls_user_may_end_holders_and_change_nothing() {
    needs_proxy!();
    let Served { url, db, .. } = &serve(SCRAM_USER);
    let console = url.replace(db.name(), "lockkeeper");
    for command in ["SET auth_type = any", "SET logfile = 'other'", "RELOAD", "PAUSE", "KILL", "SHUTDOWN"] {
        let refusal = ask(&console, command).unwrap_err();
        assert!(refusal.contains("admin access needed") && refusal.contains("LOCKKEEPER_ADMIN_USERS"), "{refusal}");
    }
    let kill_lock = || format!("KILL_LOCK {} 7", db.name());
    let kill_client = || {
        let pins = ask(&console, "SHOW PINS").unwrap();
        format!("KILL_CLIENT {}", pins.split('|').nth(2).expect("a client_id"))
    };
    for command in [&kill_lock as &dyn Fn() -> String, &kill_client] {
        let mut holder = psql(url).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        writeln!(holder.stdin.as_ref().unwrap(), "select pg_advisory_lock(7);").unwrap();
        eventually("the holder is pinned", || db.held() == ["7"] && !ask(&console, "SHOW PINS").unwrap().is_empty());
        ask(&console, &command()).unwrap();
        eventually("the lock is free", || db.held().is_empty());
        holder.wait().unwrap();
    }
}

#[test]
fn urls_user_is_an_admin_once_it_is_named() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let login = format!("{SCRAM_USER}:{PASSWORD}");
    let proxy = launch().url(&db.url(&login)).env("LOCKKEEPER_ADMIN_USERS", SCRAM_USER).start();
    let console = db.url_at(&login, proxy.port()).replace(db.name(), "lockkeeper");
    ask(&console, "SET default_pool_size = 3").unwrap();
    assert!(ask(&console, "SHOW CONFIG").unwrap().contains("default_pool_size|3|"));
}

#[test]
fn pgbench_runs_in_every_query_mode() {
    let Served { url, db, .. } = &serve(SCRAM_USER);
    output_of(program("pgbench").args(["--initialize", "--quiet", url])).unwrap();
    for mode in ["simple", "extended", "prepared"] {
        // One thread per client: pgbench prepares synchronously, and would stall the clients that hold the pool.
        let report = output_of(program("pgbench").args(["-n", "-c6", "-j6", "-t20", "-M", mode, url])).unwrap();
        assert!(report.contains("processed: 120/120"), "{report}");
    }
    let balanced = "select count(*), sum(delta) = (select sum(bbalance) from pgbench_branches) from pgbench_history";
    assert_eq!(db.run(balanced), [["360", "t"]]);
}

#[test]
fn pg_dump_pipes_into_psql() {
    let (source, target) = (&serve(SCRAM_USER), &serve(SCRAM_USER));
    let schema = "create table t (id serial primary key, note text);
        insert into t (note) select md5(n::text) || E'\\t\\\\é' from generate_series(1, 5000) n;
        create function digest() returns text return (select md5(string_agg(note, '' order by id)) from t);
        select lo_from_bytea(4242, 'large')";
    ask(&source.url, schema).unwrap();
    let mut dump = program("pg_dump").args(["--no-acl", &source.url]).stdout(Stdio::piped()).spawn().unwrap();
    output_of(psql(&target.url).stdin(dump.stdout.take().unwrap())).unwrap();
    assert!(dump.wait().unwrap().success());

    // Unqualified names: the empty search_path that both programs set must be gone.
    let contents = "select digest(), lo_get(4242), nextval('t_id_seq')";
    assert_eq!(ask(&target.url, contents).unwrap(), ask(&source.url, contents).unwrap());
}
