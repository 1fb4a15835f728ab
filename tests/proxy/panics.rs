//! A panic ends one task, or the whole process if that cannot live without it. Nothing makes the real
//! binary panic, so each test runs itself again as a process with the same threads and log.

use std::future::poll_fn;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use lockkeeper::config::Settings;
use lockkeeper::logging::{self, Logging};
use lockkeeper::threads::{self, Threads, Watch, vital};
use rig::PATIENCE;

const IS_CHILD: &str = "PANICS_TEST_CHILD";

/// Runs `scene` in a new process, which ends well if it returns. `None` in that process itself.
fn outcome(scene: impl AsyncFnOnce(&Threads)) -> Option<(Option<i32>, String)> {
    if std::env::var_os(IS_CHILD).is_none() {
        let test = std::thread::current().name().expect("the test's name").to_owned();
        let mut command = rig::isolated(std::env::current_exe().unwrap());
        let output = command.args(["--exact", &test]).env(IS_CHILD, "1").output().unwrap();
        return Some((output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Logging::init(false);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let threads = Threads::start(&Settings { workers: 1, ..Settings::default() }).unwrap();
        threads.within(PATIENCE, scene(&threads)).await;
    });
    logging::flush();
    None
}

async fn fail() {
    panic!("on purpose");
}

fn ends_the_process(name: &str, start: fn(&Threads)) {
    let scene = async |threads: &Threads| {
        start(threads);
        std::future::pending().await
    };
    let Some((status, log)) = outcome(scene) else { return };
    assert_eq!(status, Some(1), "{log}");
    assert!(log.lines().any(|line| line.contains(" ERROR thread ") && line.contains("on purpose")), "{log}");
    assert!(log.contains(&format!("ERROR exiting, because {name}")), "{log}");
}

struct FailingWaker;

impl Wake for FailingWaker {
    fn wake(self: Arc<Self>) {
        panic!("on purpose");
    }
}

/// The loop calls a socket's waker itself, outside any task.
async fn break_the_loop() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let watch = Watch::new(threads::current_worker().unwrap(), &ours).unwrap();
    watch.poll_readable(&Context::from_waker(&Waker::from(Arc::new(FailingWaker))));
    theirs.write_all(b"!").unwrap();
    // Without a waker the task would be dropped, and its socket too.
    let mut kept = None;
    poll_fn(|cx| {
        kept = Some(cx.waker().clone());
        Poll::Pending
    })
    .await
}

cases!(ends_the_process {
    vital_task_on_a_worker_ends_the_process: "the task", |threads| threads.home(1).spawn(vital("the task", fail()));
    vital_task_on_the_control_thread_ends_the_process:
        "the task", |threads| drop(threads.spawn(vital("the task", fail())));
    broken_worker_loop_ends_the_process: "a worker", |threads| threads.home(1).spawn(break_the_loop());
    broken_spreading_ends_the_process:
        "the spreading", |threads| drop(threads.spawn(threads::spread::adjust(1, || panic!("on purpose"))));
});

#[test]
fn ordinary_task_ends_alone_and_a_vital_one_may_return() {
    let scene = async |threads: &Threads| {
        assert!(threads.spawn(fail()).await.is_err());
        let (done, is_done) = tokio::sync::oneshot::channel();
        threads.home(1).spawn(fail());
        threads.home(1).spawn(vital("the task", async {}));
        threads.home(1).spawn(async { done.send(()).unwrap() });
        is_done.await.unwrap();
        tracing::info!("the worker goes on");
    };
    let Some((status, log)) = outcome(scene) else { return };
    assert_eq!((status, log.matches("on purpose").count()), (Some(0), 2), "{log}");
    assert!(log.contains("the worker goes on"), "{log}");
}
