//! A transaction that has only begun has done nothing on its backend. If its next statement must wait for a pin
//! permit, or needs another backend, it is rolled back and begun again later.

use super::client::Judged;
use super::link::Purpose;
use super::outgoing::Outgoing;
use super::{Actions, Context, Link, PinGate, Session};
use crate::saved;
use crate::sql::{Effects, Verdict};
use crate::wire::reply::Status;
use crate::wire::{Output, Report, sqlstate};

/// A transaction that its client takes to be open, and that is on no backend.
#[derive(Debug)]
pub struct Postponed {
    begin: String,
    /// Its next statement gets this error, which only a backend can turn into a failed transaction.
    refusal: Option<Report>,
}

impl Postponed {
    pub(super) fn save(&self) -> (String, Option<saved::Report>) {
        (self.begin.clone(), self.refusal.as_ref().map(Report::save))
    }

    pub(super) fn load((begin, refusal): (String, Option<saved::Report>)) -> Postponed {
        Postponed { begin, refusal: refusal.map(|body| Report::decode(&body)) }
    }

    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// `Err` is a FATAL, for a client that has also waited in vain for a backend to fail on.
    pub fn refuse(&mut self, error: Report) -> Result<(), Report> {
        if self.is_refused() && error.code == sqlstate::TOO_MANY_CONNECTIONS {
            return Err(error.into_fatal());
        }
        self.refusal.get_or_insert(error);
        Ok(())
    }

    /// A verdict on its BEGIN.
    pub(super) fn judged(cx: &Context<'_>) -> Judged {
        Judged { verdict: Verdict { effects: Effects::BEGINS, details: None }, version: cx.snapshot().version }
    }

    /// The client's next message waits until the transaction has begun.
    pub(super) fn resume(self, judged: &Judged, server: &mut Outgoing<'_>) {
        server.own_query(&self.begin, Purpose::Replay(None));
        server.link.transaction.record(judged, self.begin.as_bytes(), true);
        server.link.transaction.note_run();
        if let Some(error) = self.refusal {
            server.link.set_pin_gate(PinGate::Refusing(error));
        }
    }
}

/// Ends a transaction that has at most begun, on a backend that has answered everything. Says whether it was one.
pub(super) fn withdraw(session: &mut Session, server: &mut Outgoing<'_>) -> bool {
    let Link { flow, transaction, .. } = &*server.link;
    let is_open = flow.status() != Status::Idle || flow.is_unsynced();
    let begin = transaction.lone_begin().filter(|_| is_open).map(str::to_owned);
    if flow.is_skipping() || flow.status() == Status::Failed || begin.is_none() && !transaction.is_settled() {
        return false;
    }
    if flow.is_unsynced() {
        server.sync();
        server.hold();
    }
    if let Some(begin) = begin {
        server.own_query("ROLLBACK", Purpose::None);
        server.link.transaction.forget_begin();
        session.postponed = Some(Box::new(Postponed { begin, refusal: None }));
    }
    true
}

/// For a client that waits for a pin permit. Says whether its transaction is being put off.
pub fn postpone(session: &mut Session, link: &mut Link, actions: &mut Actions) -> bool {
    if link.transaction.lone_begin().is_none() || link.is_between_transactions() {
        return false;
    }
    let mut server = Outgoing { link, out: Output::new(&mut actions.to_server, &[]) };
    if !server.link.is_busy() {
        return withdraw(session, &mut server);
    }
    if !server.link.flow.is_held() {
        server.hold();
    }
    false
}
