//! What a login packet asks for.

use std::borrow::Cow;

use bytes::BytesMut;
use pgwire::messages::startup::NegotiateProtocolVersion;

use crate::net::Address;
use crate::pool::{CONSOLE, Replication};
use crate::session::{AUTHORIZATION, Vars};
use crate::setup::Setup;
use crate::wire::startup::{self, PROTOCOL_3_0, Parameters};
use crate::wire::{Report, put, sqlstate};

const NEWEST_MINOR_VERSION: u16 = 2;
/// The console's other name, unless a database has it.
const OWN_CONSOLE: &str = "lockkeeper";

/// `ignore_startup_parameters` does not drop these, as in PgBouncer.
const NEVER_IGNORED: [&[u8]; 6] = [
    b"application_name",
    b"client_encoding",
    b"datestyle",
    b"intervalstyle",
    b"standard_conforming_strings",
    b"timezone",
];

pub struct Request {
    pub user: String,
    pub database: String,
    pub is_console: bool,
    pub replication: Option<Replication>,
    /// With names in lower case.
    pub settings: Vars,
    pub minor_version: u16,
    unknown_extensions: Vec<String>,
}

fn text(name: &str, value: &[u8]) -> Result<String, Report> {
    String::from_utf8(value.into())
        .map_err(|_| Report::fatal(sqlstate::INVALID_AUTHORIZATION, format!("the {name} name is not valid UTF-8")))
}

fn replication(value: &[u8]) -> Result<Option<Replication>, Report> {
    match value.to_ascii_lowercase().as_slice() {
        b"database" => Ok(Some(Replication::Logical)),
        b"true" | b"on" | b"yes" | b"1" => Ok(Some(Replication::Physical)),
        b"false" | b"off" | b"no" | b"0" => Ok(None),
        _ => {
            Err(Report::protocol(format!("invalid value for parameter \"replication\": \"{}\"", value.escape_ascii())))
        }
    }
}

impl Request {
    pub fn read(
        minor_version: u16,
        parameters: Parameters<'_>,
        setup: &Setup,
        address: &Address,
    ) -> Result<Request, Report> {
        let (mut user, mut database, mut kind, mut options) = (&b""[..], &b""[..], None, &b""[..]);
        let (mut pairs, mut unknown_extensions) = (Vec::new(), Vec::new());
        for (name, value) in parameters.iter() {
            match name {
                b"user" => user = value,
                b"database" => database = value,
                b"options" => options = value,
                b"replication" => {
                    kind = replication(value)?;
                    pairs.extend(kind.map(|_| (name.to_vec(), Cow::from(value))));
                }
                _ if name.starts_with(b"_pq_.") => unknown_extensions.push(String::from_utf8_lossy(name).into_owned()),
                _ => pairs.push((name.to_ascii_lowercase(), value.into())),
            }
        }
        if user.is_empty() {
            return Err(Report::fatal(
                sqlstate::INVALID_AUTHORIZATION,
                "no PostgreSQL user name specified in startup packet",
            ));
        }
        let settings = setup.settings();
        let is_ignored = |name: &[u8]| {
            settings.ignore_startup_parameters.iter().any(|ignored| ignored.as_bytes().eq_ignore_ascii_case(name))
        };
        let options = startup::option_settings(options)
            .or_else(|error| if is_ignored(b"options") { Ok(vec![]) } else { Err(error) })?;
        let options = options.into_iter().map(|[name, value]| (name.to_ascii_lowercase(), Cow::from(value)));
        // In a backend's own start-up packet, these would say who it is.
        let options =
            options.filter(|(name, _)| !matches!(&name[..], b"user" | b"database" | b"replication" | b"options"));
        let options = options.filter(|(name, _)| !is_ignored(b"options") || NEVER_IGNORED.contains(&&name[..]));
        pairs.retain(|(name, _)| {
            !matches!(&name[..], b"user" | b"database" | b"options") && (name != b"replication" || kind.is_some())
        });
        // The server ignores a start-up `session_authorization` too.
        let is_kept = |name: &[u8]| name != AUTHORIZATION && (!is_ignored(name) || NEVER_IGNORED.contains(&name));
        let mut requested: Vars = options.chain(pairs).filter(|(name, _)| is_kept(name)).collect();
        if settings.application_name_add_host {
            let name = requested.get(b"application_name").unwrap_or(b"app");
            requested = requested.with(b"application_name", &[name, format!(" - {address}").as_bytes()].concat());
        }
        let database = text("database", if database.is_empty() { user } else { database })?;
        Ok(Request {
            user: text("user", user)?,
            is_console: database == CONSOLE
                || database == OWN_CONSOLE && !setup.config.databases.contains_key(OWN_CONSOLE),
            database,
            replication: kind,
            settings: requested,
            minor_version,
            unknown_extensions,
        })
    }

    /// Tells a client that asked for more of the protocol than there is.
    pub fn negotiate(&self, out: &mut BytesMut) {
        if self.minor_version > NEWEST_MINOR_VERSION || !self.unknown_extensions.is_empty() {
            let version = PROTOCOL_3_0 | u32::from(self.minor_version.min(NEWEST_MINOR_VERSION));
            put(out, NegotiateProtocolVersion::new(version as i32, self.unknown_extensions.clone()));
        }
    }
}
