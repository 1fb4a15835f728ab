//! tokio-postgres, on its own and calling PL/pgSQL that hides the lock from the statement's text.

use tokio::task::JoinSet;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use crate::stage::Stage;

const CRON_GUARD: &str = "create table runs (job bigint);
    create function run_alone(job bigint, seconds float8) returns boolean language plpgsql as $$
    begin
        if not pg_try_advisory_lock(job) then return false; end if;
        begin
            insert into runs values (job);
            perform pg_sleep(seconds);
        exception when others then
            perform pg_advisory_unlock(job);
            raise;
        end;
        return pg_advisory_unlock(job);
    end $$";

/// No unique index: only the lock stands between a retry and a second charge.
const IDEMPOTENCY: &str = "create table charges (id serial, request int);
    create function charge_once(wanted int) returns int language plpgsql as $$
    declare
        charge int;
    begin
        perform pg_advisory_xact_lock(wanted);
        select id into charge from charges where request = wanted;
        if not found then
            perform pg_sleep(0.01);
            insert into charges (request) values (wanted) returning id into charge;
        end if;
        return charge;
    end $$";

async fn connect(stage: &Stage) -> Client {
    let (client, connection) = tokio_postgres::connect(&stage.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn pid_of(client: &Client) -> u32 {
    client.query_one("select pg_backend_pid()::oid", &[]).await.unwrap().get(0)
}

async fn run_alone(client: &Client, seconds: f64) -> Result<bool, tokio_postgres::Error> {
    Ok(client.query_one("select run_alone($1, $2)", &[&42_i64, &seconds]).await?.get(0))
}

#[tokio::test]
async fn tokio_postgres_holds_while_pipelining() {
    let stage = Stage::new("");
    let (holder, worker) = (connect(&stage).await, connect(&stage).await);
    let attempt = worker.prepare("select pg_try_advisory_lock($1)").await.unwrap();
    let double = worker.prepare("select $1::int * 2").await.unwrap();
    holder.execute("select pg_advisory_lock($1)", &[&42_i64]).await.unwrap();
    let pid = pid_of(&holder).await;
    for n in 0..50 {
        let (taken, doubled) = tokio::join!(async { worker.query_one(&attempt, &[&42_i64]).await }, async {
            worker.query_one(&double, &[&n]).await
        });
        assert_eq!((taken.unwrap().get(0), doubled.unwrap().get(0)), (false, n * 2));
    }
    stage.assert_held("42", pid);
    assert!(holder.query_one("select pg_advisory_unlock($1)", &[&42_i64]).await.unwrap().get::<_, bool>(0));
    stage.assert_released(pid);
}

#[tokio::test]
async fn cron_guard_skips_a_second_run() {
    let stage = Stage::new(CRON_GUARD);
    let (first, second) = (connect(&stage).await, connect(&stage).await);
    let mut gate = stage.rig.db.direct();
    gate.run("begin; lock table runs");
    let overlap = async {
        // The first call needs this thread to make progress, so the wait must yield.
        while stage.rig.db.held().is_empty() {
            tokio::task::yield_now().await;
        }
        let pid = stage.rig.db.locks()[0].pid;
        assert!(!run_alone(&second, 0.0).await.unwrap());
        stage.assert_held("42", pid);
        gate.run("commit");
        pid
    };
    let both = async { tokio::join!(run_alone(&first, 0.0), overlap) };
    let (ran, pid) = tokio::time::timeout(3 * rig::PATIENCE, both).await.unwrap();
    assert!(ran.unwrap());
    stage.assert_released(pid);
    assert!(run_alone(&second, 0.0).await.unwrap());
    assert_eq!(stage.rig.db.value("select count(*) from runs"), "2");
}

/// `WHEN OTHERS` does not catch a cancel, so the lock outlives the call.
#[tokio::test]
async fn cancelled_cron_guard_leaves_its_lock_with_its_own_client() {
    let stage = Stage::new(CRON_GUARD);
    let (first, second) = (connect(&stage).await, connect(&stage).await);
    let cancel = async {
        while stage.rig.db.backends_where("wait_event = 'PgSleep' and query like '%run_alone%'").is_empty() {
            tokio::task::yield_now().await;
        }
        first.cancel_token().cancel_query(NoTls).await.unwrap();
    };
    let both = async { tokio::join!(run_alone(&first, 600.0), cancel) };
    let (ran, ()) = tokio::time::timeout(rig::PATIENCE, both).await.unwrap();
    assert_eq!(ran.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
    stage.assert_held("42", pid_of(&first).await);
    assert!(!run_alone(&second, 0.0).await.unwrap());
}

#[tokio::test]
async fn idempotency_function_charges_each_request_once() {
    let stage = Stage::new(IDEMPOTENCY);
    let mut clients = Vec::new();
    for _ in 0..6 {
        clients.push(connect(&stage).await);
    }
    let retries = clients.into_iter().map(|client| async move {
        let mut charges: Vec<i32> = Vec::new();
        for request in 0..20 {
            charges.push(client.query_one("select charge_once($1)", &[&request]).await.unwrap().get(0));
        }
        (charges, client)
    });
    let answers = retries.collect::<JoinSet<_>>().join_all().await;
    assert!(answers.iter().all(|(charges, _)| *charges == answers[0].0));
    assert_eq!(stage.rig.db.value("select count(*) from charges"), "20");
    stage.assert_released(pid_of(&answers[0].1).await);
}
