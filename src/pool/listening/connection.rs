//! A shared listener's connection to the server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::Instant;

use super::{ListenerKey, SharedListener};
use crate::backend::ConnectError;
use crate::pool::accounts::OwnUse;
use crate::pool::server::Server;
use crate::pool::{BackendState, Lease, Pool, internal_query, opening};
use crate::session::{MARKER_CHANNEL, Profile, READ_COMMITTED, Reply, put_channel_command};
use crate::sql::quote;
use crate::wire::reply::{NOTIFICATION, Notification};
use crate::wire::{CodecError, Frame, Frames, Report, put_frame, request};

const FRAMES: Frames = Frames { max_len: 1 << 20 };
/// For room under the caps on connections.
const PATIENCE: Duration = Duration::from_secs(1);
/// A Query must fit in the sockets' buffers, since the server reads nothing while it has notifications to write.
const COMMANDS_AT_ONCE: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("its database now leads to another server")]
    Elsewhere,
    #[error(transparent)]
    Connect(#[from] ConnectError),
}

impl From<CodecError> for OpenError {
    fn from(error: CodecError) -> OpenError {
        OpenError::Connect(error.into())
    }
}

pub struct ListenerConnection {
    lease: Box<Lease>,
    listener: Arc<SharedListener>,
    /// What it hears is the other connection's to pass on.
    is_muted: bool,
    /// The pid of the connection that sends the marker at which one takes over from the other.
    predecessor: Option<u32>,
}

impl ListenerConnection {
    pub async fn open(listener: Arc<SharedListener>, pool: Arc<Pool>) -> Result<ListenerConnection, OpenError> {
        let config = pool.config();
        let permit = internal_query::own_permit(&pool, OwnUse::Listening, Instant::now() + PATIENCE).await?;
        let id = pool.database.pooler.new_id();
        let mut backend =
            opening::connect(&pool, &config, id, &Profile { needs_home: true, ..Profile::default() }).await?;
        backend.connection.probe_often(config.setup.settings());
        let server = opening::in_time(&config, Server::read(&mut backend, &pool, permit.entry())).await;
        let lease = Lease::new(backend, permit, id, server.map_err(ConnectError::Unreachable)?, &config);
        lease.info.set_state(BackendState::Listening);
        let mut connection = ListenerConnection { lease, listener, is_muted: false, predecessor: None };
        if !connection.listener.key.has(&connection.lease) {
            connection.close("it is on another server than its listeners");
            return Err(OpenError::Elsewhere);
        }
        connection.run(&setup(&connection.listener.key)).await?;
        if pool.config().target != config.target {
            connection.lease.info.retire("database configuration changed");
        }
        Ok(connection)
    }

    /// One that another process has opened.
    pub fn inherit(lease: Box<Lease>, listener: Arc<SharedListener>) -> ListenerConnection {
        ListenerConnection { lease, listener, is_muted: false, predecessor: None }
    }

    pub fn listener(&self) -> &Arc<SharedListener> {
        &self.listener
    }

    /// Whether it has passed the marker at which it took over from another.
    pub fn is_in_charge(&self) -> bool {
        !self.is_muted
    }

    pub fn unwatch(&mut self) {
        self.lease.backend.connection.unwatch();
    }

    pub fn into_lease(self) -> Box<Lease> {
        self.lease
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn close(self, reason: &str) {
        self.lease.close(reason);
    }

    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Frame, CodecError> {
        self.lease.backend.connection.next(FRAMES).await
    }

    /// Says whether the message is a ReadyForQuery.
    pub async fn take(&mut self, Frame { tag, body }: Frame) -> Result<bool, CodecError> {
        match self.lease.backend.link.read_reply(tag, &body).map_err(|error| *error)? {
            Reply::Ready(_) => return Ok(true),
            Reply::Error => return Err(Report::decode(&body).into()),
            _ => {}
        }
        match Notification::read(&body).filter(|_| tag == NOTIFICATION) {
            Some(marker) if Some(marker.pid) == self.predecessor && marker.channel == MARKER_CHANNEL.as_bytes() => {
                self.predecessor = None;
                self.is_muted = !self.is_muted;
            }
            Some(notification) if !self.is_muted => self.listener.pass_on(notification, &body).await,
            _ => {}
        }
        Ok(false)
    }

    async fn exchange(&mut self, mut request: BytesMut) -> Result<(), CodecError> {
        self.lease.backend.link.begin_own_query();
        self.lease.backend.connection.send(&mut request).await?;
        // Clients that wait for its answer keep their backends.
        let config = self.lease.pool().config();
        let patience = config.setup.settings().server_connect_timeout;
        loop {
            let silence = || io::Error::new(io::ErrorKind::TimedOut, "no answer within server_connect_timeout");
            let frame = config.dialer.threads.within(patience, self.next()).await.ok_or_else(silence)??;
            if self.take(frame).await? {
                return Ok(());
            }
        }
    }

    async fn run(&mut self, sql: &[u8]) -> Result<(), CodecError> {
        let mut request = BytesMut::new();
        request::put_query(&mut request, sql);
        self.exchange(request).await
    }

    /// `verb` is `LISTEN` or `UNLISTEN`.
    pub async fn command(&mut self, verb: &str, channels: &[Box<[u8]>]) -> Result<(), CodecError> {
        for some in channels.chunks(COMMANDS_AT_ONCE) {
            let mut sql = Vec::new();
            for channel in some {
                put_channel_command(&mut sql, verb, channel);
            }
            self.run(&sql).await?;
        }
        Ok(())
    }

    /// Returns once all that was committed before has been passed on.
    pub async fn flush(&mut self) -> Result<(), CodecError> {
        let mut request = BytesMut::new();
        put_frame(&mut request, request::SYNC, &[]);
        self.exchange(request).await
    }

    /// Goes on with the connection of `next`, from the very notification at which its own stops. If that fails
    /// first, it goes on with its own.
    pub async fn hand_over(&mut self, mut next: ListenerConnection, channels: &[Box<[u8]>]) -> Result<(), CodecError> {
        let pid = Some(self.lease.info.pid());
        next.is_muted = true;
        next.predecessor = pid;
        if let Err(error) = next.command("LISTEN", channels).await {
            next.close(&error.to_string());
            return Ok(());
        }
        self.predecessor = pid;
        self.run(format!("NOTIFY {}", *MARKER_CHANNEL).as_bytes()).await?;
        let reason = self.lease.info.retirement().unwrap_or_default();
        std::mem::replace(self, next).close(reason);
        Ok(())
    }
}

/// It serves every user, so it heeds no timeout that was set for its own.
fn setup(key: &ListenerKey) -> Vec<u8> {
    let sql = format!(
        "{READ_COMMITTED}SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0; \
         SET application_name = 'lockkeeper listener'; SELECT pg_catalog.set_config('client_encoding', {}, false); \
         LISTEN {}",
        quote(&key.encoding),
        *MARKER_CHANNEL
    );
    sql.into_bytes()
}
