//! What a client takes with it from one backend to the next.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::BytesMut;

use super::begin::Postponed;
use super::statement::Statements;
use super::{Context, Vars};
use crate::sql::{Dialect, Memo, Verdict};
use crate::wire::reply;

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// A session as it was at login, and so what `RESET` and `DISCARD ALL` return to.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Origin {
    pub settings: Vars,
    pub parameters: Vars,
    /// Worked out once, for all the clients that share this.
    dialect: Dialect,
}

impl Origin {
    pub fn new(settings: Vars, parameters: Vars) -> Origin {
        Origin { settings, dialect: dialect(&parameters), parameters }
    }
}

/// A verdict, and the version of the catalog snapshot that it rests on.
#[derive(Debug, Clone, Default)]
pub(super) struct Judged {
    pub verdict: Verdict,
    pub version: u64,
}

impl Judged {
    /// For a statement whose text the proxy does not have.
    pub fn unseen() -> Judged {
        Judged { verdict: Verdict::UNSEEN, version: 0 }
    }

    #[inline]
    pub fn new(text: &[u8], dialect: Dialect, cx: &Context<'_>) -> Judged {
        let snapshot = cx.snapshot();
        let verdict = MEMO.with_borrow_mut(|memo| memo.analyze(text, dialect, &snapshot.vocabulary, snapshot.version));
        Judged { verdict, version: snapshot.version }
    }
}

#[derive(Debug)]
pub struct Session {
    pub(super) id: u64,
    pub(super) origin: Arc<Origin>,
    /// The settings that differ from a new backend's.
    pub(super) settings: Vars,
    /// The parameters that the client has been told.
    pub(super) told: Vars,
    pub(super) dialect: Dialect,
    /// Most clients prepare nothing, and pay one pointer.
    pub(super) statements: Option<Box<Statements>>,
    /// Counts the backends that the client has had, and the times that it started afresh.
    pub(super) visits: u32,
    /// The verdict on the first message in the input, kept from before the client had a backend.
    pub(super) examined: Option<Judged>,
    /// Bytes of a refused message that are still to come.
    pub(super) unwanted: u32,
    /// The client was given an error, and what it sends is dropped up to its Sync.
    pub(super) skipping: bool,
    pub(super) postponed: Option<Box<Postponed>>,
}

impl Session {
    pub fn new(id: u64, origin: Arc<Origin>) -> Session {
        Session {
            id,
            settings: origin.settings.clone(),
            told: origin.parameters.clone(),
            dialect: origin.dialect,
            origin,
            statements: None,
            visits: 0,
            examined: None,
            unwanted: 0,
            skipping: false,
            postponed: None,
        }
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn settings(&self) -> &Vars {
        &self.settings
    }

    pub fn parameters(&self) -> &Vars {
        &self.told
    }

    pub fn statement_count(&self) -> usize {
        self.statements.as_deref().map_or(0, Statements::named_count)
    }

    pub(super) fn statements(&mut self) -> &mut Statements {
        self.statements.get_or_insert_default()
    }

    #[inline]
    pub(super) fn drop_unnamed(&mut self) {
        if let Some(statements) = &mut self.statements {
            statements.set(Box::default(), None);
        }
    }

    /// Sends a ParameterStatus for each value that the client does not have.
    #[inline]
    pub(super) fn tell(&mut self, parameters: &Vars, to_client: &mut BytesMut) {
        if self.told != *parameters {
            for (name, value) in parameters.changes_from(&self.told) {
                reply::put_parameter(to_client, name, value);
            }
            self.was_told(parameters.clone());
        }
    }

    pub(super) fn was_told(&mut self, parameters: Vars) {
        if std::mem::replace(&mut self.dialect, dialect(&parameters)) != self.dialect {
            self.examined = None;
        }
        self.told = parameters;
    }
}

fn dialect(parameters: &Vars) -> Dialect {
    let get = |name: &str| parameters.get(name.as_bytes()).unwrap_or_default();
    Dialect::new(get("standard_conforming_strings"), get("client_encoding"), get("server_encoding"))
}
