//! Logs in to a server.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use pgwire::messages::startup::{Authentication, SASLInitialResponse};
use pgwire::messages::{DecodeContext, Message};

use super::{Backend, CancelKey, ConnectError, Endpoint, Secrets, Target};
use crate::auth::scram::{AwaitingChallenge, ClientSecret};
use crate::auth::{Credential, ScramError};
use crate::config::ChannelBinding;
use crate::net::Connection;
use crate::session::{Link, Profile, ServerState, Vars};
use crate::wire::request::PASSWORD;
use crate::wire::{Frame, Frames, Report, put, put_frame, reply, sqlstate, startup};

/// The server drops a vanished proxy 55 to 60 s after the cut, whenever that came. By then the proxy
/// has told its holders.
const KEEPALIVES: [(&str, &str); 3] =
    [("tcp_keepalives_idle", "5"), ("tcp_keepalives_interval", "5"), ("tcp_keepalives_count", "11")];

const FRAMES: Frames = Frames { max_len: 1 << 20 };

fn refusal(message: impl Into<String>) -> ConnectError {
    Report::fatal(
        sqlstate::INVALID_AUTHORIZATION,
        format!("lockkeeper cannot log in to the server: {}", message.into()),
    )
    .into()
}

impl From<ScramError> for ConnectError {
    fn from(error: ScramError) -> ConnectError {
        refusal(error.to_string())
    }
}

/// The login as far as the server's AuthenticationOk.
pub async fn authenticate(
    mut connection: Connection,
    target: &Target,
    secrets: &Secrets,
    extra: Option<&Vars>,
) -> Result<Connection, ConnectError> {
    let fixed = [("user", target.user.as_str()), ("database", &target.dbname)].into_iter().chain(KEEPALIVES);
    let fixed = fixed.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let mut out = BytesMut::new();
    startup::put_login(&mut out, fixed.chain(target.parameters.iter()).chain(extra.into_iter().flat_map(Vars::iter)));
    connection.send(&mut out).await?;
    prove(&mut connection, target, secrets).await?;
    Ok(connection)
}

/// The rest of the login, in which the server may still refuse the role, the database or a setting.
pub async fn finish(
    mut connection: Connection,
    target: &Target,
    endpoint: &Endpoint,
    profile: &Profile,
) -> Result<Backend, ConnectError> {
    let (mut state, mut key) = (ServerState::new(target.user.as_bytes(), profile), Bytes::new());
    loop {
        let Frame { tag, body } = next(&mut connection).await?;
        match tag {
            reply::PARAMETER_STATUS => state.note_parameter(&body),
            reply::BACKEND_KEY => key = Bytes::copy_from_slice(&body),
            reply::READY => break,
            _ => return Err(unexpected()),
        }
    }
    state.set_pid(key.first_chunk().map_or(0, |pid| u32::from_be_bytes(*pid)));
    let link = Link::new(state);
    let tls = connection.stream.tls().and(target.tls.clone());
    let key = Arc::new(CancelKey { endpoint: endpoint.clone(), key, tls });
    Ok(Backend { connection, link, key, abandonment: Default::default() })
}

fn unexpected() -> ConnectError {
    refusal("it sent a message that does not belong in a login")
}

async fn next(connection: &mut Connection) -> Result<Frame, ConnectError> {
    loop {
        match connection.next(FRAMES).await? {
            Frame { tag: reply::NOTICE, .. } => {}
            Frame { tag: reply::ERROR, body } => return Err(Report::decode(&body).into()),
            frame => return Ok(frame),
        }
    }
}

/// Sends `out`, and reads what the server asks for next.
async fn exchange(connection: &mut Connection, out: &mut BytesMut) -> Result<Authentication, ConnectError> {
    connection.send(out).await?;
    let Frame { tag: reply::AUTHENTICATION, body } = next(connection).await? else { return Err(unexpected()) };
    Authentication::decode_body(&mut body[..].into(), body.len() + 4, &DecodeContext::default())
        .map_err(|error| refusal(error.to_string()))
}

async fn prove(connection: &mut Connection, target: &Target, secrets: &Secrets) -> Result<(), ConnectError> {
    let (credential, out) = (secrets.credential.as_ref(), &mut BytesMut::new());
    let wrong_type = |method| {
        refusal(format!(
            "wrong password type: it asks for {method}, and no such password is on file for \"{}\"",
            target.user
        ))
    };
    match exchange(connection, out).await? {
        Authentication::SASL(offered) => scram(connection, target, secrets, &offered).await?,
        _ if target.channel_binding == ChannelBinding::Require => {
            return Err(refusal("channel_binding is require, and it does not use SCRAM"));
        }
        Authentication::Ok => return Ok(()),
        Authentication::CleartextPassword => {
            let password = credential.and_then(Credential::password).ok_or_else(|| wrong_type("a plain password"))?;
            put_frame(out, PASSWORD, &[password, b"\0"]);
        }
        Authentication::MD5Password(salt) => {
            let response = credential
                .zip(salt.try_into().ok())
                .and_then(|(credential, salt)| credential.md5_response(&target.user, salt));
            put_frame(out, PASSWORD, &[response.ok_or_else(|| wrong_type("MD5"))?.as_bytes(), b"\0"]);
        }
        _ => return Err(refusal("it asks for an authentication method that lockkeeper does not have")),
    }
    if exchange(connection, out).await? == Authentication::Ok { Ok(()) } else { Err(unexpected()) }
}

async fn scram(
    connection: &mut Connection,
    target: &Target,
    secrets: &Secrets,
    offered: &[String],
) -> Result<(), ConnectError> {
    let password =
        secrets.credential.clone().filter(|credential| credential.password().is_some()).map(ClientSecret::Password);
    let secret = password.or_else(|| secrets.keys.clone().map(ClientSecret::Keys)).ok_or(ScramError::NoPassword)?;
    let certificate =
        connection.stream.peer_certificate().filter(|_| target.channel_binding != ChannelBinding::Disable);
    let end_point = certificate.and_then(|certificate| crate::tls::end_point_hash(certificate));
    let (state, first) = AwaitingChallenge::start(secret, offered, end_point.as_deref())?;
    if target.channel_binding == ChannelBinding::Require && !state.mechanism().ends_with("-PLUS") {
        return Err(refusal("channel_binding is require, and it does not offer channel binding"));
    }
    let out = &mut BytesMut::new();
    put(out, SASLInitialResponse::new(state.mechanism().into(), Some(first.into())));
    let Authentication::SASLContinue(challenge) = exchange(connection, out).await? else { return Err(unexpected()) };
    let (state, proof) = state.respond(&challenge)?;
    put_frame(out, PASSWORD, &[&proof]);
    let Authentication::SASLFinal(signature) = exchange(connection, out).await? else { return Err(unexpected()) };
    Ok(state.finish(&signature)?)
}
