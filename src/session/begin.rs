//! A transaction that has only begun has done nothing on its backend. If its next statement must wait for
//! a pin permit, it is rolled back and begun again later, so that it keeps no backend meanwhile.

use super::outgoing::Outgoing;
use super::requests::Purpose;
use super::{Actions, Link, PinGate, Session};
use crate::sql::Effects;
use crate::wire::reply::Status;
use crate::wire::{Output, Report, sqlstate};

/// No BEGIN is longer, but for its comments.
const MAX_LEN: usize = 1024;

/// The BEGIN that is all that a backend has been sent in its transaction.
#[derive(Debug, Default)]
pub struct LoneBegin {
    /// Empty if there is none.
    text: Vec<u8>,
    has_run: bool,
}

/// A transaction that its client takes to be open, and that is on no backend.
#[derive(Debug)]
pub struct Postponed {
    begin: String,
    /// Its next statement gets this error, which only a backend can turn into a failed transaction.
    refusal: Option<Report>,
}

impl LoneBegin {
    /// For every statement. `text` is given for the first since the backend settled.
    pub fn note_statement(&mut self, effects: Effects, text: Option<&[u8]>, has_run: bool) {
        self.forget();
        if let Some(text) = text.filter(|text| effects.contains(Effects::BEGINS) && text.len() <= MAX_LEN) {
            self.text.extend_from_slice(text);
            self.has_run = has_run;
        }
    }

    pub fn note_execute(&mut self) {
        self.has_run = true;
    }

    /// A BEGIN that has failed, or was another client's, must not be run again.
    pub fn forget(&mut self) {
        self.text.clear();
    }

    pub fn can_be_put_off(&self) -> bool {
        self.text().is_some()
    }

    fn text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.text).ok()?.trim_end().trim_end_matches(';');
        (self.has_run && !text.is_empty() && !text.contains(';')).then_some(text)
    }
}

impl Postponed {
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

    /// The client's next message waits until the transaction has begun.
    pub fn resume(self, server: &mut Outgoing<'_>) {
        server.own_query(&self.begin, Purpose::Replay(None));
        server.link.lone_begin.note_statement(Effects::BEGINS, Some(self.begin.as_bytes()), true);
        if let Some(error) = self.refusal {
            server.link.pin_gate = PinGate::Refusing(error);
        }
    }
}

/// For a client that waits for a pin permit. Says whether its transaction is being put off.
pub fn postpone(session: &mut Session, link: &mut Link, actions: &mut Actions) -> bool {
    let Some(begin) = link.lone_begin.text().map(str::to_owned) else { return false };
    let mut server = Outgoing { link, out: Output::new(&mut actions.to_server, &[]) };
    if server.link.is_busy() {
        if !server.link.flow.held {
            server.hold();
        }
        return false;
    }
    let (flow, status) = (&mut server.link.flow, server.link.status);
    if flow.skipping || status == Status::Failed || status == Status::Idle && !flow.unsynced {
        return false;
    }
    if std::mem::take(&mut flow.unsynced) {
        flow.segment = flow.segment.wrapping_add(1);
        server.ahead(|_, _| {});
    }
    server.own_query("ROLLBACK", Purpose::None);
    server.link.lone_begin.forget();
    session.postponed = Some(Box::new(Postponed { begin, refusal: None }));
    true
}
