//! State that C code or another language makes stays with its client. Calls that make none go on sharing.

use lockkeeper::sql::Effects;
use rig::{Cluster, Rig, eventually_eq};

use crate::catalog_changes::settle;
use crate::setting_names::{assert_pins_for_good, judge, snapshot};
use crate::setup;

/// `None` if the server lacks the extension.
fn start_with(extension: &str) -> Option<Rig> {
    let available = format!("select count(*) from pg_available_extensions where name = '{extension}'");
    if Cluster::shared().connect("postgres").value(available) == "0" {
        eprintln!("skipped: {extension} is not installed");
        return None;
    }
    Some(setup().sql(&format!("create extension \"{extension}\" cascade")).start())
}

fn own_server(rig: &Rig) -> String {
    format!("host=127.0.0.1 port={} user=postgres dbname=postgres", rig.db.cluster().port())
}

#[test]
fn lock_taken_by_c_code_pins() {
    let Some(rig) = start_with("tablefunc") else { return };
    let mut client = rig.client();
    client.execute("select * from crosstab($1) as (n int, ok bool)", &["select 1, 1, pg_try_advisory_lock(7)"]).ok();
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn setting_changed_by_c_code_is_carried() {
    let Some(rig) = start_with("pg_trgm") else { return };
    let mut client = rig.client();
    client.run("select set_limit(0.9)");
    rig.assert_private(&mut client, "select show_limit()", "0.9", "0.3");
    rig.assert_shared(&mut client);
}

#[test]
fn only_a_lasting_dblink_connection_pins() {
    let Some(rig) = start_with("dblink") else { return };
    let mut client = rig.client();
    client.run(format!("select * from dblink('{}', 'select 1') as (n int)", own_server(&rig)));
    rig.assert_shared(&mut client);
    let connect = format!("select dblink_connect('remote', '{}')", own_server(&rig));
    assert_pins_for_good(&rig, &connect, "select coalesce(dblink_get_connections(), '{}')", "{remote}", "{}");
}

#[test]
fn weak_isn_input_pins() {
    let Some(rig) = start_with("isn") else { return };
    let check = "select weak_status()";
    rig.db.run("create function weak_status() returns bool language c strict as '$libdir/isn', 'weak_input_status'");
    settle(&rig, &mut rig.client());
    assert_pins_for_good(&rig, "select isn_weak(true)", check, "t", "f");
}

#[test]
fn replication_origin_pins() {
    let rig = setup().sql("select pg_replication_origin_create(current_database())").start();
    let (start, check) = (
        "select pg_replication_origin_session_setup(current_database())",
        "select pg_replication_origin_session_is_setup()",
    );
    assert_pins_for_good(&rig, start, check, "t", "f");
}

#[test]
fn temporary_slot_ends_with_its_client() {
    let rig = setup().start();
    let create = "select pg_create_physical_replication_slot(current_database(), false, true)";
    let check = "select count(*) from pg_replication_slots where active_pid = pg_backend_pid()";
    assert_pins_for_good(&rig, create, check, "1", "0");
    let slots = "select count(*) from pg_replication_slots where slot_name = current_database()";
    eventually_eq("slots", "0", || rig.db.value(slots));
}

#[test]
fn backup_ends_on_the_backend_that_began_it() {
    let rig = setup().on(&Cluster::start()).start();
    let mut client = rig.client();
    let is_renamed = rig.db.value("select to_regproc('pg_backup_start') is not null") == "t";
    let (start, stop) = match is_renamed {
        true => ("select pg_backup_start('test', true)", "select labelfile from pg_backup_stop(false)"),
        false => ("select pg_start_backup('test', true, false)", "select labelfile from pg_stop_backup(false, false)"),
    };
    client.run(start);
    assert!(rig.displaced(|| client.value(stop)).contains("LABEL: test"));
}

#[test]
fn python_globals_pin() {
    let Some(rig) = start_with("plpython3u") else { return };
    rig.db.run(
        "create function keep() returns void language plpython3u as $$ GD['n'] = 1 $$;
         create function kept() returns int language plpython3u as $$ return GD.get('n', 0) $$;
         create function plain() returns int language plpython3u as 'return 1'",
    );
    let mut client = rig.client();
    settle(&rig, &mut client);
    client.run("select plain()");
    rig.assert_shared(&mut client);
    assert_pins_for_good(&rig, "select keep()", "select kept()", "1", "0");
}

/// A backend keeps one connection for each user mapping, so its next client gets none that it could not open.
#[test]
fn foreign_table_pins_nothing_and_lends_no_mapping() {
    let Some(rig) = start_with("postgres_fdw") else { return };
    let (port, database) = (rig.db.cluster().port(), rig.db.value("select current_database()"));
    rig.db.run(&format!(
        "create view who as select current_user::text as name;
         create server own foreign data wrapper postgres_fdw
            options (host '127.0.0.1', port '{port}', dbname '{database}');
         create user mapping for postgres server own options (user 'postgres');
         create foreign table remote (name text) server own options (table_name 'who');
         grant select on remote to pg_monitor"
    ));
    let mut client = rig.client();
    settle(&rig, &mut client);
    assert_eq!(client.value("select name from remote"), "postgres");
    rig.assert_shared(&mut client);
    client.query("begin; table remote; set local role pg_monitor; table remote").fails("42704");
}

#[test]
fn column_named_like_a_command_pins_nothing() {
    let busy = "create table hosts (load int); create function busy() returns int language sql
        as 'select case when load > 0 then load else 0 end from hosts'";
    let rig = setup().sql(busy).start();
    let mut client = rig.client();
    client.run("select busy()");
    rig.assert_shared(&mut client);
}

fn is_free(extension: &str, sql: &str) {
    let Some(rig) = start_with(extension) else { return };
    rig.client().run(sql);
    let snapshot = snapshot(&rig.db);
    assert_eq!(
        (judge(&snapshot, sql).effects - Effects::RUNS_CODE - Effects::READS_TABLE) | snapshot.nameless.always,
        Effects::empty()
    );
}

cases!(is_free {
    postgis_is_free: "postgis", "select st_distancesphere(g, g), st_transform(g, 3857), st_buffer(g::geography, 1), \
        st_clusterkmeans(g, 1) over (), st_asgeojson(g), postgis_version() from st_setsrid(st_point(1, 2), 4326) g";
    pgvector_is_free: "vector", "select l2_distance('[1]'::vector, '[2]'::vector)";
    pgcrypto_is_free: "pgcrypto", "select crypt('a', gen_salt('bf')), gen_random_bytes(8)";
    uuid_ossp_is_free: "uuid-ossp", "select uuid_generate_v1(), uuid_generate_v4()";
    pg_trgm_is_free: "pg_trgm", "select 'a' % 'b', similarity('a', 'b'), show_limit()";
    citext_is_free: "citext", "select strpos('a'::citext, 'A'), regexp_replace('a'::citext, 'A', 'b')";
    hstore_is_free: "hstore", "select akeys(hstore('a', 'b'))";
    ltree_is_free: "ltree", "select nlevel('a.b')";
});

#[test]
fn no_extension_has_every_transaction_probed() {
    let rig = setup().without_proxy().start();
    // PostGIS's topology has a cast that runs dynamic SQL.
    let wanted = "select name from pg_available_extensions where name !~ '-[0-9]$|tiger|topology|sfcgal|_data_'";
    for row in rig.db.run(wanted) {
        // Some need a library that is loaded when the server starts.
        rig.db.direct().query(format!("create extension if not exists \"{}\" cascade", row[0]));
    }
    let snapshot = snapshot(&rig.db);
    assert_eq!((snapshot.nameless.always, snapshot.nameless_route), (Effects::empty(), None));
}
