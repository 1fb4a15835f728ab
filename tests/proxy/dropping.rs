//! Statements that need a database to have no sessions, while the proxy has idle backends in it.

use std::sync::Arc;

use rig::{Client, Cluster, Proxy, Report, eventually};

use crate::{ini, launch};

/// A database `name` behind a `*` entry, and behind an alias that spells its host differently.
struct Stage {
    proxy: Proxy,
    cluster: Arc<Cluster>,
    name: &'static str,
}

impl Stage {
    fn new(name: &'static str, alias_keys: &str) -> Stage {
        let cluster = Cluster::shared();
        cluster.connect("postgres").run(format!("create database {name}"));
        let (port, folder) = (cluster.port(), cluster.socket_folder().display());
        // The proxy must open nothing by itself when it is left out.
        let alias_keys = if rig::is_direct() { "" } else { alias_keys };
        let databases =
            format!("* = host=127.0.0.1 port={port}\nalias = host={folder} port={port} dbname={name} {alias_keys}");
        let proxy = launch()
            .file("users", "\"postgres\" \"\"\n\"alice\" \"\"\n")
            .ini(&ini(&databases, "auth_type = trust\nauth_file = users"))
            .start();
        Stage { proxy, cluster, name }
    }

    fn login(&self, user: &str, database: &str) -> Result<Client, Report> {
        let (port, database) = match database {
            _ if !rig::is_direct() => (self.proxy.port(), database),
            "alias" => (self.cluster.port(), self.name),
            _ => (self.cluster.port(), database),
        };
        Client::login(port, &[("user", user), ("database", database)])
    }

    fn client(&self, database: &str) -> Client {
        self.login("postgres", database).unwrap()
    }

    fn backends(&self) -> Vec<Vec<String>> {
        let sql = format!(
            "select pid from pg_stat_activity where datname = '{}' and backend_type = 'client backend'",
            self.name
        );
        self.cluster.connect("postgres").run(sql).rows()
    }
}

fn succeeds_once_clients_have_left(name: &'static str, sql: &str) {
    let stage = Stage::new(name, "user=postgres min_pool_size=2");
    for (user, database) in [("postgres", name), ("alice", name), ("postgres", "alias")] {
        stage.login(user, database).unwrap().run("create temp table scrubbed ()");
    }
    stage.client("postgres").run(sql);
}

#[test]
fn drop_succeeds() {
    succeeds_once_clients_have_left("dropped", "drop database dropped");
}

#[test]
fn rename_succeeds() {
    succeeds_once_clients_have_left("renamed", "alter database renamed rename to renamed_again");
}

#[test]
fn copy_succeeds() {
    succeeds_once_clients_have_left("copied", "create database copy template copied");
}

#[test]
fn client_that_leaves_while_the_statement_waits_is_not_in_its_way() {
    let stage = Stage::new("lingering", "");
    let (mut admin, mut client) = (stage.client("postgres"), stage.client("lingering"));
    client.run("select 1");
    admin.start("drop database lingering");
    let waiting = "select from pg_stat_activity where query = 'drop database lingering' and state = 'active'";
    eventually("the statement waits", || !stage.cluster.connect("postgres").run(waiting).rows().is_empty());
    client.close();
    admin.reply().ok();
}

#[test]
fn connected_client_is_in_the_way_and_is_left_alone() {
    let stage = Stage::new("occupied", "");
    let mut client = stage.client("occupied");
    let pid = client.pid().to_string();
    stage.login("alice", "postgres").unwrap().query("drop database occupied with (force)").fails("42501");
    stage.client("postgres").query("drop database occupied").fails("55006");
    assert!(stage.backends().contains(&vec![pid]));
    client.run("select 1");
}

#[test]
fn only_client_of_a_template_can_copy_it() {
    let stage = Stage::new("own", "");
    let (mut client, mut other) = (stage.client("own"), stage.client("own"));
    other.run("begin");
    client.run("create table fixtures as select 1 as n");
    other.run("commit");
    other.close();
    client.run("create database own_copy template own");
    assert_eq!(stage.client("own_copy").value("select n from fixtures"), "1");
}

#[test]
fn forced_drop_ends_idle_clients() {
    let stage = Stage::new("forced", "");
    let mut clients = [stage.client("forced"), stage.client("alias")];
    stage.client("postgres").run("drop database forced with (force)");
    for client in &mut clients {
        assert_eq!(client.reply().fatal().code, "57P01");
    }
}

#[test]
fn nothing_is_remembered_of_a_database_that_is_created_again() {
    let stage = Stage::new("again", "user=postgres min_pool_size=1");
    let mut admin = stage.client("postgres");
    for encoding in ["LATIN1", "UTF8", "LATIN2"] {
        admin.run("drop database again");
        for database in ["again", "alias"] {
            assert_eq!(stage.login("postgres", database).unwrap_err().code, "3D000");
        }
        admin.run(format!("create database again template template0 locale 'C' encoding '{encoding}'"));
        for database in ["again", "alias"] {
            assert_eq!(stage.client(database).parameters["server_encoding"], encoding);
        }
    }
}

#[test]
fn routine_of_a_database_that_took_over_the_name_is_watched() {
    let stage = Stage::new("swapped", "");
    let mut admin = stage.client("postgres");
    stage.client("swapped").run("create function work() returns void language sql as ''");
    admin.run("create database successor");
    let definition = "create function work() returns void language sql as 'select pg_advisory_lock(7)'";
    stage.client("successor").run(definition);
    admin.run("drop database swapped");
    admin.run("alter database successor rename to swapped");
    let (mut holder, mut other) = (stage.client("swapped"), stage.client("swapped"));
    holder.run("select work()");
    assert_eq!(other.value("select pg_try_advisory_lock(7)"), "f");
}
