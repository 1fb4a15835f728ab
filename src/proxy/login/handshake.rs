//! A connection's first packets: TLS if it wants that, and then a login or a cancel.

use std::io;
use std::mem::take;

use bytes::BytesMut;

use super::startup::Startup;
use super::unfinished::Ticket;
use crate::net::{Connection, Socket, Stream};
use crate::proxy::accept::Arrival;
use crate::setup::Setup;
use crate::tls::{ALPN, Acceptor};
use crate::wire::startup::{self, Packet, TLS_HANDSHAKE};
use crate::wire::{CodecError, Report, StartupPackets};

pub enum Opening {
    Login(Startup),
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

/// For a client that has sent a Terminate. It is told nothing, since it may have nobody left to take an error.
pub fn left() -> CodecError {
    io::Error::from(io::ErrorKind::UnexpectedEof).into()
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
    let (mut may_ask_ssl, mut may_ask_gss) = (true, true);
    loop {
        let connection = slot.as_mut().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        let packet = ticket.guard(connection.next(StartupPackets)).await;
        if packet.is_err() && startup::is_terminate(connection.unread()) {
            return Err(left());
        }
        let packet = packet?;
        ticket.note_progress();
        let (asked_for, acceptor) = match startup::read(&packet)? {
            Packet::Cancel { pid, secret } => return Ok(Opening::Cancel { pid, secret: secret.into() }),
            Packet::Login { minor_version, parameters } => {
                let (settings, stream) = (setup.settings(), &connection.stream);
                return Ok(Opening::Login(Startup::read(
                    minor_version,
                    parameters,
                    settings,
                    stream,
                    &arrival.address,
                )?));
            }
            Packet::Ssl if take(&mut may_ask_ssl) => ("SSL", acceptor.filter(|_| connection.stream.tls().is_none())),
            Packet::Gss if take(&mut may_ask_gss) => ("GSSAPI encryption", None),
            request => return Err(startup::out_of_turn(&request).into()),
        };
        if startup::is_terminate(connection.unread()) {
            return Err(left());
        }
        // Bytes that did not wait for the answer may be someone else's.
        let spoke_early = !connection.unread().is_empty();
        connection.send(&mut BytesMut::from(if acceptor.is_some() { "S" } else { "N" })).await?;
        if spoke_early {
            return Err(Report::protocol(format!("received unencrypted data after {asked_for} request")).into());
        }
        if let Some(acceptor) = acceptor {
            may_ask_gss = false;
            ticket.guard(Box::pin(secure(slot, acceptor))).await?;
        }
    }
}

async fn secure(slot: &mut Option<Connection>, acceptor: &Acceptor) -> Result<(), CodecError> {
    if let Some(Stream::Plain(socket)) = slot.take().map(|connection| connection.stream) {
        let stream = tokio_rustls::TlsAcceptor::from(acceptor.config()).accept(socket).await?;
        *slot = Some(Connection::new(Stream::Tls(Box::new(stream.into()))));
    }
    Ok(())
}
