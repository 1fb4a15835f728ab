//! Has a client prove who it is. An unknown user goes through the same steps as a wrong password.

use bytes::Bytes;
use pgwire::messages::startup::Authentication;

use super::Login;
use super::credentials::{self, Account};
use crate::auth::scram::{self, AwaitingProof};
use crate::auth::{Credential, CredentialKind, Method, Rule, ScramError, ScramKeys};
use crate::backend::Secrets;
use crate::config::{AuthType, Dialect};
use crate::pool::Replication;
use crate::tls;
use crate::wire::request::PASSWORD;
use crate::wire::{CodecError, Cursor, Frame, Frames, Report, put, sqlstate};

/// Twice the longest password that PostgreSQL takes.
const FRAMES: Frames = Frames { max_len: 128 << 10 };

fn denied(message: String) -> CodecError {
    Report::fatal(sqlstate::INVALID_AUTHORIZATION, message).into()
}

/// Returns what the login has shown that could log in to the server.
pub async fn run(login: &mut Login<'_>) -> Result<Secrets, CodecError> {
    let (request, setup) = (login.request, login.setup);
    let user = &request.user;
    let rule = setup.hba.as_ref().map(|_| find_rule(login)).transpose()?;
    let method = match setup.settings().auth_type {
        AuthType::Any
            if request.is_console
                || setup.config.database(&request.database).is_none_or(|entry| entry.user.is_some()) =>
        {
            return Ok(Secrets::default());
        }
        AuthType::Any => {
            return Err(denied(format!(
                "bouncer config error: auth_type any needs a user in the entry of database \"{}\"",
                request.database
            )));
        }
        AuthType::Trust => Method::Trust,
        AuthType::Plain => Method::Password,
        AuthType::Md5 => Method::Md5,
        AuthType::Scram => Method::ScramSha256,
        AuthType::Cert => Method::Cert,
        AuthType::Hba => rule.map_or(Method::Reject, |rule| rule.method),
    };
    if method == Method::Reject {
        return Err(denied(format!(
            "login rejected by auth_hba_file for user \"{user}\", database \"{}\"",
            request.database
        )));
    }
    let database = (!request.is_console).then_some(request.database.as_str());
    let account = match setup.credentials.get(user) {
        Some(credential) => Account::OnFile(credential.clone()),
        None => Box::pin(credentials::find(&login.proxy.pooler, setup, database, user)).await?,
    };
    let mut secrets =
        Secrets { credential: if let Account::OnServer(found) = &account { found.clone() } else { None }, keys: None };
    match method {
        Method::Trust | Method::Cert | Method::Peer | Method::Reject => {
            without_password(login, method, rule, &account)?
        }
        _ => Box::pin(with_password(login, method, &account, &mut secrets)).await?,
    }
    Ok(secrets)
}

fn find_rule<'a>(login: &Login<'a>) -> Result<&'a Rule, CodecError> {
    let (request, address, is_secure) =
        (login.request, &login.arrival.address, login.connection.stream.tls().is_some());
    let is_physical = request.replication == Some(Replication::Physical);
    let rule = login
        .setup
        .hba
        .as_ref()
        .and_then(|hba| hba.find(&request.database, &request.user, address.ip(), is_secure, is_physical));
    rule.ok_or_else(|| {
        let (host, encryption) =
            (address.host_and_port().0, if is_secure { "SSL encryption" } else { "no encryption" });
        denied(format!(
            "no auth_hba_file entry for host \"{host}\", user \"{}\", database \"{}\", {encryption}",
            request.user, request.database
        ))
    })
}

fn without_password(
    login: &Login<'_>,
    method: Method,
    rule: Option<&Rule>,
    account: &Account,
) -> Result<(), CodecError> {
    let (user, stream, config) = (&login.request.user, &login.connection.stream, &login.setup.config);
    let (name, identity) = match method {
        Method::Cert => {
            ("certificate", stream.peer_certificate().and_then(|certificate| tls::common_name(certificate)))
        }
        Method::Peer => {
            let uid = stream.socket().peer_uid().ok().filter(|_| login.arrival.address.ip().is_none());
            ("peer", uid.and_then(|uid| nix::unistd::User::from_uid(uid.into()).ok()?).map(|user| user.name))
        }
        _ => ("\"trust\"", Some(user.clone())),
    };
    let is_admitted = identity.is_some_and(|identity| match rule {
        Some(rule) if method != Method::Trust => rule.admits(&identity, user),
        _ => identity == *user,
    });
    match account {
        Account::Unknown { was_queried: true } if is_admitted => Err(denied(format!("no such user: \"{user}\""))),
        Account::Unknown { .. }
            if config.dialect == Dialect::Native && config.users.contains_key(user) && is_admitted =>
        {
            Ok(())
        }
        Account::OnFile(_) | Account::OnServer(_) if is_admitted => Ok(()),
        _ => Err(denied(format!("{name} authentication failed for user \"{user}\""))),
    }
}

async fn with_password(
    login: &mut Login<'_>,
    method: Method,
    account: &Account,
    secrets: &mut Secrets,
) -> Result<(), CodecError> {
    let (user, credential) = (&login.request.user, account.credential());
    let wants_scram = match account {
        Account::Unknown { was_queried: false } => login.setup.prefers_scram,
        _ => credential.is_none_or(|credential| credential.kind() == CredentialKind::Scram),
    };
    let is_right = match method {
        Method::Password => {
            let response = ask(login, Authentication::CleartextPassword).await?;
            let password = Cursor(&response).cstr().ok_or_else(|| Report::malformed("password"))?;
            secrets.credential = Some(Credential::plain(password));
            credential.is_some_and(|credential| credential.check_password(user, password))
        }
        Method::Md5 if !wants_scram => {
            let salt: [u8; 4] = rand::random();
            let response = ask(login, Authentication::MD5Password(salt.into())).await?;
            credential
                .zip(Cursor(&response).cstr())
                .is_some_and(|(credential, response)| credential.check_md5(user, salt, response))
        }
        _ => {
            secrets.keys = exchange_scram(login, credential).await?;
            secrets.keys.is_some()
        }
    };
    if is_right {
        return Ok(());
    }
    if let Account::Unknown { .. } = account {
        tracing::info!("C-{}: no such user: {user}", login.arrival.id);
    }
    let prefix = if method == Method::ScramSha256 { "SASL authentication failed: " } else { "" };
    Err(Report::fatal(
        sqlstate::INVALID_PASSWORD,
        format!("{prefix}password authentication failed for user \"{user}\""),
    )
    .into())
}

/// `None` for a wrong password.
async fn exchange_scram(
    login: &mut Login<'_>,
    credential: Option<&Credential>,
) -> Result<Option<ScramKeys>, CodecError> {
    let setup = login.setup;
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
        AwaitingProof::start(&login.request.user, credential, iterations, end_point, mechanism, first)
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
        Frame { tag, .. } => {
            Err(Report::protocol(format!("expected password response, got message type {tag}")).into())
        }
    }
}
