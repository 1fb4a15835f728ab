//! Who asks to log in, to what, and from where.

use std::net::IpAddr;

use super::denied;
use crate::wire::Report;
use crate::wire::request::MAX_NAME_LEN;
use crate::wire::startup::Replication;

#[derive(Debug)]
pub struct Request {
    user: String,
    /// The whole name, if `user` is only its start.
    long_user: Option<String>,
    database: String,
    replication: Option<Replication>,
    channel: Channel,
}

#[derive(Debug)]
pub enum Channel {
    Unix { uid: Option<u32> },
    Plain(IpAddr),
    Tls(IpAddr, Option<Certificate>),
    WebPage(IpAddr),
}

/// A client's, which the TLS handshake has verified.
#[derive(Debug)]
pub struct Certificate {
    pub common_name: Option<String>,
}

impl Request {
    pub fn new(
        user: &[u8],
        database: &[u8],
        replication: Option<Replication>,
        channel: Channel,
    ) -> Result<Request, Report> {
        if user.is_empty() {
            return Err(denied("no PostgreSQL user name specified in startup packet"));
        }
        let database = if database.is_empty() { user } else { database };
        let long_user = (user.len() > MAX_NAME_LEN).then(|| String::from_utf8_lossy(user).into_owned());
        Ok(Request {
            user: name("user", user)?,
            long_user,
            database: name("database", database)?,
            replication,
            channel,
        })
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// What the client salts an MD5 hash with.
    pub fn user_as_given(&self) -> &str {
        self.long_user.as_ref().unwrap_or(&self.user)
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn replication(&self) -> Option<Replication> {
        self.replication
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }
}

/// The part of a name that PostgreSQL reads. It cuts in mid-character too, and then finds no such name.
pub(super) fn name(kind: &str, bytes: &[u8]) -> Result<String, Report> {
    String::from_utf8(bytes.get(..MAX_NAME_LEN).unwrap_or(bytes).into())
        .map_err(|_| denied(format!("the {kind} name is not valid UTF-8 within its first {MAX_NAME_LEN} bytes")))
}

impl Channel {
    pub(super) fn address(&self) -> Option<IpAddr> {
        match *self {
            Channel::Unix { .. } => None,
            Channel::Plain(address) | Channel::Tls(address, _) | Channel::WebPage(address) => Some(address),
        }
    }

    pub(super) fn certificate(&self) -> Option<&Certificate> {
        match self {
            Channel::Tls(_, certificate) => certificate.as_ref(),
            _ => None,
        }
    }

    pub(super) fn uid(&self) -> Option<u32> {
        match *self {
            Channel::Unix { uid } => uid,
            _ => None,
        }
    }

    /// The name of the system user or in the certificate. No channel has both.
    pub(super) fn identity(&self) -> Option<String> {
        match self.uid() {
            Some(uid) => Some(nix::unistd::User::from_uid(uid.into()).ok()??.name),
            None => self.certificate()?.common_name.clone(),
        }
    }
}
