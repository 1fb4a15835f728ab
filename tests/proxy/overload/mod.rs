//! Loads that use up a budget. No cap is passed, ordinary transactions go on, and each error names its cause.

mod caps;
mod pins;
mod waits;

use std::sync::atomic::{AtomicBool, Ordering};

use rig::{Client, Console, Database, Proxy, Rig, eventually_eq};

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Each of `actors` repeats `action` on a thread of its own while `body` runs.
pub fn meanwhile<A: Send>(actors: Vec<A>, action: impl Fn(&mut A) + Sync, body: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        for mut actor in actors {
            let (action, is_over) = (&action, &is_over);
            threads.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    action(&mut actor);
                }
            });
        }
        let _stop = Stop(&is_over);
        body();
    });
}

fn clients(rig: &Rig, count: usize) -> Vec<Client> {
    (0..count).map(|_| rig.client()).collect()
}

/// The server is asked again and again while `body` runs.
pub fn assert_backends_at_most(db: &Database, limit: usize, body: impl FnOnce()) {
    let count = |watcher: &mut Client| {
        let sql = "select count(*) from pg_stat_activity
            where datname = current_database() and backend_type = 'client backend' and application_name <> 'rig observer'";
        let count: usize = watcher.value(sql).parse().unwrap();
        assert!(count <= limit, "{count} backends at one time, where {limit} are allowed");
    };
    meanwhile(vec![db.direct()], count, body);
}

pub fn waiting(console: &mut Console) -> usize {
    console.show("POOLS").iter().map(|pool| pool["cl_waiting"].parse::<usize>().unwrap()).sum()
}

#[track_caller]
pub fn wait_for_waiting(console: &mut Console, count: usize) {
    eventually_eq("waiting clients", count, || waiting(console));
}

/// Each of `names` leads to `db`.
fn with_aliases(db: &Database, names: &[impl AsRef<str>], settings: &str) -> Proxy {
    let entry = |name: &str| format!("{name} = host=127.0.0.1 port={} dbname={}\n", db.cluster().port(), db.name());
    let databases: String = names.iter().map(|name| entry(name.as_ref())).collect();
    let ini =
        crate::ini(&databases, &format!("auth_type = trust\nauth_file = users\nmax_client_conn = 1000\n{settings}"));
    crate::launch().file("users", "\"postgres\" \"\"\n\"alice\" \"\"\n\"bob\" \"\"\n").ini(&ini).start()
}

#[track_caller]
fn login(proxy: &Proxy, user: &str, database: &str) -> Client {
    Client::login(proxy.port(), &[("user", user), ("database", database)]).unwrap()
}
