//! What `http_listen` serves, and `--health`. tests/browser has the tests of the page itself.

mod health;
mod limits;
mod logins;
pub mod metrics;
mod page;

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rig::{Launch, PATIENCE, Port, Proxy, Rig, Setup};

pub struct Web(Port);

struct Response {
    status: u16,
    /// In lower case.
    head: String,
    body: String,
}

fn start(setup: Setup) -> (Rig, Web) {
    let web = Web(Port::reserve());
    let rig = setup.set("http_listen", web.address()).start();
    rig.proxy().wait_for_log("the web page and the metrics are at");
    (rig, web)
}

/// For what `setup()` cannot arrange.
pub fn start_with(launch: Launch) -> (Proxy, Web) {
    let web = Web(Port::reserve());
    let proxy = launch.env("LOCKKEEPER_HTTP_LISTEN", web.address()).start();
    proxy.wait_for_log("the web page and the metrics are at");
    (proxy, web)
}

impl Web {
    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.0.number())
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).expect("connect to http_listen");
        stream.set_read_timeout(Some(PATIENCE)).expect("set a timeout");
        stream
    }

    fn send(&self, request: &str) -> Response {
        Web::exchange(self.connect(), request)
    }

    fn exchange(mut stream: TcpStream, request: &str) -> Response {
        let mut bytes = Vec::new();
        // A refusal may come, with a reset after it, before the whole request is written.
        _ = stream.write_all(request.as_bytes());
        _ = stream.read_to_end(&mut bytes);
        let text = String::from_utf8(bytes).expect("UTF-8");
        let (head, body) = text.split_once("\r\n\r\n").expect("a response");
        Response { status: head[9..12].parse().expect("a status"), head: head.to_lowercase(), body: body.into() }
    }

    fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }

    /// `login` is `user:password`.
    fn get_as(&self, login: &str, path: &str) -> Response {
        Web::get_over(self.connect(), login, path)
    }

    fn get_over(stream: TcpStream, login: &str, path: &str) -> Response {
        let login = STANDARD.encode(login);
        Web::exchange(
            stream,
            &format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\n\r\n"),
        )
    }
}
