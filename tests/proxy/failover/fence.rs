//! After a promotion no kind of lock call is sent until another instance has had time to tell its holders.

use rig::frontend::{query, sync, unnamed};
use rig::{Forwarder, eventually};

use super::dialect::Dialect;
use super::pair::Pair;
use super::{already_ended, holder, port};
use crate::console::event;
use crate::overload::{wait_for_waiting, waiting};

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
    let (mut rivals, mut worker) = (requests.each_ref().map(|_| quick.client()), quick.client());
    let (holder, mut console) = (holder(&slow), quick.console());

    link.go_silent();
    standby.cluster().promote();
    event(&quick, "server_change");
    std::thread::scope(|scope| {
        for (rival, request) in rivals.iter_mut().zip(&requests) {
            // A long one is not read while it waits.
            scope.spawn(|| rival.send(std::slice::from_ref(request)).reply().ok());
        }
        // Other statements do not wait.
        worker.run("begin; select 1");
        worker.start(lock);
        wait_for_waiting(&mut console, requests.len());
        quick.client().run("select 1");
        assert_eq!(waiting(&mut console), requests.len());
        assert_eq!(standby.locks(), []);

        link.mend();
        eventually("a lock is granted", || !standby.locks().is_empty());
        already_ended(holder, "the holder");
        worker.reply().ok();
    });
    assert_eq!(standby.held(), ["7"; 7]);
}
