//! Opens a connection to a server, with TLS as `sslmode` asks.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Backend, Endpoint, Secrets, Target, login};
use crate::config::{Config, SslMode};
use crate::net::{Connection, Socket, Stream};
use crate::session::Profile;
use crate::threads::Threads;
use crate::tls::{self, Connector};
use crate::wire::{CodecError, Report, sqlstate, startup};

#[derive(Debug, Clone, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(String),
    #[error("connect timeout")]
    Timeout,
    #[error("the server does not support TLS, and sslmode requires it")]
    NoTls,
    /// The server answered, and there was no agreement.
    #[error(transparent)]
    Refused(#[from] Report),
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> ConnectError {
        ConnectError::Unreachable(format!("connect failed: {}", tls::explain(&error)))
    }
}

impl From<CodecError> for ConnectError {
    fn from(error: CodecError) -> ConnectError {
        match error {
            CodecError::Io(error) => error.into(),
            CodecError::Protocol(report) => report.into(),
        }
    }
}

impl ConnectError {
    pub const AWAY: [&str; 2] = [sqlstate::CONNECTION_FAILURE, sqlstate::CANNOT_CONNECT_NOW];

    /// What a waiting client is told. For a server that is away, its code is one of [`ConnectError::AWAY`].
    pub fn report(&self) -> Report {
        let unreachable = |code| Report::fatal(code, format!("lockkeeper cannot reach the server: {self}"));
        match self {
            ConnectError::Refused(report) if report.code.starts_with("57P") => {
                Report::fatal(sqlstate::CANNOT_CONNECT_NOW, &*report.message)
            }
            ConnectError::Refused(report) => report.clone().into_fatal(),
            ConnectError::NoTls => unreachable(sqlstate::CANNOT_ESTABLISH_CONNECTION),
            ConnectError::Unreachable(_) | ConnectError::Timeout => unreachable(sqlstate::CONNECTION_FAILURE),
        }
    }

    pub fn is_server_full(&self) -> bool {
        matches!(self, ConnectError::Refused(report) if report.code == sqlstate::TOO_MANY_CONNECTIONS)
    }

    /// Whether it may pass with nothing changed but time.
    pub fn is_passing(&self) -> bool {
        match self {
            ConnectError::Refused(report) => report.code.starts_with("57P") || self.is_server_full(),
            ConnectError::Unreachable(_) | ConnectError::Timeout => true,
            ConnectError::NoTls => false,
        }
    }
}

/// What opening any connection needs.
#[derive(Debug, Clone)]
pub struct Dialer {
    pub config: Arc<Config>,
    pub threads: Arc<Threads>,
}

impl Dialer {
    pub async fn connect(
        &self,
        target: &Target,
        endpoint: &Endpoint,
        secrets: &Secrets,
        profile: &Profile,
    ) -> Result<Backend, ConnectError> {
        let tls = target.tls.as_deref().filter(|_| endpoint.address.ip().is_some());
        let extra = profile.startup.parameters();
        let authenticate = async |connection| login::authenticate(connection, target, secrets, extra).await;
        let attempts = async {
            let connection = match target.sslmode {
                SslMode::Allow => self.open(endpoint, None).await?,
                SslMode::Prefer => self.negotiate(endpoint, tls).await?,
                _ => self.open(endpoint, tls).await?,
            };
            let is_secure = connection.stream.tls().is_some();
            let has_other_way = match target.sslmode {
                SslMode::Allow => tls.is_some(),
                SslMode::Prefer => is_secure,
                _ => false,
            };
            let connection = match authenticate(connection).await {
                Err(ConnectError::Refused(first)) if first.code == sqlstate::INVALID_AUTHORIZATION && has_other_way => {
                    let second = async { authenticate(self.open(endpoint, tls.filter(|_| !is_secure)).await?).await };
                    second.await.map_err(|second| more_telling(first, second))?
                }
                outcome => outcome?,
            };
            // A refusal from here on, such as NOLOGIN, has nothing to do with TLS.
            login::finish(connection, target, endpoint, profile).await
        };
        let limit = self.config.settings.server_connect_timeout;
        self.threads.within(limit, attempts).await.unwrap_or(Err(ConnectError::Timeout))
    }

    /// With a connector, TLS is required.
    pub(super) async fn open(&self, endpoint: &Endpoint, tls: Option<&Connector>) -> Result<Connection, ConnectError> {
        let connection = self.negotiate(endpoint, tls).await?;
        if tls.is_some() && connection.stream.tls().is_none() { Err(ConnectError::NoTls) } else { Ok(connection) }
    }

    /// The connection is plain if the server declines TLS.
    async fn negotiate(&self, endpoint: &Endpoint, tls: Option<&Connector>) -> Result<Connection, ConnectError> {
        let mut socket = Socket::connect(&endpoint.address, &self.config.settings).await?;
        let Some(tls) = tls else { return Ok(Connection::new(Stream::Plain(socket))) };
        let is_direct = tls.is_direct();
        if !is_direct && !request_tls(&mut socket).await? {
            return Ok(Connection::new(Stream::Plain(socket)));
        }
        let name = tls.server_name(&endpoint.host).map_err(io::Error::other)?;
        let handshake = tokio_rustls::TlsConnector::from(tls.config()).connect(name, socket).await;
        match handshake {
            Ok(stream) if !is_direct || stream.get_ref().1.alpn_protocol() == Some(tls::ALPN) => {
                Ok(Connection::new(Stream::Tls(Box::new(stream.into()))))
            }
            // An older server takes the handshake for a bad start-up packet, and hangs up.
            Err(error) if !is_direct || error.kind() == io::ErrorKind::InvalidData => Err(error.into()),
            _ => Err(io::Error::other("sslnegotiation is direct, which needs PostgreSQL 17 or later with TLS").into()),
        }
    }
}

/// Whether the server agrees.
async fn request_tls(socket: &mut Socket) -> io::Result<bool> {
    let mut request = BytesMut::new();
    startup::put_ssl_request(&mut request);
    socket.write_all(&request).await?;
    // Exactly one byte: anything behind it came unencrypted, from whoever is on the path.
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(io::Error::other("the server sent an error in reply to the request for TLS")),
    }
}

/// Of the failures with and without TLS, the one that is not just the server ruling that way out.
fn more_telling(first: Report, second: ConnectError) -> ConnectError {
    match second {
        ConnectError::NoTls => first.into(),
        // The file has this name in every language.
        ConnectError::Refused(second) if second.message.contains("pg_hba.conf") => first.into(),
        second => second,
    }
}
