//! Writes to a backend. Each message that will be answered gets its request in the same step.

use super::Link;
use super::link::{Audience, Kind, Leftover, Purpose, ServerName};
use super::settings::Assignments;
use crate::wire::request::{self, CLOSE, DESCRIBE, FLUSH, Format, NO_TYPES, PORTAL, STATEMENT, SYNC};
use crate::wire::{Output, Report, put_frame};

pub struct Outgoing<'a> {
    pub link: &'a mut Link,
    pub out: Output<'a>,
}

impl Outgoing<'_> {
    /// Makes the client's next message wait until the server has answered all that went before.
    #[cold]
    pub fn hold(&mut self) {
        if self.link.flow.hold() {
            put_frame(self.out.buffer(), FLUSH, &[]);
        }
    }

    /// Only between transactions.
    pub fn own_query(&mut self, sql: impl AsRef<[u8]>, purpose: Purpose) {
        request::put_query(self.out.buffer(), sql.as_ref());
        self.await_own(purpose);
    }

    /// After any messages of the proxy's own that one ReadyForQuery answers.
    pub fn await_own(&mut self, purpose: Purpose) {
        self.link.flow.push(Kind::Simple, Audience::Proxy, purpose);
        self.link.cache.set_unnamed(None);
        self.hold();
    }

    pub fn parse(&mut self, name: &[u8], text: &[u8], types: &[u8], audience: Audience, purpose: Purpose) {
        request::put_parse(self.out.buffer(), name, text, types);
        self.link.flow.push(Kind::Extended, audience, purpose);
    }

    pub fn target(&mut self, tag: u8, kind: u8, name: &[u8], audience: Audience, purpose: Purpose) {
        request::put_target(self.out.buffer(), tag, kind, name);
        self.link.flow.push(Kind::Extended, audience, purpose);
    }

    pub fn evict(&mut self, name: Box<[u8]>, audience: Audience) {
        request::put_target(self.out.buffer(), CLOSE, STATEMENT, &name);
        self.link.flow.push(Kind::Extended, audience, Purpose::Evict(Box::new(name)));
    }

    /// A Close cannot fail and opens no transaction, so it can go ahead of anything.
    #[cold]
    pub fn close_unwanted(&mut self) {
        for name in self.link.cache.take_unwanted() {
            self.evict(name, Audience::Proxy);
        }
    }

    /// Runs one statement without touching the client's unnamed statement or portal.
    pub fn execute(&mut self, sql: &str, parameters: &[Box<[u8]>], audience: Audience, purpose: Purpose) {
        let name = ServerName::OWN.bytes();
        // An error in a pipeline may have skipped the last Close.
        self.target(CLOSE, STATEMENT, name, audience, Purpose::None);
        self.parse(name, sql.as_bytes(), NO_TYPES, audience, Purpose::None);
        request::put_bind_in(self.out.buffer(), name, name, Format::Binary, parameters);
        request::put_execute(self.out.buffer(), name);
        self.link.flow.push(Kind::Extended, audience, Purpose::None);
        self.link.flow.push(Kind::Extended, audience, purpose);
        self.target(CLOSE, PORTAL, name, audience, Purpose::None);
        self.evict(name.into(), audience);
    }

    /// Changes settings among the client's extended messages.
    pub fn assign(&mut self, assignments: &Assignments, audience: Audience) {
        if !assignments.is_empty() {
            self.execute(&assignments.sql(), assignments.values(), audience, Purpose::None);
        }
    }

    /// Ahead of the client's next message. A Query is cheaper, if the unnamed statement is about to go anyway.
    pub fn discard(&mut self, leftovers: Leftover, precedes_query: bool) {
        for (leftover, sql) in [(Leftover::SEQUENCES, "DISCARD SEQUENCES"), (Leftover::PLANS, "DISCARD PLANS")] {
            if !leftovers.intersects(leftover) {
                continue;
            }
            let purpose = Purpose::Discard(leftover & self.link.leftovers.others());
            self.link.leftovers.note_discarded(leftover);
            if precedes_query && !self.link.flow.is_unsynced() {
                request::put_query(self.out.buffer(), sql.as_bytes());
                self.link.flow.push(Kind::Simple, Audience::Proxy, purpose);
                self.link.cache.set_unnamed(None);
            } else {
                self.ahead(|server, audience| server.execute(sql, &[], audience, purpose));
            }
        }
    }

    /// Sends the values ahead of a client's Query, in a statement that is closed after it.
    pub fn carry(&mut self, assignments: &Assignments) -> ServerName {
        let carrier = self.link.cache.new_name();
        if let Some(types) = assignments.carrier_types() {
            self.ahead(|server, audience| server.parse(carrier.bytes(), b"", &types, audience, Purpose::None));
            self.link.cache.close_later(carrier.bytes());
        }
        carrier
    }

    /// Puts messages of the proxy's own ahead of the client's next. They get a Sync of their own,
    /// unless that would commit work of the client's.
    pub fn ahead(&mut self, write: impl FnOnce(&mut Self, Audience)) {
        if self.link.flow.is_unsynced() {
            return write(self, Audience::ClientOnError);
        }
        write(self, Audience::Proxy);
        self.sync();
    }

    pub fn sync(&mut self) {
        put_frame(self.out.buffer(), SYNC, &[]);
        self.link.flow.push_sync(Audience::Proxy);
    }

    /// Fails the client's extended message as the server would: in order, and with its transaction.
    #[cold]
    pub fn refuse(&mut self, error: Report) {
        self.target(DESCRIBE, STATEMENT, ServerName::ABSENT.bytes(), Audience::Client, Purpose::Refuse(error.into()));
    }

    /// The same for a Query. The text is what the server's log shows, and fails as a syntax error.
    pub fn refuse_query(&mut self, error: Report) {
        request::put_query(self.out.buffer(), b"lockkeeper refused this statement");
        self.link.flow.push(Kind::Simple, Audience::Client, Purpose::Refuse(error.into()));
        self.link.cache.set_unnamed(None);
    }
}
