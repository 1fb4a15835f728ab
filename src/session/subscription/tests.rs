use super::*;
use crate::wire::HEADER_LEN;

const PID: u32 = 7;

fn shareable() -> Subscription {
    let subscription = Subscription::default();
    subscription.note_heard(Some(&Channels::default()));
    subscription
}

fn marker(payload: &str, pid: u32) -> Notification<'_> {
    Notification { pid, channel: MARKER_CHANNEL.as_bytes(), payload: payload.as_bytes() }
}

/// The bodies here have one byte each.
fn taken(subscription: &Subscription) -> Vec<u8> {
    let mut out = BytesMut::new();
    subscription.take(&mut out, usize::MAX);
    out.chunks(HEADER_LEN + 1).map(|message| message[HEADER_LEN]).collect()
}

/// Both sources hear `ab`, a marker and `cd`. Each bit of `order` says which of them goes next.
fn move_once(subscription: &Subscription, order: u32) -> Vec<u8> {
    let payload = subscription.begin_move(PID).unwrap();
    let (mut streams, mut got) = ([b"ab|cd".iter(), b"ab|cd".iter()], Vec::new());
    for step in 0..10 {
        let source = Source::after(order >> step);
        match streams[source as usize].next().unwrap() {
            b'|' => subscription.mark(source, marker(&payload, PID)),
            &byte => _ = subscription.push(source, &[byte].into(), 0),
        }
        got.extend(taken(subscription));
    }
    got
}

#[test]
fn each_notification_comes_once_and_in_order_whichever_source_is_ahead() {
    let subscription = shareable();
    for order in (0u32..1 << 10).filter(|order| order.count_ones() == 5) {
        for is_shared in [true, false] {
            assert_eq!(move_once(&subscription, order), b"abcd", "{order:010b}");
            assert_eq!(subscription.is_shared(), is_shared);
        }
    }
    assert_eq!(subscription.backlog(), 0);
}

#[test]
fn marker_counts_once_and_only_from_its_sender() {
    let subscription = shareable();
    let payload = subscription.begin_move(PID).unwrap();
    let feeds = || subscription.push(Source::Listener, &[0].into(), 0) != Pushed::Ignored;
    subscription.mark(Source::Listener, marker(&payload, PID + 1));
    assert!(!feeds());
    for _ in 0..2 {
        subscription.mark(Source::Listener, marker(&payload, PID));
        assert!(feeds());
    }
}

#[test]
fn loss_of_the_listener_ends_it_until_the_listener_has_heard_its_return() {
    let report = Report::fatal(sqlstate::CONNECTION_FAILURE, "lost");
    for (sent, heard, is_lost) in [(0, 0, false), (1, 0, true), (1, 1, true), (2, 1, true), (2, 2, false)] {
        let subscription = shareable();
        for number in 0..sent {
            let payload = subscription.begin_move(PID).unwrap();
            if number < heard {
                subscription.mark(Source::Listener, marker(&payload, PID));
            }
        }
        assert_eq!(subscription.lose_listener(&report), is_lost, "{sent} sent, {heard} heard");
        assert_eq!(subscription.ending().is_some(), is_lost);
        assert_eq!(subscription.begin_move(PID), None);
    }
}
