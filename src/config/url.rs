//! Reads a libpq connection URL. General URL parsers refuse its host lists.
//!
//! In a malformed URL any part may be a piece of the password, so errors repeat no value.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use super::entries::{Entry, seems_to_hold_password};
use super::error::{ConfigError, Result};
use super::syntax::{Plain, Syntax};
use super::{DatabaseEntry, LoadBalance, Secret, SslMode};

/// Parameters that are database keys of the same name.
const ENTRY_PARAMETERS: &[&str] = &[
    "application_name",
    "channel_binding",
    "client_encoding",
    "dbname",
    "host",
    "options",
    "port",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcert",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslkey",
    "sslmode",
    "sslnegotiation",
    "sslrootcert",
    "sslsni",
    "target_session_attrs",
    "user",
];

/// Parameters that are global settings here.
const GLOBAL_PARAMETERS: &[(&str, &str)] = &[
    ("connect_timeout", "server_connect_timeout"),
    ("keepalives", "tcp_keepalive"),
    ("keepalives_count", "tcp_keepcnt"),
    ("keepalives_idle", "tcp_keepidle"),
    ("keepalives_interval", "tcp_keepintvl"),
    ("tcp_user_timeout", "tcp_user_timeout"),
];

/// Parameters that are accepted with the values that ask for what lockkeeper does anyway.
const SATISFIED_PARAMETERS: &[(&str, &[&str])] = &[
    ("gssencmode", &["disable", "prefer"]),
    // No server since PostgreSQL 14 compresses, whatever it is asked.
    ("sslcompression", &["0", "1"]),
];

const ENCODING_ADVICE: &str = "percent-encode any / ? @ or % in the user name and password";

#[derive(Default)]
pub(super) struct Url {
    pub entry: DatabaseEntry,
    /// Global settings that the parameters ask for.
    pub settings: Vec<(&'static str, String)>,
    /// The parameters that it has, which libpq's variables then do not set.
    pub given: BTreeSet<String>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let rest = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| ConfigError::new("the URL must start with postgres:// or postgresql://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if dbname.contains('@') {
            return Err(ConfigError::new(format!("the URL has an @ after its host; {ENCODING_ADVICE}")));
        }

        // libpq keeps to the first host that works.
        let entry = DatabaseEntry { load_balance_hosts: Some(LoadBalance::Disable), ..DatabaseEntry::default() };
        let mut url = Self { entry, ..Self::default() };
        for (name, value) in [("user", user), ("password", password), ("dbname", dbname)] {
            url.parameter(name, value)?;
        }
        url.hosts(hosts)?;
        for (pair, number) in query.split('&').filter(|pair| !pair.is_empty()).zip(1..) {
            let no_value = || ConfigError::new(format!("a parameter of the URL has no value; {ENCODING_ADVICE}"));
            let (name, value) = pair.split_once('=').ok_or_else(no_value)?;
            url.parameter(name, value).map_err(|error| error.at(format_args!("parameter {number} of the URL")))?;
            url.given.insert(name.to_owned());
        }
        Ok(url)
    }

    fn hosts(&mut self, list: &str) -> Result<()> {
        check_no_password(list)?;
        let mut ports = Vec::new();
        for item in list.split(',').filter(|item| !item.is_empty()) {
            let (host, port) = match item.strip_prefix('[') {
                Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, ""))),
                None => item.split_once(':').or(Some((item, ""))),
            }
            .ok_or_else(|| ConfigError::new("an IPv6 address in the URL must look like [::1] or [::1]:5432"))?;
            if !host.is_empty() {
                self.entry.host.push(decode_text(host)?);
            }
            ports.push(port);
        }
        self.port(&ports)
    }

    fn port(&mut self, list: &[&str]) -> Result<()> {
        let invalid = || ConfigError::new(format!("the URL's port is not a number from 1 to 65535; {ENCODING_ADVICE}"));
        let mut ports: Vec<u16> = Plain::parse(&list.join(",")).ok_or_else(invalid)?;
        // A parameter may yet give other hosts.
        if ports.iter().all(|port| *port == ports[0]) {
            ports.truncate(1);
        }
        self.entry.port = ports;
        Ok(())
    }

    fn parameter(&mut self, name: &str, encoded: &str) -> Result<()> {
        if name == "password" {
            self.entry.password = Some(decode(encoded)?).filter(|bytes| !bytes.is_empty()).map(Secret::new);
            return Ok(());
        }
        if name != "options" {
            check_no_password(encoded)?;
        }
        self.set(name, &decode_text(encoded)?)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match (name, value) {
            ("port", ports) => self.port(&ports.split(',').collect::<Vec<_>>())?,
            ("ssl", "true") => self.entry.sslmode = Some(SslMode::Require),
            ("load_balance_hosts", "disable") => self.entry.load_balance_hosts = Some(LoadBalance::Disable),
            ("load_balance_hosts", "random") => self.entry.load_balance_hosts = Some(LoadBalance::RoundRobin),
            ("fallback_application_name", _) => _ = self.entry.application_name.get_or_insert(value.to_owned()),
            _ if ENTRY_PARAMETERS.contains(&name) => {
                DatabaseEntry::key(name)?.set(&mut self.entry, value).map_err(|error| error.without_echo(value))?;
            }
            _ => match GLOBAL_PARAMETERS.iter().find(|(known, _)| *known == name) {
                Some((_, setting)) => self.settings.push((setting, value.to_owned())),
                None => check_satisfied(name, value)?,
            },
        }
        Ok(())
    }
}

fn check_no_password(part: &str) -> Result<()> {
    if seems_to_hold_password(part) {
        let advice = "write postgres://USER:PASSWORD@HOST/DB?NAME=VALUE&NAME=VALUE";
        return Err(ConfigError::new(format!("a password seems to have run into another part of the URL; {advice}")));
    }
    Ok(())
}

fn check_satisfied(name: &str, value: &str) -> Result<()> {
    match SATISFIED_PARAMETERS.iter().find(|(known, _)| *known == name) {
        Some((_, values)) if values.contains(&value) => Ok(()),
        Some((_, values)) => Err(ConfigError::new(format!("{name} is supported only as {}", values.join(" or ")))),
        None => {
            let known = (ENTRY_PARAMETERS.iter().copied())
                .chain(GLOBAL_PARAMETERS.iter().map(|(name, _)| *name))
                .chain(SATISFIED_PARAMETERS.iter().map(|(name, _)| *name));
            Err(ConfigError::unknown("or unsupported parameter", name, known).without_echo(name))
        }
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex != "00" && hex.bytes().all(|b| b.is_ascii_hexdigit()));
    if !text.split('%').skip(1).all(is_escape) {
        return Err(ConfigError::new("the URL has a bad % escape; write a % itself as %25"));
    }
    Ok(percent_decode_str(text).collect())
}

fn decode_text(text: &str) -> Result<String> {
    String::from_utf8(decode(text)?).map_err(|_| ConfigError::new("only the password in a URL may be other than UTF-8"))
}
