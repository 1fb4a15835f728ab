//! Which request gets which response.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::login::{Logins, Refusal};
use super::state::State;
use super::{assets, exposition, health, metrics};
use crate::proxy::Proxy;

type Response = hyper::Response<Full<Bytes>>;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Routes {
    proxy: Arc<Proxy>,
    logins: Logins,
    state: Arc<State>,
}

impl Routes {
    pub fn start(proxy: Arc<Proxy>) -> Routes {
        Routes { logins: Logins::default(), state: State::start(proxy.pooler.clone()), proxy }
    }

    pub async fn answer(&self, request: &Parts, peer: IpAddr) -> Response {
        if request.method != Method::GET && request.method != Method::HEAD {
            let refusal = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served; act through the console");
            return with(refusal, header::ALLOW, "GET, HEAD");
        }
        let pooler = &self.proxy.pooler;
        let asset = match request.uri.path() {
            "/healthz" => return text(StatusCode::OK, "ok"),
            "/readyz" => {
                return match health::unready(pooler) {
                    None => text(StatusCode::OK, "ready"),
                    Some(reason) => text(StatusCode::SERVICE_UNAVAILABLE, &reason),
                };
            }
            "/metrics" => return outcome(exposition::MEDIA_TYPE, metrics::render(&self.proxy)),
            "/state" => None,
            path => match assets::find(path) {
                None => return text(StatusCode::NOT_FOUND, "not found; try /, /metrics, /healthz or /readyz"),
                asset => asset,
            },
        };
        let authorization = request.headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        match (self.logins.check(pooler, peer, authorization).await, asset) {
            (Err(refusal), _) => refuse(refusal),
            (Ok(()), Some((media_type, content))) => response(StatusCode::OK, media_type, content.into()),
            (Ok(()), None) => outcome("application/json", self.state.read().await),
        }
    }
}

fn refuse(refusal: Refusal) -> Response {
    match refusal {
        Refusal::NoLogin => ask_for_login("log in as a user of the console"),
        Refusal::Denied(report) => ask_for_login(&report.message),
        Refusal::TooSoon(wait) => {
            let seconds = wait.as_secs() + 1;
            let message = format!("too many logins from this address have failed; try again in {seconds} s");
            let mut response = text(StatusCode::TOO_MANY_REQUESTS, &message);
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
            response
        }
    }
}

fn ask_for_login(reason: &str) -> Response {
    let challenge = "Basic realm=\"lockkeeper\", charset=\"UTF-8\"";
    with(text(StatusCode::UNAUTHORIZED, reason), header::WWW_AUTHENTICATE, challenge)
}

fn outcome(media_type: &'static str, body: Result<impl Into<Bytes>, impl std::error::Error>) -> Response {
    match body {
        Ok(body) => response(StatusCode::OK, media_type, body.into()),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n").into())
}

fn response(status: StatusCode, media_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| with(response, name, value))
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
