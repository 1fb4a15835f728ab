//! Has a client prove who it is. An unknown user goes through the same steps as a wrong password.

use bytes::Bytes;
use pgwire::messages::startup::Authentication;

use super::judgement::{Admission, Judgement};
use super::{Login, handshake};
use crate::auth::scram::{self, AwaitingProof};
use crate::auth::{Credential, Demand, PasswordMethod, ScramError, ScramKeys};
use crate::backend::Secrets;
use crate::wire::request::{PASSWORD, TERMINATE};
use crate::wire::{CodecError, Cursor, Frame, Frames, Report, put};

/// Twice the longest password that PostgreSQL takes.
const FRAMES: Frames = Frames { max_len: 128 << 10 };

/// Also returns what the login has shown that could log in to the server.
pub async fn run(login: &mut Login<'_>) -> Result<(Admission, Secrets), CodecError> {
    let judgement = Judgement::make(&login.proxy.pooler, &login.startup.request).await?;
    let demand = judgement.demand();
    let mut secrets = Secrets { credential: demand.credential_from_server().cloned(), keys: None };
    if let Some(method) = demand.exchange() {
        Box::pin(with_password(login, method, demand, &mut secrets)).await?;
    }
    Ok((judgement.confirm().await?, secrets))
}

async fn with_password(
    login: &mut Login<'_>,
    method: PasswordMethod,
    demand: &Demand,
    secrets: &mut Secrets,
) -> Result<(), CodecError> {
    let (user, credential) = (login.startup.request.user(), demand.credential());
    let is_right = match method {
        PasswordMethod::Cleartext => {
            let response = ask(login, Authentication::CleartextPassword).await?;
            let password = Cursor(&response).cstr().ok_or_else(|| Report::malformed("password"))?;
            secrets.credential = Some(Credential::plain(password));
            demand.accepts(password)
        }
        PasswordMethod::Md5 => {
            let salt: [u8; 4] = rand::random();
            let response = ask(login, Authentication::MD5Password(salt.into())).await?;
            let name = login.startup.request.user_as_given();
            credential
                .zip(Cursor(&response).cstr())
                .is_some_and(|(credential, response)| credential.check_md5(name, salt, response))
        }
        PasswordMethod::Scram => {
            secrets.keys = exchange_scram(login, credential).await?;
            secrets.keys.is_some()
        }
    };
    if demand.is_unknown_user() {
        tracing::info!("C-{}: no such user: {user}", login.arrival.id);
    }
    if is_right { Ok(()) } else { Err(demand.wrong_password(user).into()) }
}

/// `None` for a wrong password.
async fn exchange_scram(
    login: &mut Login<'_>,
    credential: Option<&Credential>,
) -> Result<Option<ScramKeys>, CodecError> {
    // The one of the handshake, whose certificate the client saw.
    let setup = login.setup.clone();
    let end_point = setup
        .acceptor
        .as_ref()
        .filter(|_| login.connection.stream.tls().is_some())
        .and_then(|acceptor| acceptor.end_point());
    let offered = scram::mechanisms(end_point).iter().map(|&name| name.into()).collect();
    let response = ask(login, Authentication::SASL(offered)).await?;
    let mut cursor = Cursor(&response);
    let (mechanism, first) =
        cursor.cstr().zip(cursor.value().flatten()).ok_or_else(|| Report::malformed("SASLInitialResponse"))?;
    let (iterations, broken) =
        (setup.settings().scram_iterations as u32, |error: ScramError| Report::protocol(error.to_string()));
    let (state, challenge) =
        AwaitingProof::start(login.startup.request.user(), credential, iterations, end_point, mechanism, first)
            .map_err(broken)?;
    match state.finish(&ask(login, Authentication::SASLContinue(challenge.into())).await?) {
        Ok((keys, signature)) => {
            put(&mut login.out, Authentication::SASLFinal(signature.into()));
            Ok(Some(keys))
        }
        Err(ScramError::WrongPassword) => Ok(None),
        Err(error) => Err(broken(error).into()),
    }
}

async fn ask(login: &mut Login<'_>, question: Authentication) -> Result<Bytes, CodecError> {
    put(&mut login.out, question);
    login.connection.send(&mut login.out).await?;
    match login.connection.next(FRAMES).await? {
        Frame { tag: PASSWORD, body } => Ok(body),
        Frame { tag: TERMINATE, .. } => Err(handshake::left()),
        Frame { tag, .. } => {
            Err(Report::protocol(format!("expected password response, got message type {tag}")).into())
        }
    }
}
