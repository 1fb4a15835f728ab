//! The check: one statement that gives the fingerprint of a database's routines, views and triggers.
//!
//! It is prepared once on each backend, since planning it costs the server many times more than running it.

use bytes::BytesMut;

use super::Link;
use super::link::ServerName;
use super::settings::NOT_DEFERRED;
use crate::catalog::{Scope, fingerprint_query};
use crate::wire::put_frame;
use crate::wire::request::{self, CLOSE, Format, NO_TYPES, STATEMENT, SYNC};

const DEFERRABLE: &[u8] = b"default_transaction_deferrable";

/// Only between transactions. One ReadyForQuery answers it. Call [`Link::note_failed_check`] if it gives no row.
pub fn put_check(link: &mut Link, out: &mut BytesMut) {
    let may_be_deferred = link.state.settings().get(DEFERRABLE).is_some()
        || link.state.baseline().defaults().get(DEFERRABLE) == Some(b"on")
        || link.residue.settings_doubt().has(DEFERRABLE);
    if may_be_deferred {
        request::put_unnamed(out, NOT_DEFERRED, Format::Text, &[b""; 0]);
    }
    let name = ServerName::CHECK.bytes();
    if !link.cache.set_has_check(true) {
        request::put_target(out, CLOSE, STATEMENT, name);
        request::put_parse(out, name, fingerprint_query(Scope::Code).as_bytes(), NO_TYPES);
    }
    request::put_bind(out, b"", name, &[]);
    request::put_execute(out, b"");
    put_frame(out, SYNC, &[]);
}
