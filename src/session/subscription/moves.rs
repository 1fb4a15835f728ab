//! The queries that take a subscription off a client's backend, and that put it back.

use super::{Channels, MARKER_CHANNEL, Subscription, put_channel_command};
use crate::session::link::Purpose;
use crate::session::outgoing::Outgoing;
use crate::session::settings::NO_TIMEOUT;
use crate::session::{Context, Session};
use crate::stats::Count;

/// The payload for a subscription that has ended, and whose client is about to get a FATAL. It marks nothing.
const ENDED: &str = "ended";

/// Moves it to the shared listener, between transactions. Says whether that was ready for it.
#[cold]
pub fn share(session: &Session, server: &mut Outgoing<'_>, cx: &Context<'_>) -> bool {
    let pid = server.link.state.pid();
    let Some(marker) = session.subscription().and_then(|subscription| subscription.begin_move(pid)) else {
        return false;
    };
    send(server, cx, &Channels::default(), &marker, "*");
    server.link.residue.set_subscribed(false);
    true
}

/// Moves it to this backend, between transactions.
#[cold]
pub fn recall(subscription: &Subscription, server: &mut Outgoing<'_>, cx: &Context<'_>) {
    let marker = subscription.begin_move(server.link.state.pid()).unwrap_or_else(|| ENDED.into());
    send(server, cx, &subscription.channels(), &marker, &MARKER_CHANNEL);
    server.link.residue.set_subscribed(true);
}

/// A backend passes notifications on only between Queries, so the one that drops channels comes by itself.
fn send(server: &mut Outgoing<'_>, cx: &Context<'_>, added: &Channels, marker: &str, dropped: &str) {
    // A NOTIFY takes a lock as it commits.
    let mut sql = format!("{NO_TIMEOUT}SET LOCAL lock_timeout = 0;").into_bytes();
    for channel in added.iter().chain([MARKER_CHANNEL.as_bytes()]) {
        put_channel_command(&mut sql, "LISTEN", channel);
    }
    sql.extend(format!("NOTIFY {}, '{marker}'", *MARKER_CHANNEL).bytes());
    server.own_query(sql, Purpose::Move(None));
    server.own_query(format!("{NO_TIMEOUT}UNLISTEN {dropped}"), Purpose::Move(None));
    cx.counters.add(Count::SubscriptionMoves, 1);
}
