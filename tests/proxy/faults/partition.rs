//! Silent partitions, under the default settings. Here the times are the promise, so they are asserted.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::network::Network;
use crate::failover::dialect::Dialect;
use crate::failover::election::Election;

const CLIENT_IS_MISSED: Duration = Duration::from_secs(30);
const PROXY_IS_MISSED: Duration = Duration::from_secs(60);
/// The kernel rounds long timers up, by as much as an eighth.
const TIMER_SLACK: Duration = Duration::from_secs(8);

#[track_caller]
fn wait_until(deadline: Instant, what: &str, mut condition: impl FnMut() -> bool) {
    while !condition() {
        assert!(Instant::now() < deadline, "too late: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn vanished_client_loses_its_lock(last_request: Option<&str>) {
    Network::with(|network| {
        let mut holder = network.client();
        holder.run("select pg_advisory_lock(7)");
        if let Some(sql) = last_request {
            holder.start(sql);
            rig::eventually("it runs", || !network.db.backends_where("wait_event = 'PgSleep'").is_empty());
        }
        network.cut(holder.socket().local_addr().unwrap().port());
        let deadline = Instant::now() + CLIENT_IS_MISSED;
        assert_eq!(network.client().value("select pg_try_advisory_lock(7)"), "f");
        wait_until(deadline, "the lock is free", || network.db.locks().is_empty());
        assert_eq!(network.client().value("select pg_try_advisory_lock(7)"), "t");
    });
}

#[test]
#[ignore = "needs root, ip and nft, and takes half a minute"]
fn idle_client_that_vanishes_loses_its_lock_within_30_seconds() {
    vanished_client_loses_its_lock(None);
}

#[test]
#[ignore = "needs root, ip and nft, and takes half a minute"]
fn client_that_vanishes_before_its_reply_loses_its_lock_within_30_seconds() {
    vanished_client_loses_its_lock(Some("select pg_sleep(1)"));
}

/// The holder is idle for `idle` before the cut, and may send a query some time after it.
fn holder_hears_first(idle: Duration, asks_after: Option<Duration>) {
    Network::with(|network| {
        let mut holder = network.client();
        holder.run("select pg_advisory_lock(7)");
        std::thread::sleep(idle);
        network.cut(network.db.cluster().port());
        let (cut, mut asks_after) = (Instant::now(), asks_after);
        let limit = if asks_after.is_some() { PROXY_IS_MISSED } else { CLIENT_IS_MISSED };
        wait_until(cut + limit, "the holder hears", || {
            if asks_after.take_if(|after| cut.elapsed() >= *after).is_some() {
                holder.start("select 1");
            }
            let is_free = network.db.locks().is_empty();
            let has_heard = holder.has_input();
            assert!(has_heard || !is_free, "the server let go {:?} after the cut, and first", cut.elapsed());
            has_heard
        });
        holder.reply().fatal();
        wait_until(cut + PROXY_IS_MISSED + TIMER_SLACK, "the server lets go", || network.db.locks().is_empty());
        network.mend();
        rig::eventually("the lock can be taken again", || {
            network.client().query("select pg_try_advisory_lock(7)").rows() == [["t"]]
        });
    });
}

#[test]
#[ignore = "needs root, ip and nft, and takes a minute"]
fn holder_cut_off_from_the_server_hears_before_the_server_lets_go() {
    // Long enough for the last reply to be acknowledged: a server that retransmits sends no keepalives.
    holder_hears_first(Duration::from_secs(1), None);
}

/// The server's timer is well under way at the cut, and the query starts the proxy's afresh.
#[test]
#[ignore = "needs root, ip and nft, and takes a minute and a half"]
fn holder_hears_first_even_with_the_worst_timing() {
    holder_hears_first(Duration::from_secs(28), Some(Duration::from_secs(16)));
}

/// The leader's instance loses the primary and perhaps the standby, which is promoted. Another instance reaches both.
/// Gives how long after the cut there were last two leaders.
fn two_leaders_after_a_failover(loses_standby: bool) -> Option<Duration> {
    let mut last = None;
    Network::with_standby(|network| {
        let (primary, standby) = (network.db.cluster(), network.standby.as_ref().unwrap());
        let other = Dialect::Toml.start(&network.db, &[primary.port(), standby.port()], &[]);
        let instances = [network.proxy_address(), (Ipv4Addr::LOCALHOST, other.port()).into()];
        let mut cut = Instant::now();
        let overlaps = Election::overlaps(&instances, network.db.name(), |election| {
            election.seat_leader_on(0);
            network.cut(primary.port());
            if loses_standby {
                network.cut(standby.port());
            }
            cut = Instant::now();
            standby.promote();
            election.wait_for_progress();
            wait_until(cut + CLIENT_IS_MISSED, "the leader hears", || !election.has_seated_leader());
            network.mend();
            election.wait_for_progress();
        });
        assert!(overlaps.iter().all(|[earlier, _]| earlier.from < cut), "two new leaders: {overlaps:?}");
        last = overlaps.iter().map(|[earlier, _]| earlier.until - cut).max();
    });
    last
}

#[test]
#[ignore = "needs root, ip and nft"]
fn instance_that_reaches_the_new_primary_never_has_a_second_leader() {
    assert_eq!(two_leaders_after_a_failover(false), None);
}

#[test]
#[ignore = "needs root, ip and nft, and takes half a minute"]
fn instance_that_reaches_no_server_has_a_second_leader_for_at_most_30_seconds() {
    let last = two_leaders_after_a_failover(true).expect("the other instance goes on without it");
    assert!(last <= CLIENT_IS_MISSED, "{last:?}");
}
