//! Whole messages, for the conversations that the proxy holds by itself.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::{HEADER_LEN, Header, Report, startup};

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] Report),
}

#[derive(Debug)]
pub struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

#[derive(Debug, Clone, Copy)]
pub struct Frames {
    pub max_len: usize,
}

impl Decoder for Frames {
    type Item = Frame;
    type Error = CodecError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, CodecError> {
        let Some(Header { tag, len }) = Header::peek(input)? else { return Ok(None) };
        if len > self.max_len {
            let message = format!(
                "a message of type \"{}\" has {len} bytes, over the limit of {}",
                tag.escape_ascii(),
                self.max_len
            );
            return Err(Report::protocol(message).into());
        }
        Ok((input.len() >= len).then(|| {
            input.advance(HEADER_LEN);
            Frame { tag, body: input.split_to(len - HEADER_LEN).freeze() }
        }))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct StartupPackets;

impl Decoder for StartupPackets {
    type Item = BytesMut;
    type Error = CodecError;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<BytesMut>, CodecError> {
        Ok(startup::peek_len(input)?.filter(|&len| len <= input.len()).map(|len| input.split_to(len)))
    }
}
