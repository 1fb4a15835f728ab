//! The client's half of SCRAM-SHA-256. It keeps the salted password, so a login costs it no key stretching.

use std::cell::OnceCell;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::PASSWORD;
use rig::frontend::message;

use super::connection::Connection;
use crate::Outcome;

const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

#[derive(Default)]
pub struct Scram {
    salted_password: OnceCell<Option<[u8; 32]>>,
}

impl Scram {
    pub async fn prove(&self, connection: &mut Connection) -> Outcome<()> {
        step(connection, SASL).await?;
        let first = format!("n=,r={}", STANDARD.encode(rand::random::<[u8; 18]>()));
        let length = (first.len() as u32 + 3).to_be_bytes();
        connection.send(&message(b'p', &[b"SCRAM-SHA-256\0", &length[..], b"n,,", first.as_bytes()].concat())).await?;
        let challenge = step(connection, SASL_CONTINUE).await?;
        let last = self.answer(&first, &challenge).ok_or("fails: a malformed SCRAM challenge")?;
        connection.send(&message(b'p', last.as_bytes())).await?;
        step(connection, SASL_FINAL).await.map(drop)
    }

    fn answer(&self, first: &str, challenge: &str) -> Option<String> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let salted_password = self.salted_password.get_or_init(|| {
            let (rounds, salt, mut key) = (field("i=")?.parse().ok()?, STANDARD.decode(field("s=")?).ok()?, [0; 32]);
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, PASSWORD.as_bytes(), &mut key);
            Some(key)
        });
        let client_key = sign(salted_password.as_ref()?, "Client Key");
        let stored_key = digest::digest(&digest::SHA256, client_key.as_ref());
        let last = format!("c=biws,r={}", field("r=")?);
        let signature = sign(stored_key.as_ref(), &format!("{first},{challenge},{last}"));
        let proof: Vec<_> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        Some(format!("{last},p={}", STANDARD.encode(proof)))
    }
}

/// The text of the next message, which must be this authentication request.
async fn step(connection: &mut Connection, code: u32) -> Outcome<String> {
    let kind = connection.read().await?;
    let text = connection.body.strip_prefix(&code.to_be_bytes()).filter(|_| kind == b'R');
    Ok(String::from_utf8_lossy(text.ok_or("fails: the login is not SCRAM")?).into_owned())
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}
