//! Two proxies behind one address: a cancel may reach either, and a lock passes from one to the other.

use rig::frontend::cancel_request;
use rig::{Client, Cluster, Database, eventually_eq};

use super::entry;
use crate::{ini, launch};

#[test]
fn waiter_is_cancelled_through_the_other_proxy_and_gets_the_lock_when_that_one_dies() {
    needs_proxy!();
    let (db, launches) = (Database::create(Cluster::shared()), [(1, launch()), (2, launch())]);
    let peers =
        launches.each_ref().map(|(id, launch)| format!("{id} = host=127.0.0.1 port={}\n", launch.port())).concat();
    let [first, second] = launches.map(|(id, launch)| {
        launch
            .ini(&ini(&entry(&db, "user=alice"), &format!("auth_type = any\npeer_id = {id}\n[peers]\n{peers}")))
            .start()
    });
    let [mut holder, mut waiter] =
        [&first, &second].map(|proxy| Client::login(proxy.port(), &[("user", "alice"), ("database", "app")]).unwrap());
    let cancel_at = |port, key: &[u8]| assert_eq!(Client::open(port).send(&[cancel_request(key)]).read(), None);
    holder.run("select pg_advisory_lock(7)");
    waiter.start("select pg_advisory_lock(7)");
    eventually_eq("waiters", 1, || db.waiters());

    let mut wrong = waiter.cancel_key.clone();
    wrong[7] ^= 1;
    cancel_at(first.port(), &wrong);
    assert_eq!(db.waiters(), 1);
    cancel_at(first.port(), &waiter.cancel_key);
    waiter.reply().fails("57014");

    waiter.start("select pg_advisory_lock(7)");
    eventually_eq("waiters", 1, || db.waiters());
    drop(first);
    assert_eq!(holder.read(), None);
    waiter.reply().ok();
    // Its peer is gone, and the request must still end.
    cancel_at(second.port(), &holder.cancel_key);
    assert_eq!(waiter.value("select pg_advisory_unlock(7)"), "t");
}
