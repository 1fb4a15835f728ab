//! A reader of the log that stops reading costs lines, and nothing else.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use rig::{Client, Cluster, Database, Launch, Proxy, Signal, eventually, eventually_eq};

use crate::{BINARY, ini};

/// With their length, more than a pipe and a queue hold.
const FLOOD_LINES: usize = 1000;
const FLOOD_LINE_LEN: usize = 3000;
const GAP: &str = " log lines were dropped";

/// The reading end of a FIFO, which reads only when told to.
struct Reader {
    file: File,
    text: Vec<u8>,
}

impl Reader {
    fn open(path: &Path) -> Reader {
        let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
        Reader { file, text: Vec::new() }
    }

    fn of_full(path: &Path) -> Reader {
        let mut reader = Reader::open(path);
        while reader.file.write(&[b'\n'; 4096]).is_ok() {}
        reader
    }

    /// The whole lines that have come so far.
    fn read(&mut self) -> String {
        // It ends with WouldBlock, and keeps what it has read.
        let _ = self.file.read_to_end(&mut self.text);
        let len = self.text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        String::from_utf8_lossy(&self.text[..len]).into_owned()
    }

    #[track_caller]
    fn read_until(&mut self, wanted: &str) -> String {
        eventually(wanted, || self.read().contains(wanted));
        self.read()
    }
}

/// The proxy as a shell starts it, with `tail` after its arguments.
fn in_shell(tail: &str) -> Launch {
    Launch::new("/bin/sh").arg("-c").arg(&format!("exec \"$0\" \"$@\" {tail}")).arg(BINARY)
}

fn make_fifo(launch: &Launch, name: &str) -> PathBuf {
    let path = launch.folder().path().join(name);
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    path
}

/// Also gives the path of `fifo`, in the proxy's folder.
fn launch(databases: &str, settings: &str, tail: &str) -> (Launch, PathBuf) {
    let launch = in_shell(tail);
    let fifo = make_fifo(&launch, "fifo");
    let settings = format!("auth_type = trust\nauth_file = users\n{settings}");
    (launch.file("users", "\"postgres\" \"\"\n").ini(&ini(databases, &settings)), fifo)
}

/// Each refused `SET` is logged with its value.
fn flood(proxy: &Proxy) {
    let (mut console, set) = (proxy.console(), format!("set pool_mode = 'flood{}'", "x".repeat(FLOOD_LINE_LEN)));
    for _ in 0..FLOOD_LINES {
        assert!(console.0.query(&set).error().is_some());
    }
}

fn stuck_output_holds_up_nothing(settings: &str, tail: &str, other_output: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let (launch, fifo) =
        launch(&format!("{} = host=127.0.0.1 port={}", db.name(), db.cluster().port()), settings, tail);
    let _reader = Reader::of_full(&fifo);
    let mut proxy = launch.start();
    flood(&proxy);
    proxy.console().0.run("reload");

    let mut holder = Client::login(proxy.port(), &[("user", "postgres"), ("database", db.name())]).unwrap();
    db.terminate(holder.value("select pg_backend_pid(), pg_advisory_lock(7)").parse().unwrap());
    holder.reply().fatal();
    proxy.signal(Signal::QUIT);
    assert!(proxy.wait().status.success());
    let other = proxy.folder().read(other_output);
    assert!(other.matches("floodx").count() >= FLOOD_LINES);
    assert!(other.contains("shutting down") && !other.contains(GAP));
}

cases!(stuck_output_holds_up_nothing {
    unread_stderr_holds_up_nothing: "logfile = file", ">fifo 2>&1", "file";
    unread_logfile_holds_up_nothing: "logfile = fifo", "", "log";
});

#[test]
fn one_stuck_pipe_does_not_stop_another() {
    needs_proxy!();
    let (launch, fifo) = launch("", "logfile = second", "2>fifo");
    let second = make_fifo(&launch, "second");
    let (_stuck, mut reader) = (Reader::of_full(&fifo), Reader::open(&second));
    let proxy = launch.start();
    proxy.console().0.run("reload");
    reader.read_until("the configuration was reloaded");
}

/// How many lines of the log this one stands for.
fn weight(line: &str) -> usize {
    line.split_once(GAP).map_or(1, |(before, _)| before.rsplit([' ', '"']).next().unwrap().parse().expect(line))
}

fn gap_is_counted_once_the_log_flows_again(settings: &str, tail: &str, other_output: &str) {
    needs_proxy!();
    let (launch, fifo) = launch("", &format!("log_disconnections = 0\n{settings}"), tail);
    let mut reader = Reader::open(&fifo);
    let proxy = launch.start();
    flood(&proxy);
    eventually_eq("lines that are neither read nor counted", 0, || {
        proxy.folder().read(other_output).lines().count().abs_diff(reader.read().lines().map(weight).sum())
    });
    let text = reader.read();
    let gap = text.lines().find(|line| line.contains(GAP)).expect("a gap");
    assert_eq!(gap.starts_with('{'), settings.contains("json"), "{gap}");

    proxy.console().0.run("reload");
    assert_eq!(reader.read_until("the configuration was reloaded").matches(GAP).count(), text.matches(GAP).count());
}

cases!(gap_is_counted_once_the_log_flows_again {
    gap_in_stderr_is_counted: "logfile = file", "2>fifo", "file";
    gap_in_a_json_logfile_is_counted: "logfile = /dev/stdout\nlog_format = json", ">fifo", "log";
});

#[test]
fn fifo_keeps_the_lines_for_a_reader_that_comes_late() {
    needs_proxy!();
    let (launch, fifo) = launch("", "logfile = fifo", "");
    let proxy = launch.start();
    proxy.console().0.run("reload");
    assert!(Reader::open(&fifo).read_until("the configuration was reloaded").contains("listening on"));
}

#[test]
fn unread_stdout_does_not_hold_up_the_start() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let launch = in_shell("--auth trust >fifo");
    let mut reader = Reader::of_full(&make_fifo(&launch, "fifo"));
    let proxy = launch.url(&db.url("alice")).start();
    Client::login(proxy.port(), &[("user", "alice"), ("database", db.name())]).unwrap().run("select 1");
    reader.read_until("Give your application this URL");
}

#[test]
fn last_lines_reach_a_pipe_before_the_exit() {
    needs_proxy!();
    let (launch, fifo) = launch("", "pidfile = missing/pid", "2>fifo");
    let mut reader = Reader::open(&fifo);
    assert!(!launch.finish().status.success());
    reader.read_until("lockkeeper: cannot create pidfile");
}

#[test]
fn daemon_logs_to_pipes_before_and_after_it_detaches() {
    needs_proxy!();
    let (launch, fifo) = launch("", "logfile = second\npidfile = pid", "--daemon 2>fifo");
    let second = make_fifo(&launch, "second");
    let (mut stderr, mut logfile) = (Reader::open(&fifo), Reader::open(&second));
    let mut parent = launch.spawn();
    assert!(parent.wait().status.success());
    parent.console().0.query("shutdown");
    stderr.read_until("listening on");
    logfile.read_until("shutting down");
    eventually("the daemon exits", || !parent.folder().path().join("pid").exists());
}
