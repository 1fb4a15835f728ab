//! Opens a connection to a server, with TLS as `sslmode` asks.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Backend, Endpoint, Secrets, Target, login};
use crate::config::{Config, SslMode};
use crate::net::{Connection, Socket, Stream};
use crate::session::Vars;
use crate::threads::Threads;
use crate::tls::{self, Connector};
use crate::wire::{CodecError, Report, sqlstate, startup};

#[derive(Debug, Clone, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(String),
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
    /// What a waiting client is told.
    pub fn report(&self) -> Report {
        match self {
            ConnectError::Refused(report) => report.clone().into_fatal(),
            _ => Report::fatal(sqlstate::CONNECTION_FAILURE, format!("lockkeeper cannot reach the server: {self}")),
        }
    }

    pub fn is_server_full(&self) -> bool {
        matches!(self, ConnectError::Refused(report) if report.code == sqlstate::TOO_MANY_CONNECTIONS)
    }

    /// Whether it may pass with nothing changed but time.
    pub fn is_passing(&self) -> bool {
        match self {
            ConnectError::Refused(report) => report.code.starts_with("57P") || self.is_server_full(),
            ConnectError::Unreachable(_) => true,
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
    /// `extra` goes into the start-up packet.
    pub async fn connect(
        &self,
        target: &Target,
        endpoint: &Endpoint,
        secrets: &Secrets,
        extra: Option<&Vars>,
    ) -> Result<Backend, ConnectError> {
        let attempt = async |tls: Option<&Arc<Connector>>| {
            let connection = self.open(endpoint, tls.map(|tls| &**tls)).await?;
            login::log_in(connection, target, endpoint, secrets, extra).await
        };
        let tls = target.tls.as_ref().filter(|_| endpoint.address.ip().is_some());
        let attempts = async {
            match target.sslmode {
                SslMode::Allow => match attempt(None).await {
                    Err(ConnectError::Refused(error))
                        if error.code == sqlstate::INVALID_AUTHORIZATION && tls.is_some() =>
                    {
                        attempt(tls)
                            .await
                            .map_err(|second| if let ConnectError::NoTls = second { error.into() } else { second })
                    }
                    first => first,
                },
                SslMode::Prefer => {
                    let (connection, _) = self.negotiate(endpoint, tls.map(|tls| &**tls)).await?;
                    let is_secure = connection.stream.tls().is_some();
                    match login::log_in(connection, target, endpoint, secrets, extra).await {
                        Err(ConnectError::Refused(error))
                            if error.code == sqlstate::INVALID_AUTHORIZATION && is_secure =>
                        {
                            attempt(None).await
                        }
                        first => first,
                    }
                }
                _ => attempt(tls).await,
            }
        };
        let limit = self.config.settings.server_connect_timeout;
        self.threads.within(limit, attempts).await.unwrap_or(Err(ConnectError::Unreachable("connect timeout".into())))
    }

    /// With a connector, TLS is required.
    pub(super) async fn open(&self, endpoint: &Endpoint, tls: Option<&Connector>) -> Result<Connection, ConnectError> {
        match self.negotiate(endpoint, tls).await? {
            (connection, true) => Ok(connection),
            (_, false) => Err(ConnectError::NoTls),
        }
    }

    /// Also says whether the server agreed to what was asked.
    async fn negotiate(
        &self,
        endpoint: &Endpoint,
        tls: Option<&Connector>,
    ) -> Result<(Connection, bool), ConnectError> {
        let mut socket = Socket::connect(&endpoint.address, &self.config.settings).await?;
        let Some(tls) = tls else { return Ok((Connection::new(Stream::Plain(socket)), true)) };
        let mut request = BytesMut::new();
        startup::put_ssl_request(&mut request);
        socket.write_all(&request).await?;
        // Exactly one byte: anything behind it came unencrypted, from whoever is on the path.
        match socket.read_u8().await? {
            b'S' => {
                let name = tls.server_name(&endpoint.host).map_err(io::Error::other)?;
                let stream = tokio_rustls::TlsConnector::from(tls.config()).connect(name, socket).await?;
                Ok((Connection::new(Stream::Tls(Box::new(stream.into()))), true))
            }
            b'N' => Ok((Connection::new(Stream::Plain(socket)), false)),
            _ => Err(ConnectError::Unreachable(
                "connect failed: the server sent an error in reply to the request for TLS".into(),
            )),
        }
    }
}
