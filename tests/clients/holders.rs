//! Each driver holds lock 42 on one connection while it works on others.

use crate::stage::Stage;

const WORK: &str = "create table work (n int, pid int default pg_backend_pid())";

/// The program takes the lock, inserts the numbers 1 to 100 on other connections, and releases it.
fn holds_while_working(program: &str) {
    let stage = Stage::new(WORK);
    let mut program = stage.run(program, &[]);
    let pid = program.holds();
    stage.assert_held("42", pid);
    program.go_on().reaches("worked");
    stage.assert_held("42", pid);
    let work = format!("select count(*), sum(n), count(*) filter (where pid = {pid}) from work");
    assert_eq!(stage.rig.db.run(&work), [["100", "5050", "0"]]);
    if !rig::is_direct() {
        assert_ne!(stage.rig.db.value("select count(distinct pid) from work"), "1", "the work never moved");
    }
    program.go_on().reaches("released");
    stage.assert_released(pid);
    program.finish();
}

#[test]
fn node_postgres_holds_while_working() {
    holds_while_working("node/holder.js");
}

#[test]
fn jdbc_with_hikari_holds_while_working() {
    holds_while_working("java/Holder.java");
}

#[test]
fn psycopg_holds_while_working() {
    holds_while_working("python/psycopg_holder.py");
}

#[test]
fn asyncpg_holds_until_its_pool_resets_the_connection() {
    holds_while_working("python/asyncpg_holder.py");
}

#[test]
fn idle_node_postgres_holder_hears_that_its_backend_was_terminated() {
    let stage = Stage::new(WORK);
    let program = stage.run("node/loss.js", &[]);
    let pid = program.holds();
    stage.assert_held("42", pid);
    stage.rig.db.terminate(pid);
    assert_eq!(program.reaches("error"), "57P01");
    assert_eq!(stage.rig.db.locks(), []);
    program.finish();
}

#[test]
fn typeorm_query_runner_times_out_then_waits_then_holds() {
    let stage = Stage::new(WORK);
    let mut rival = stage.rig.db.direct();
    rival.run("select pg_advisory_lock(42)");
    let mut program = stage.run("node/query-runner.js", &[]);
    program.reaches("timeout set");
    stage.traffic.shuffle();
    assert_eq!(program.go_on().reaches("failed"), "55P03");
    stage.assert_held("42", rival.pid());

    program.go_on();
    stage.rig.wait_for_waiters(1);
    stage.traffic.shuffle();
    rival.run("select pg_advisory_unlock(42)");
    let pid = program.holds();
    stage.assert_held("42", pid);
    program.go_on().reaches("released");
    stage.assert_released(pid);
    program.finish();
}
