//! A connection's first packets: TLS if it wants that, and then a login or a cancel.

use std::io;

use bytes::BytesMut;

use super::request::Request;
use super::unfinished::Ticket;
use crate::config::SslMode;
use crate::net::{Connection, Socket, Stream};
use crate::proxy::accept::Arrival;
use crate::setup::Setup;
use crate::tls::{ALPN, Acceptor};
use crate::wire::startup::{self, Packet, TLS_HANDSHAKE};
use crate::wire::{CodecError, Report, StartupPackets, sqlstate};

pub enum Opening {
    Login(Request),
    Cancel { pid: u32, secret: Vec<u8> },
}

/// There is no connection if TLS failed, and then the client cannot be told anything.
pub async fn open(
    socket: Socket,
    setup: &Setup,
    arrival: &Arrival,
    ticket: &mut Ticket,
) -> (Option<Connection>, Result<Opening, CodecError>) {
    let mut connection = Some(Connection::new(Stream::Plain(socket)));
    let opening = converse(&mut connection, setup, arrival, ticket).await;
    (connection, opening)
}

async fn converse(
    slot: &mut Option<Connection>,
    setup: &Setup,
    arrival: &Arrival,
    ticket: &mut Ticket,
) -> Result<Opening, CodecError> {
    let acceptor = setup.acceptor.as_ref().filter(|_| arrival.address.ip().is_some());
    if let Some((acceptor, connection)) = acceptor.zip(slot.as_mut())
        && ticket.guard(async { Ok(connection.stream.socket_mut().peek().await?) }).await? == Some(TLS_HANDSHAKE)
    {
        ticket.note_progress();
        ticket.guard(Box::pin(secure(slot, acceptor))).await?;
        if slot.as_ref().and_then(|connection| connection.stream.tls()?.alpn_protocol()) != Some(ALPN) {
            return Err(Report::protocol(
                "received direct SSL connection request without ALPN protocol negotiation extension",
            )
            .into());
        }
    }
    // A client may ask for GSS and for TLS, once each.
    for _ in 0..3 {
        let connection = slot.as_mut().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        let packet = ticket.guard(connection.next(StartupPackets)).await?;
        ticket.note_progress();
        let is_secure = connection.stream.tls().is_some();
        match (startup::read(&packet)?, acceptor) {
            (Packet::Cancel { pid, secret }, _) => return Ok(Opening::Cancel { pid, secret: secret.into() }),
            (Packet::Login { .. }, Some(_))
                if !is_secure && !matches!(setup.settings().client_tls_sslmode, SslMode::Allow | SslMode::Prefer) =>
            {
                return Err(Report::fatal(sqlstate::INVALID_AUTHORIZATION, "SSL required (client_tls_sslmode)").into());
            }
            (Packet::Login { minor_version, parameters }, _) => {
                return Ok(Opening::Login(Request::read(minor_version, parameters, setup, &arrival.address)?));
            }
            (Packet::Ssl, Some(acceptor)) if !is_secure => {
                if !connection.unread().is_empty() {
                    return Err(Report::protocol("received unencrypted data after SSL request").into());
                }
                connection.send(&mut BytesMut::from("S")).await?;
                ticket.guard(Box::pin(secure(slot, acceptor))).await?;
            }
            (Packet::Ssl | Packet::Gss, _) => connection.send(&mut BytesMut::from("N")).await?,
        }
    }
    Err(Report::protocol("too many requests for encryption").into())
}

async fn secure(slot: &mut Option<Connection>, acceptor: &Acceptor) -> Result<(), CodecError> {
    if let Some(Stream::Plain(socket)) = slot.take().map(|connection| connection.stream) {
        let stream = tokio_rustls::TlsAcceptor::from(acceptor.config()).accept(socket).await?;
        *slot = Some(Connection::new(Stream::Tls(Box::new(stream.into()))));
    }
    Ok(())
}
