//! A RELOAD that names other hosts.

use rig::{Cluster, Database, Forwarder, eventually_eq};

use super::dialect::{Dialect, reload};
use super::pair::Pair;
use super::{LOCK, TRY_LOCK, already_ended, assert_served_by, holder, listener, port, server_of};

fn moves_the_locks(new: impl FnOnce(&Database) -> Database) {
    needs_proxy!();
    let old = &Database::create(Cluster::shared());
    let new = &new(old);
    old.run("create table audit ()");
    let rig = Dialect::Toml.start(old, &[port(old)], &[]);
    let (holder, listener, mut writer) = (holder(&rig), listener(&rig), rig.stranger());
    let [mut brief_holder, mut waiter, mut rival] = [(); 3].map(|()| rig.client());
    brief_holder.run("begin; select pg_advisory_xact_lock(9)");
    waiter.start(LOCK);
    rig.wait_for_waiters(1);
    let mut latecomer = rig.stranger();

    reload(&rig, &[port(new)], &[("dbname", new.name())]);
    assert_eq!(rival.value(TRY_LOCK), "t");
    let doomed = [(holder, "holder"), (brief_holder, "brief holder"), (listener, "listener"), (waiter, "waiter")];
    for (client, who) in doomed {
        assert_eq!(already_ended(client, who).code, "57P01", "{who}");
    }
    assert_eq!(new.held(), ["7"]);
    eventually_eq("the old locks", [], || old.locks());

    latecomer.query(TRY_LOCK).fails("55000");
    writer.run("insert into audit default values; commit");
    assert_eq!(old.value("select count(*) from audit"), "1");
    assert_eq!(server_of(&mut writer), port(new));
    assert_eq!(writer.value("select current_database()"), new.name());
}

cases!(moves_the_locks {
    another_server_ends_holders_first_and_lets_transactions_finish: |_| Pair::shared().primary;
    another_dbname_does_the_same: |old| Database::create(old.cluster().clone());
});

#[test]
fn other_hosts_around_the_same_primary_end_nobody() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::shared();
    let rig = Dialect::Toml.start(primary, &[port(primary)], &[]);
    let (mut holder, mut listener) = (holder(&rig), listener(&rig));
    let alias = Forwarder::to(port(primary));
    let reads = [("target_session_attrs", "standby")];
    for (ports, keys, server) in [
        (&pair.ports()[..], &[][..], primary),
        (&pair.ports(), &reads, standby),
        (&[alias.port()], &[], primary),
        (&[port(primary)], &[], primary),
    ] {
        reload(&rig, ports, keys);
        assert_served_by(&rig, &[server]);
        assert_eq!(rig.client().value(TRY_LOCK), "f");
        holder.run("select 1");
        primary.run("notify news");
        assert_eq!(listener.read_until(b"AE").error(), None, "after a reload to {ports:?} {keys:?}");
    }
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}
