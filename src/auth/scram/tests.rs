//! Each role against the exchange in RFC 7677, and the two against each other.

use proptest::prelude::*;

use super::*;
use crate::auth::Credential;

const CLIENT_FIRST: &[u8] = b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const SERVER_FIRST: &[u8] = b"r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const CLIENT_FINAL: &[u8] =
    b"c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_FINAL: &[u8] = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
const VERIFIER: &[u8] = b"SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$\
    WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";

fn password(text: &str) -> ClientSecret {
    ClientSecret::Password(Credential::plain(text.as_bytes()))
}

fn rfc_client(secret: ClientSecret) -> (AwaitingChallenge, Vec<u8>) {
    AwaitingChallenge::with_nonce(secret, &[SCRAM_SHA_256], None, "user", "rOprNGfwEbeRWgbNEkqO".into()).unwrap()
}

fn rfc_server(first: &[u8]) -> Result<(AwaitingProof, Vec<u8>), ScramError> {
    let verifier = Verifier::parse(VERIFIER).unwrap();
    AwaitingProof::with_nonce(verifier, None, SCRAM_SHA_256.as_bytes(), first, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0")
}

fn rfc_keys() -> ClientSecret {
    ClientSecret::Keys(rfc_server(CLIENT_FIRST).unwrap().0.finish(CLIENT_FINAL).unwrap().0)
}

fn log_in(
    secret: ClientSecret,
    stored: Option<&[u8]>,
    offered: &[&str],
    [seen, real]: [Option<&[u8]>; 2],
) -> Result<(), ScramError> {
    let stored = stored.map(Credential::parse);
    let (client, first) = AwaitingChallenge::start(secret, offered, seen)?;
    let (server, challenge) =
        AwaitingProof::start("ann", stored.as_ref(), 8, real, client.mechanism().as_bytes(), &first)?;
    let (client, proof) = client.respond(&challenge)?;
    client.finish(&server.finish(&proof)?.1)
}

fn log_in_unbound(secret: ClientSecret, stored: Option<&[u8]>) -> Result<(), ScramError> {
    log_in(secret, stored, mechanisms(None), [None, None])
}

#[test]
fn the_client_reproduces_the_rfc_exchange_from_a_password_or_from_recovered_keys() {
    for secret in [password("pencil"), rfc_keys()] {
        let (client, first) = rfc_client(secret);
        assert_eq!(first, CLIENT_FIRST);
        let (client, proof) = client.respond(SERVER_FIRST).unwrap();
        assert_eq!(proof, CLIENT_FINAL);
        assert_eq!(client.finish(SERVER_FINAL), Ok(()));
    }
}

#[test]
fn the_server_reproduces_the_rfc_exchange() {
    let (server, challenge) = rfc_server(CLIENT_FIRST).unwrap();
    assert_eq!(challenge, SERVER_FIRST);
    assert_eq!(server.finish(CLIENT_FINAL).unwrap().1, SERVER_FINAL);
}

#[test]
fn recovered_keys_work_only_where_the_verifier_is_the_same() {
    assert_eq!(log_in_unbound(rfc_keys(), Some(VERIFIER)), Ok(()));
    assert_eq!(log_in_unbound(rfc_keys(), Some(b"pencil")), Err(ScramError::DifferentVerifier));
}

#[test]
fn a_user_who_cannot_log_in_fails_like_a_wrong_password() {
    assert_eq!(log_in_unbound(password("right"), Some(b"right")), Ok(()));
    for stored in [Some(&b"other"[..]), None, Some(b""), Some(b"md545f2603610af569b6155c45067268c6b")] {
        assert_eq!(log_in_unbound(password("right"), stored), Err(ScramError::WrongPassword));
    }
}

#[test]
fn the_challenge_does_not_show_whether_a_user_exists() {
    let parameters = |user, credential| {
        let (_, challenge) = AwaitingProof::start(user, credential, 8, None, b"SCRAM-SHA-256", CLIENT_FIRST).unwrap();
        message::split_at_comma(&challenge).unwrap().1.to_vec()
    };
    let credential = Credential::plain(b"secret");
    assert_eq!(parameters("ann", None), parameters("ann", Some(&credential)));
    assert_ne!(parameters("ann", None), parameters("bob", None));
}

#[test]
fn channel_binding_notices_another_certificate_or_a_removed_offer() {
    let (real, forged) = (Some(&b"real"[..]), Some(&b"forged"[..]));
    let attempt = |offered, ends| log_in(password("pw"), Some(b"pw"), offered, ends);
    assert_eq!(attempt(mechanisms(real), [real, real]), Ok(()));
    assert_eq!(attempt(mechanisms(real), [None, real]), Ok(()));
    assert_eq!(attempt(mechanisms(None), [real, None]), Ok(()));
    assert_eq!(attempt(mechanisms(real), [forged, real]), Err(ScramError::ChannelBinding));
    assert_eq!(attempt(mechanisms(None), [forged, real]), Err(ScramError::Downgrade));
    assert_eq!(attempt(mechanisms(real), [real, None]), Err(ScramError::NoMechanism));
}

#[test]
fn a_replayed_proof_is_refused() {
    let stored = Credential::parse(VERIFIER);
    let (server, _) = AwaitingProof::start("user", Some(&stored), 8, None, b"SCRAM-SHA-256", CLIENT_FIRST).unwrap();
    assert_eq!(server.finish(CLIENT_FINAL).err(), Some(ScramError::Nonce));
}

#[test]
fn the_client_refuses_a_server_that_misbehaves() {
    let respond = |challenge: &[u8]| rfc_client(password("pencil")).0.respond(challenge).map(|(state, _)| state);
    assert_eq!(respond(b"r=other,s=AAAA,i=1").err(), Some(ScramError::Nonce));
    assert_eq!(respond(b"r=rOprNGfwEbeRWgbNEkqOx,s=AAAA,i=0").err(), Some(ScramError::Iterations(0)));
    assert_eq!(respond(b"r=rOprNGfwEbeRWgbNEkqOx,s=AAAA,i=1000001").err(), Some(ScramError::Iterations(1_000_001)));
    let impostor = respond(b"r=rOprNGfwEbeRWgbNEkqOx,s=AAAA,i=1").unwrap();
    assert_eq!(impostor.finish(SERVER_FINAL), Err(ScramError::ServerSignature));
}

fn damaged(message: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
    (0..message.len(), any::<u8>(), any::<bool>()).prop_map(move |(at, byte, cut)| {
        let mut message = message.to_vec();
        message[at] ^= byte.max(1);
        message.truncate(if cut { at } else { usize::MAX });
        message
    })
}

proptest! {
    #[test]
    fn damage_to_any_message_fails_the_exchange(
        client_first in damaged(CLIENT_FIRST),
        server_first in damaged(SERVER_FIRST),
        client_final in damaged(CLIENT_FINAL),
        server_final in damaged(SERVER_FINAL),
    ) {
        let server = |first, last| rfc_server(first).and_then(|(server, _)| server.finish(last));
        let client = |first, last| rfc_client(rfc_keys()).0.respond(first).and_then(|(client, _)| client.finish(last));
        prop_assert!(server(&client_first, CLIENT_FINAL).is_err());
        prop_assert!(server(CLIENT_FIRST, &client_final).is_err());
        prop_assert!(client(&server_first, SERVER_FINAL).is_err());
        prop_assert!(client(SERVER_FIRST, &server_final).is_err());
    }
}
