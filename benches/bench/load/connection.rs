//! One client's socket. Rows are counted and skipped, so that the generator takes little of the core.

use rig::Message;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::Outcome;

const BUFFER: usize = 32 * 1024;
/// Enough for any login message, error or value that is checked.
const KEPT: usize = 1024;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// The start of the latest message's body.
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Answer {
    /// DataRow and CopyData messages.
    pub rows: usize,
    /// The start of the first row's first value.
    pub value: String,
}

impl Answer {
    pub fn has_rows(&self, wanted: usize) -> Outcome<()> {
        if self.rows == wanted { Ok(()) } else { Err(format!("wrong answer: {} rows, not {wanted}", self.rows)) }
    }

    pub fn is(&self, wanted: &str) -> Outcome<()> {
        if self.value == wanted { Ok(()) } else { Err(format!("wrong answer: {:?}, not {wanted:?}", self.value)) }
    }
}

pub fn broken(error: std::io::Error) -> String {
    format!("fails: {error}")
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Connection {
        Connection { stream: BufReader::with_capacity(BUFFER, stream), body: Vec::new() }
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.stream.write_all(bytes).await.map_err(broken)?;
        self.stream.flush().await.map_err(broken)
    }

    /// Reads a message and gives its kind. An ErrorResponse is a failure.
    pub async fn read(&mut self) -> Outcome<u8> {
        let mut header = [0; 5];
        self.stream.read_exact(&mut header).await.map_err(broken)?;
        let [kind, length @ ..] = header;
        let mut left = (u32::from_be_bytes(length) as usize).saturating_sub(4);
        self.body.clear();
        while left > 0 {
            let bytes = self.stream.fill_buf().await.map_err(broken)?;
            let taken = bytes.len().min(left);
            if taken == 0 {
                return Err("fails: the connection ended inside a message".into());
            }
            self.body.extend_from_slice(&bytes[..taken.min(KEPT - self.body.len())]);
            self.stream.consume(taken);
            left -= taken;
        }
        if kind == b'E' {
            let report = Message { kind, body: [&self.body[..], &[0]].concat() }.report();
            return Err(format!("fails: {} {}", report.code, report.text));
        }
        Ok(kind)
    }

    /// Reads up to and including a message of the kind `last`.
    pub async fn read_until(&mut self, last: u8) -> Outcome<Answer> {
        let mut answer = Answer::default();
        loop {
            let kind = self.read().await?;
            if let (b'D', 0, [_, _, a, b, c, d, rest @ ..]) = (kind, answer.rows, &self.body[..]) {
                let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
                answer.value = String::from_utf8_lossy(&rest[..length.min(rest.len())]).into_owned();
            }
            answer.rows += usize::from(matches!(kind, b'D' | b'd'));
            if kind == last {
                return Ok(answer);
            }
        }
    }

    /// One round trip.
    pub async fn ask(&mut self, request: &[u8]) -> Outcome<Answer> {
        self.send(request).await?;
        self.read_until(b'Z').await
    }
}
