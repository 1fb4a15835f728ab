//! A client of the wire protocol that sends exactly the bytes it is given. It knows no passwords.

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use socket2::SockRef;

use crate::port::loopback;
use crate::{Message, PATIENCE, Reply, Report, frontend};

/// Dropping it closes the socket with no Terminate.
#[derive(Debug)]
pub struct Client {
    stream: BufReader<TcpStream>,
    port: u16,
    /// The body of the BackendKeyData.
    pub cancel_key: Vec<u8>,
    /// The latest ParameterStatus values.
    pub parameters: BTreeMap<String, String>,
    /// The channel and payload of each notification read so far.
    pub notifications: Vec<(String, String)>,
    /// The transaction status in the latest ReadyForQuery.
    pub status: char,
}

impl Client {
    /// Connects to a loopback port and sends nothing.
    #[track_caller]
    pub fn open(port: u16) -> Client {
        Client::over(TcpStream::connect(loopback(port)).expect("connect"))
    }

    /// For a connection that the caller made.
    pub fn over(stream: TcpStream) -> Client {
        let port = stream.peer_addr().map_or(0, |address| address.port());
        stream.set_nodelay(true).expect("set TCP_NODELAY");
        stream.set_read_timeout(Some(PATIENCE)).expect("set a read timeout");
        stream.set_write_timeout(Some(PATIENCE)).expect("set a write timeout");
        let (cancel_key, parameters, notifications) = Default::default();
        Client { stream: BufReader::new(stream), port, cancel_key, parameters, notifications, status: 'I' }
    }

    /// Logs in with these start-up parameters, or gives the FATAL that refused them.
    #[track_caller]
    pub fn login(port: u16, parameters: &[(&str, &str)]) -> Result<Client, Report> {
        let mut client = Client::open(port);
        let reply = client.send(&[frontend::startup(parameters)]).reply();
        if reply.status().is_some() { Ok(client) } else { Err(reply.fatal()) }
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// Sends the parts in one write.
    #[track_caller]
    pub fn send(&mut self, parts: &[Vec<u8>]) -> &mut Client {
        self.try_send(&parts.concat()).expect("send");
        self
    }

    pub fn try_send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket().write_all(bytes)
    }

    /// Sends `bytes` in writes of the sizes that `size` gives, leaving the peer time to read each alone.
    #[track_caller]
    pub fn send_in_pieces(&mut self, mut bytes: &[u8], mut size: impl FnMut() -> usize) -> &mut Client {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(size().clamp(1, bytes.len()));
            self.try_send(piece).expect("send");
            bytes = rest;
            std::thread::sleep(Duration::from_micros(100));
        }
        self
    }

    /// Whether a read would find bytes, or the end of the connection, at once.
    pub fn has_input(&self) -> bool {
        self.socket().set_nonblocking(true).expect("set O_NONBLOCK");
        let quiet = self.socket().peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.socket().set_nonblocking(false).expect("clear O_NONBLOCK");
        !quiet || !self.stream.buffer().is_empty()
    }

    /// The next bytes, or `None` if the connection ends first.
    #[track_caller]
    pub fn read_bytes(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.stream.read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(error) => panic!("no reply within {PATIENCE:?}: {error}"),
        }
    }

    /// The next message, or `None` at the end of the connection.
    #[track_caller]
    pub fn read(&mut self) -> Option<Message> {
        let header = self.read_bytes(5)?;
        let length = u32::from_be_bytes([header[1], header[2], header[3], header[4]]) as usize;
        let message = Message { kind: header[0], body: self.read_bytes(length - 4)? };
        let pair = || <[String; 2]>::try_from(message.strings()).expect("two strings").into();
        match message.kind {
            b'K' => self.cancel_key = message.body.clone(),
            b'S' => self.parameters.extend([pair()]),
            b'A' => self.notifications.push(pair()),
            b'Z' => self.status = message.body[0] as char,
            _ => {}
        }
        Some(message)
    }

    /// Reads up to and including the first message of one of these kinds.
    #[track_caller]
    pub fn read_until(&mut self, kinds: &[u8]) -> Reply {
        let mut messages: Vec<Message> = Vec::new();
        while !messages.last().is_some_and(|last| kinds.contains(&last.kind))
            && let Some(message) = self.read()
        {
            messages.push(message);
        }
        Reply { messages }
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.read_until(b"Z")
    }

    /// Sends a simple Query without waiting for its reply.
    #[track_caller]
    pub fn start(&mut self, sql: impl AsRef<[u8]>) -> &mut Client {
        self.send(&[frontend::query(sql)])
    }

    /// A simple Query, which may fail.
    #[track_caller]
    pub fn query(&mut self, sql: impl AsRef<[u8]>) -> Reply {
        self.start(sql).reply()
    }

    /// A simple Query that must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: impl AsRef<[u8]>) -> Reply {
        self.query(sql).ok()
    }

    #[track_caller]
    pub fn value(&mut self, sql: impl AsRef<[u8]>) -> String {
        self.query(sql).value()
    }

    /// Sends the messages and a Sync, and reads the reply.
    #[track_caller]
    pub fn sync(&mut self, messages: &[Vec<u8>]) -> Reply {
        self.send(&[messages.concat(), frontend::sync()]).reply()
    }

    /// Runs SQL as the unnamed statement, with text parameters.
    #[track_caller]
    pub fn execute(&mut self, sql: impl AsRef<[u8]>, values: &[&str]) -> Reply {
        self.sync(&[frontend::unnamed(sql, values)])
    }

    /// The pid of the backend that serves the next statement.
    #[track_caller]
    pub fn pid(&mut self) -> u32 {
        self.value("select pg_catalog.pg_backend_pid()").parse().expect("a pid")
    }

    /// Sends a CancelRequest and, as libpq does, waits for its connection to close.
    #[track_caller]
    pub fn cancel(&self) {
        let answer = Client::open(self.port).send(&[frontend::cancel_request(&self.cancel_key)]).read_bytes(1);
        assert_eq!(answer, None, "a CancelRequest gets no answer");
    }

    /// Leaves politely.
    pub fn close(mut self) {
        let _ = self.try_send(&frontend::terminate());
    }

    /// Leaves with a TCP reset.
    pub fn crash(self) {
        SockRef::from(self.socket()).set_linger(Some(Duration::ZERO)).expect("set SO_LINGER");
    }
}
