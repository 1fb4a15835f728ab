//! What a login packet asks for.

use std::borrow::Cow;

use bytes::BytesMut;
use pgwire::messages::startup::NegotiateProtocolVersion;

use crate::auth::{Certificate, Channel, Request};
use crate::config::Settings;
use crate::net::{Address, Stream};
use crate::session::{AUTHORIZATION, Vars};
use crate::tls;
use crate::wire::startup::{self, Login, PROTOCOL_3_0, Parameters};
use crate::wire::{Report, put};

const NEWEST_MINOR_VERSION: u16 = 2;

/// `ignore_startup_parameters` does not drop these, as in PgBouncer.
const NEVER_IGNORED: [&[u8]; 6] = [
    b"application_name",
    b"client_encoding",
    b"datestyle",
    b"intervalstyle",
    b"standard_conforming_strings",
    b"timezone",
];

pub struct Startup {
    pub request: Request,
    /// With names in lower case. `replication` is among them exactly when the request is judged as such.
    pub settings: Vars,
    pub minor_version: u16,
    unknown_extensions: Vec<String>,
}

fn channel(stream: &Stream, address: &Address) -> Channel {
    match (address.ip(), stream.tls()) {
        (None, _) => Channel::Unix { uid: stream.socket().peer_uid().ok() },
        (Some(ip), None) => Channel::Plain(ip),
        (Some(ip), Some(_)) => {
            Channel::Tls(ip, stream.peer_certificate().map(|der| Certificate { common_name: tls::common_name(der) }))
        }
    }
}

impl Startup {
    pub fn read(
        minor_version: u16,
        parameters: Parameters<'_>,
        settings: &Settings,
        stream: &Stream,
        address: &Address,
    ) -> Result<Startup, Report> {
        let login = Login::read(parameters)?;
        let request = Request::new(login.user, login.database, login.replication, channel(stream, address))?;
        let is_ignored = |name: &[u8]| {
            settings.ignore_startup_parameters.iter().any(|ignored| ignored.as_bytes().eq_ignore_ascii_case(name))
        };
        let options = startup::option_settings(login.options)
            .or_else(|error| if is_ignored(b"options") { Ok(vec![]) } else { Err(error) })?;
        let options = options.into_iter().map(|[name, value]| (name.to_ascii_lowercase(), Cow::from(value)));
        let options = options.filter(|(name, _)| !is_ignored(b"options") || NEVER_IGNORED.contains(&&name[..]));
        let pairs = login.settings.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), Cow::from(value)));
        // The server ignores a start-up `session_authorization` too.
        let is_kept = |name: &[u8]| name != AUTHORIZATION && (!is_ignored(name) || NEVER_IGNORED.contains(&name));
        let mut requested: Vars = options.chain(pairs).filter(|(name, _)| is_kept(name)).collect();
        requested.iter().try_for_each(|(name, _)| startup::check_setting(name))?;
        if let Some(replication) = login.replication {
            let (name, value) = replication.parameter();
            requested = requested.with(name, value);
        }
        if settings.application_name_add_host {
            let name = requested.get(b"application_name").unwrap_or(b"app");
            requested = requested.with(b"application_name", &[name, format!(" - {address}").as_bytes()].concat());
        }
        Ok(Startup { request, settings: requested, minor_version, unknown_extensions: login.extensions })
    }

    /// Tells a client that asked for more of the protocol than there is.
    pub fn negotiate(&self, out: &mut BytesMut) {
        if self.minor_version > NEWEST_MINOR_VERSION || !self.unknown_extensions.is_empty() {
            let version = PROTOCOL_3_0 | u32::from(self.minor_version.min(NEWEST_MINOR_VERSION));
            put(out, NegotiateProtocolVersion::new(version as i32, self.unknown_extensions.clone()));
        }
    }
}
