//! After a promotion no kind of lock call is sent until another instance has had time to tell its holders.

use rig::frontend::{query, sync, unnamed};
use rig::{Forwarder, eventually};

use super::dialect::Dialect;
use super::pair::Pair;
use super::{holder, port};
use crate::console::event;

#[test]
fn every_kind_of_lock_call_waits_for_the_slower_instance() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    pair.run("create function take() returns void language sql as 'select pg_advisory_lock_shared(7)'");
    let link = Forwarder::to(port(standby));
    let [quick, slow] =
        [pair.ports(), [link.port(), port(primary)]].map(|ports| Dialect::Toml.start(primary, &ports, &[]));
    let lock = "select pg_advisory_lock_shared(7)";
    let requests = [
        query(lock),
        [unnamed(lock, &[]), sync()].concat(),
        query("select take()"),
        query("begin; select pg_advisory_xact_lock_shared(7)"),
        query("do $$ begin execute reverse(')7(derahs_kcol_yrosivda_gp tceles'); end $$"),
        query(format!("{lock} /* {} */", "x".repeat(2 << 20))),
    ];
    let mut rivals: Vec<_> = (0..=requests.len()).map(|_| quick.client()).collect();
    let holder = holder(&slow);

    link.go_silent();
    standby.cluster().promote();
    event(&quick, "server_change");
    std::thread::scope(|scope| {
        let (late, early) = rivals.split_last_mut().unwrap();
        for (rival, request) in early.iter_mut().zip(requests) {
            // A long one is not read while it waits.
            scope.spawn(move || rival.send(&[request]).reply().ok());
        }
        // Other statements do not wait, and their answers leave time for a lock call to slip through.
        late.run("begin; select 1");
        late.start(lock);
        quick.client().run("select 1");
        link.mend();
        eventually("a lock is granted", || !standby.locks().is_empty());
        super::already_ended(holder, "the holder");
        late.reply().ok();
    });
    assert_eq!(standby.held(), vec!["7"; rivals.len()]);
}
