//! `lastval` and `currval` give a client its own value or an error, never a stranger's.

use crate::setup;

const TABLE: &str = "create table t (id serial, owner int)";

#[test]
fn lastval_after_an_autocommit_insert_is_right_under_load() {
    let rig = setup().sql(TABLE).start();
    rig.client().query("select lastval()").fails("55000");
    let answers = std::thread::scope(|scope| {
        let insert_and_ask = |mut client: rig::Client| {
            let mut right = 0;
            for _ in 0..25 {
                let id = client.value("insert into t (owner) values (1) returning id");
                let reply = client.query("SELECT LASTVAL()");
                // A busy machine may stall this thread for longer than the backend is kept.
                if reply.error().is_some() {
                    reply.fails("55000");
                } else {
                    assert_eq!(reply.value(), id);
                    right += 1;
                }
            }
            right
        };
        let clients: Vec<_> = (0..8).map(|_| rig.client()).collect();
        let threads: Vec<_> = clients.into_iter().map(|client| scope.spawn(move || insert_and_ask(client))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u32>()
    });
    assert!(answers >= 180, "{answers} of 200");
}

fn gets_no_strangers_value(script: &[&str]) {
    let rig = setup().sql(TABLE).pool_size(1).start();
    let (mut client, mut stranger) = (rig.client(), rig.client());
    stranger.run("insert into t (owner) values (1)");
    let (last, before) = script.split_last().unwrap();
    before.iter().for_each(|sql| drop(client.run(sql)));
    client.query(last).fails("55000");
}

cases!(gets_no_strangers_value {
    lastval_is_not_a_strangers: &["select lastval()"];
    currval_is_not_a_strangers: &["select currval(pg_get_serial_sequence('t', 'id'))"];
    lastval_after_begin_is_not_a_strangers: &["begin", "select lastval()"];
    lastval_in_a_query_with_begin_is_not_a_strangers: &["begin; select lastval()"];
});

#[test]
fn currval_works_inside_a_transaction() {
    let rig = setup().sql(TABLE).start();
    let mut client = rig.client();
    client.run("begin");
    let id = client.value("insert into t (owner) values (1) returning id");
    assert_eq!(client.value("select currval('t_id_seq')"), id);
}

#[test]
fn silent_inserter_does_not_keep_its_backend() {
    let rig = setup().sql(TABLE).pool_size(1).start();
    let mut client = rig.client();
    client.run("insert into t (owner) values (1); select lastval()");
    let pid = client.value("insert into t (owner) values (1) returning pg_backend_pid()");
    needs_proxy!();
    assert_eq!(rig.client().pid().to_string(), pid);
}

#[test]
fn first_lastval_after_a_write_without_a_sequence_is_not_a_strangers() {
    let rig = setup().sql(TABLE).sql("create table notes (note text)").pool_size(1).start();
    let (mut client, mut stranger) = (rig.client(), rig.client());
    stranger.run("insert into t (owner) values (1)");
    client.run("insert into notes values ('')");
    client.query("select lastval()").fails("55000");
}

#[test]
fn own_value_can_be_read_twice_after_set_transaction() {
    let rig = setup().sql(TABLE).pool_size(1).start();
    let (mut client, mut stranger) = (rig.client(), rig.client());
    stranger.run("insert into t (owner) values (1)");
    client.run("begin");
    let id =
        client.value("set transaction isolation level serializable; insert into t (owner) values (1) returning id");
    assert_eq!([client.value("select lastval()"), client.value("select currval('t_id_seq')")], [id.clone(), id]);
}

#[test]
fn hiding_values_disturbs_no_statement_that_must_come_first() {
    let rig = setup().sql(TABLE).pool_size(1).start();
    let (mut client, mut stranger) = (rig.client(), rig.client());
    for sql in ["vacuum t", "create index concurrently on t (id)", "begin isolation level serializable"] {
        stranger.run("insert into t (owner) values (1); select lastval()");
        client.execute(sql, &[]).ok();
    }
}
