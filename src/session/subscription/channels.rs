//! The channels that a client listens on.

use std::sync::Arc;

/// One string of `name\0`, in the client's encoding and in the server's order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Channels(Arc<[u8]>);

impl<N: AsRef<[u8]>> FromIterator<N> for Channels {
    fn from_iter<I: IntoIterator<Item = N>>(names: I) -> Channels {
        let mut joined = Vec::new();
        for name in names {
            joined.extend_from_slice(name.as_ref());
            joined.push(0);
        }
        Channels(joined.into())
    }
}

impl Channels {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == 0).filter(|name| !name.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Appends `LISTEN` or `UNLISTEN` of a channel. No encoding has a double quote inside another character.
pub fn put_channel_command(sql: &mut Vec<u8>, verb: &str, channel: &[u8]) {
    let pieces: Vec<&[u8]> = channel.split(|&byte| byte == b'"').collect();
    sql.extend([verb.as_bytes(), b" \"", &pieces.join(&b"\"\""[..]), b"\";"].concat());
}
