//! One client's stay on a backend.

use crate::clock::Moment;
use crate::session::signal::Permission;
use crate::session::{LockGate, PinGate, Session};

#[derive(Debug, Default)]
pub struct Visit {
    /// The client's id, and its count of visits.
    client: (u64, u32),
    /// The backend must be checked, or given the client's settings, before it gets the client's bytes.
    needs_replay: bool,
    check_query: Option<Box<str>>,
    gate: PinGate,
    lock_gate: LockGate,
    /// The client has sent it something.
    is_used: bool,
    /// The proxy has readied the backend for the client's next message.
    expects_request: bool,
    permission: Option<Permission>,
    /// The backend does not suit all that the client could run.
    may_leave: bool,
    wanted_until: Moment,
}

impl Visit {
    /// Says whether the client has been nowhere else since it was the last one here.
    #[inline]
    pub fn begin(&mut self, session: &mut Session, check_query: Option<Box<str>>, gate: PinGate) -> bool {
        let continues = self.client == (session.id, session.visits);
        session.visits = session.visits.wrapping_add(1);
        let (client, needs_replay) = ((session.id, session.visits), check_query.is_some());
        *self = Visit { client, needs_replay, check_query, gate, ..Visit::default() };
        continues
    }

    pub fn client(&self) -> u64 {
        self.client.0
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    #[inline]
    pub fn note_used(&mut self) {
        self.is_used = true;
        self.expects_request = false;
    }

    #[inline]
    pub fn expects_request(&self) -> bool {
        !self.is_used || self.expects_request
    }

    pub fn expect_request(&mut self) {
        self.expects_request = true;
    }

    pub fn set_permission(&mut self, permission: Permission) {
        self.permission = Some(permission);
    }

    pub fn take_permission(&mut self) -> Option<Permission> {
        self.permission.take()
    }

    pub fn require_replay(&mut self) {
        self.needs_replay = true;
    }

    /// Whether a replay is due. The caller must send it.
    #[inline]
    pub fn take_replay(&mut self) -> bool {
        std::mem::take(&mut self.needs_replay)
    }

    pub fn take_check_query(&mut self) -> Option<Box<str>> {
        self.check_query.take()
    }

    pub fn set_gate(&mut self, gate: PinGate) {
        self.gate = gate;
    }

    #[inline]
    pub fn lock_gate(&self) -> LockGate {
        self.lock_gate
    }

    #[inline]
    pub fn set_lock_gate(&mut self, gate: LockGate) {
        self.lock_gate = gate;
    }

    /// The gate as one statement finds it. A refusal is for that one alone.
    pub fn pass_gate(&mut self) -> PinGate {
        match self.gate {
            PinGate::Open => PinGate::Open,
            _ => std::mem::replace(&mut self.gate, PinGate::Closed),
        }
    }

    #[inline]
    pub fn may_leave(&self) -> bool {
        self.may_leave
    }

    pub fn set_may_leave(&mut self, may_leave: bool) {
        self.may_leave = may_leave;
    }

    #[inline]
    pub fn wanted_until(&self) -> Moment {
        self.wanted_until
    }

    #[inline]
    pub fn set_wanted_until(&mut self, moment: Moment) {
        self.wanted_until = moment;
    }
}

impl Visit {
    /// Its client, and whether a replay is due.
    pub(super) fn save(&self) -> ((u64, u32), bool) {
        (self.client, self.needs_replay)
    }

    pub(super) fn load(client: (u64, u32), needs_replay: bool) -> Visit {
        Visit { client, needs_replay, is_used: true, may_leave: true, ..Visit::default() }
    }
}
