use std::path::Path;

use super::super::host_state::Answer;
use super::*;
use crate::backend::{ConnectError, Endpoint, History};
use crate::net::Address;

fn answer(host: &mut HostState, identity: u8, is_standby: bool, timeline: u32) {
    answer_with(host, identity, is_standby, timeline, is_standby.then_some(0));
}

fn answer_with(host: &mut HostState, identity: u8, is_standby: bool, timeline: u32, received: Option<u64>) {
    let history = (timeline > 0).then_some(History { timeline, received, ..History::default() });
    let status = Status { identity: vec![identity], is_standby, is_read_only: is_standby, is_forwarded: true, history };
    let endpoint = Endpoint { host: "/".into(), port: 1, address: Address::unix(Path::new("/"), 1) };
    host.note_answer(Answer { endpoint, status, is_login: true }, true, None, Moment::default());
}

/// Each host's history, as words: `P` or `S` with a timeline, `orphan` for a standby that does not
/// stream, `down`, `silent`, `full` or `refusing`. Timeline 0 is a hidden one.
fn hosts(histories: &[&str]) -> Vec<HostState> {
    let host = |(identity, history): (u8, &&str)| {
        let mut host = HostState::default();
        for word in history.split_whitespace() {
            let error = match word {
                "down" => ConnectError::Unreachable("refused".into()),
                "silent" => ConnectError::Timeout,
                "full" => crate::wire::Report::fatal(crate::wire::sqlstate::TOO_MANY_CONNECTIONS, "full").into(),
                "refusing" => crate::wire::Report::fatal("28000", "no entry").into(),
                "orphan" => {
                    answer_with(&mut host, identity, true, 1, None);
                    continue;
                }
                _ => {
                    answer(&mut host, identity, word.starts_with('S'), word[1..].parse().unwrap());
                    continue;
                }
            };
            host.note_failure(error, Moment::default());
        }
        host
    };
    (0..).zip(histories).map(host).collect()
}

fn choose(host_target: HostTarget, histories: &[&str], after: Duration) -> (Option<usize>, Vec<usize>) {
    let rules = Rules {
        host_target,
        takes_turns: true,
        max_lag: Duration::ZERO,
        is_eager: true,
        home_order: (0..histories.len()).collect(),
    };
    let choice = rules.choose(&hosts(histories), |_| false, Moment::default() + after);
    (choice.home, choice.serving)
}

#[test]
fn list_keeps_to_the_latest_primary_once_it_has_shown_one() {
    for (histories, home, serving) in [
        (&["S1", "P1"][..], Some(1), &[1][..]),
        (&["S1", ""], None, &[]),
        (&["S1", "P1 down"], None, &[]),
        (&["S1", "P1 S1"], None, &[]),
        (&["S1", "P1 full"], Some(1), &[1]),
        (&["S1", "full"], None, &[]),
        (&["S1", "P1 silent"], Some(1), &[]),
        (&["P1 silent", "S1 P2"], Some(1), &[1]),
        (&["P1", "P2"], Some(1), &[1]),
        (&["P1", "P2 down"], None, &[]),
        (&["P1", "down", "S2"], None, &[]),
        (&["down", "S1", "S1"], Some(1), &[1, 2]),
        (&["down", "orphan"], None, &[1]),
        (&["S1 down", "orphan"], Some(1), &[1]),
        (&["silent", "S1"], None, &[]),
        (&["refusing", "S1"], None, &[1]),
        (&["P0 down P0", "S0 P0"], Some(1), &[1]),
    ] {
        assert_eq!(
            choose(HostTarget::PrimaryIfKnown, histories, Duration::ZERO),
            (home, serving.to_vec()),
            "{histories:?}"
        );
    }
}

#[test]
fn list_that_asks_for_a_primary_has_no_locks_on_a_standby() {
    for attrs in [SessionAttrs::Primary, SessionAttrs::ReadWrite] {
        assert_eq!(choose(HostTarget::Only(attrs), &["silent", "S1"], Duration::ZERO), (None, vec![]));
    }
}

#[test]
fn host_that_has_never_answered_keeps_statements_waiting_briefly_and_locks_for_long() {
    assert_eq!(choose(HostTarget::PrimaryIfKnown, &["silent", "S1"], FIRST_ANSWER), (None, vec![1]));
    assert_eq!(choose(HostTarget::PrimaryIfKnown, &["silent", "S1"], LONGEST_SILENCE), (Some(1), vec![1]));
}

#[test]
fn first_of_an_ini_list_is_waited_for_while_it_is_only_slow() {
    assert_eq!(choose(HostTarget::PrimaryIfUp, &["P1 silent", "S1"], Duration::ZERO), (Some(0), vec![]));
    assert_eq!(choose(HostTarget::PrimaryIfUp, &["P1 down", "S1"], Duration::ZERO), (None, vec![1]));
}

#[test]
fn locks_leave_a_silent_host_for_an_equal_only_late() {
    let any = HostTarget::Only(SessionAttrs::Any);
    assert_eq!(choose(any, &["S1 silent", "S1"], Duration::ZERO), (Some(0), vec![1]));
    assert_eq!(choose(any, &["S1 silent", "S1"], LONGEST_SILENCE), (Some(1), vec![1]));
    assert_eq!(choose(any, &["S1 down", "S1"], Duration::ZERO), (Some(1), vec![1]));
}

#[test]
fn name_follows_its_server_unless_it_spreads_connections_or_goes_back_in_time() {
    let follows = |answers: &[(u8, bool, u32)]| {
        let mut host = HostState::default();
        for &(identity, is_standby, timeline) in answers {
            answer(&mut host, identity, is_standby, timeline);
        }
        (host.status().unwrap().identity[0], host.is_balancer())
    };
    assert_eq!(follows(&[(1, false, 1), (2, false, 2)]), (2, false));
    assert_eq!(follows(&[(1, false, 1), (2, false, 1), (1, false, 1)]), (2, true));
    assert_eq!(follows(&[(1, false, 2), (2, false, 1)]), (1, false));
    assert_eq!(follows(&[(1, true, 1), (2, true, 1)]), (1, true));
    assert_eq!(follows(&[(1, true, 1), (2, true, 1), (3, false, 2)]), (3, false));
    assert_eq!(follows(&[(1, true, 1), (2, false, 1)].repeat(40)), (2, true));
    assert_eq!(follows(&[vec![(1, true, 1)], vec![(2, true, 1); 20]].concat()), (2, false));
}
