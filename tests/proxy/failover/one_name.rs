//! One host, like a cloud's endpoint, whose server changes while the open connections stay where they are.

use rig::{Forwarder, eventually, eventually_eq};

use super::cast::Cast;
use super::dialect::{Dialect, in_front_of};
use super::election::Election;
use super::pair::{Pair, catch_up};
use super::{TRY_LOCK, already_ended, assert_served_by, holder, port};
use crate::console::event;

fn everyone_follows_the_endpoint(old_goes_silent: bool) {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let link = Forwarder::to(port(primary));
    let endpoint = Forwarder::to(link.port());
    let rigs = [Dialect::Url, Dialect::Ini].map(|dialect| dialect.start(primary, &[endpoint.port()], &[]));
    Election::around(&rigs, |election| {
        let mut cast = Cast::gather(&rigs[0], primary);
        catch_up(standby.cluster(), primary.cluster());
        election.seat_leader_on(1);
        if old_goes_silent {
            link.go_silent();
        }
        standby.cluster().promote();
        endpoint.lead_to(port(standby));
        event(&rigs[0], "server_change");
        cast.ask();
        assert_eq!(cast.assert_moved_to(&rigs[0], standby), ["57P01"; 7]);
        election.wait_for_progress();
        assert!(!election.has_seated_leader(), "the old leader has not been told");
    });
    link.mend();
    eventually_eq("the old primary's locks", [], || primary.locks());
}

cases!(everyone_follows_the_endpoint {
    from_a_primary_that_still_answers: false;
    from_a_silent_primary: true;
});

#[test]
fn holder_is_told_with_no_traffic_and_the_endpoint_cannot_lead_back() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let endpoint = Forwarder::to(port(primary));
    let rig = Dialect::Url.start(primary, &[endpoint.port()], &[]);
    let old = holder(&rig);
    standby.cluster().promote();
    endpoint.lead_to(port(standby));
    eventually("the holder hears", || old.has_input());
    assert!(already_ended(old, "the holder").text.contains("changed servers"));
    assert_served_by(&rig, &[standby]);

    let (mut new, mut rival) = (holder(&rig), rig.client());
    let sessions = || primary.value("select sum(sessions) from pg_stat_database").parse::<u32>().unwrap();
    let before = sessions();
    endpoint.lead_to(port(primary));
    eventually("lockkeeper meets the old primary", || sessions() > before + 1);
    assert_eq!(rival.value(TRY_LOCK), "f");
    assert_eq!(new.value("select pg_advisory_unlock(7)"), "t");
}

#[test]
fn login_to_a_silent_primary_is_begun_again_at_its_successor() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let link = Forwarder::to(port(primary));
    let endpoint = Forwarder::to(link.port());
    let launch = Dialect::Toml.launch(primary, &[endpoint.port()], &[]);
    let rig = in_front_of(primary, launch.env("LOCKKEEPER_SERVER_CONNECT_TIMEOUT", 600).start());
    let (mut client, mut console, mut strangers) = (rig.client(), rig.console(), Vec::new());
    while console.show("SERVERS").len() > strangers.len() {
        strangers.push(rig.stranger());
    }
    link.go_silent();
    client.start("begin; select inet_server_port()");
    eventually("a backend is being opened", || console.show("POOLS").iter().any(|pool| pool["sv_login"] != "0"));
    standby.cluster().promote();
    endpoint.lead_to(port(standby));
    assert_eq!(client.reply().value(), port(standby).to_string());
}
