//! A shared listener's task, on the control thread: it keeps a connection open for as long as it has subscribers.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::connection::{ListenerConnection, OpenError};
use super::{LentListener, SharedListener};
use crate::backend::ConnectError;
use crate::clock::Moment;
use crate::pool::{Admission, BackendState, IS_HANDING_OVER};
use crate::session::end_of_listening;
use crate::wire::{CodecError, Report, sqlstate};

/// How often it looks for what does not call it: a pause, a retirement, channels that nobody wants.
const REVIEW: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Each refusal is a line in the server's log, so the pause doubles up to this.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(8);
/// With no subscribers it stays open this long, for clients that listen only while they wait for something.
const SPARE_LIFE: Duration = Duration::from_secs(5);

type Opening = Pin<Box<dyn Future<Output = Option<Result<ListenerConnection, OpenError>>> + Send>>;

/// Why a connection is given up.
enum End {
    Unused,
    Stopped(Admission),
    Moved,
    HandedOver,
    Lost(CodecError),
}

impl From<CodecError> for End {
    fn from(error: CodecError) -> End {
        End::Lost(error)
    }
}

impl End {
    /// What those get that depended on it.
    fn report(&self) -> Report {
        let (code, cause) = match self {
            End::Unused => (sqlstate::ADMIN_SHUTDOWN, "nobody listens".into()),
            End::Stopped(admission) => return admission.end_of_listening(),
            End::HandedOver => (sqlstate::ADMIN_SHUTDOWN, "another process has its shared listener".into()),
            End::Moved => (sqlstate::ADMIN_SHUTDOWN, OpenError::Elsewhere.to_string()),
            End::Lost(CodecError::Protocol(report)) => (&*report.code, report.message.clone()),
            End::Lost(error) => {
                (sqlstate::CONNECTION_FAILURE, format!("the connection to the server was lost: {error}"))
            }
        };
        end_of_listening(code, cause)
    }
}

/// `lent` brings a connection that another process has opened.
pub async fn run(listener: Arc<SharedListener>, lent: Option<oneshot::Receiver<ListenerConnection>>) {
    if let Some(lent) = lent {
        match lent.await {
            Ok(connection) => keep(&listener, connection).await,
            Err(_) => listener.note_closed(&End::HandedOver.report()),
        }
    }
    let mut pause = RETRY_PAUSE;
    for attempt in 0.. {
        let (began, opened) = (Instant::now(), open(listener.clone(), attempt).await);
        let is_refused = matches!(opened, Some(Err(OpenError::Connect(ConnectError::Refused(_)))));
        pause = if is_refused { (pause * 2).min(LONGEST_RETRY_PAUSE) } else { RETRY_PAUSE };
        match opened {
            Some(Ok(connection)) => keep(&listener, connection).await,
            Some(Err(error)) => listener.note_outage(&error),
            None => {}
        }
        if listener.database.listeners.remove_if_unused(&listener) {
            return;
        }
        tokio::time::sleep_until(began + pause).await;
    }
}

/// Returns when the connection is closed, or is another process's.
async fn keep(listener: &Arc<SharedListener>, mut connection: ListenerConnection) {
    listener.note_open(connection.lease());
    loop {
        let borrower = match serve(listener, &mut connection).await {
            Ok(borrower) => borrower,
            Err(end) => {
                let report = end.report();
                listener.note_closed(&report);
                return connection.close(&report.message);
            }
        };
        connection.unwatch();
        let (lent, back) = LentListener::new(connection);
        if let Err(unwanted) = borrower.send(lent) {
            unwanted.serve();
        }
        connection = match back.await {
            Ok(connection) => connection,
            Err(_) => return listener.note_closed(&End::HandedOver.report()),
        };
    }
}

/// As the users of its subscribers in turn, since the server may refuse some. `None` if it is not to be opened now.
async fn open(listener: Arc<SharedListener>, attempt: usize) -> Option<Result<ListenerConnection, OpenError>> {
    let may_open = listener.database.admission() < Admission::Paused && !IS_HANDING_OVER.load(Ordering::Relaxed);
    let client = listener.subscribers.lock().client(attempt).filter(|_| may_open)?;
    let pool = listener.database.plan(&client.user.name)?.pool.clone();
    Some(ListenerConnection::open(listener, pool).await)
}

/// Returns when someone wants the connection.
async fn serve(
    listener: &Arc<SharedListener>,
    connection: &mut ListenerConnection,
) -> Result<oneshot::Sender<LentListener>, End> {
    let mut reviews = tokio::time::interval(REVIEW);
    reviews.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut successor, mut attempts) = (None::<Opening>, 0..);
    let mut unused_from = Moment::default();
    loop {
        if let Some(borrower) = listener.borrower.lock().take_if(|_| connection.is_in_charge()) {
            return Ok(borrower);
        }
        tokio::select! {
            frame = connection.next() => {
                connection.take(frame?).await?;
            }
            () = listener.has_work.notified() => work(listener, connection).await?,
            _ = reviews.tick() => {
                review(listener, connection, &mut unused_from)?;
                work(listener, connection).await?;
                if connection.lease().info.retirement().is_some() && successor.is_none() {
                    successor = Some(Box::pin(open_successor(listener.clone(), attempts.next().unwrap_or_default())));
                }
            }
            opened = async { successor.as_mut()?.await }, if successor.is_some() => {
                successor = None;
                match opened {
                    Some(Ok(next)) => {
                        connection.hand_over(next, &listener.heard_channels()).await?;
                        listener.note_open(connection.lease());
                    }
                    Some(Err(OpenError::Elsewhere)) => return Err(End::Moved),
                    Some(Err(OpenError::Connect(_))) | None => {}
                }
            }
        }
    }
}

async fn open_successor(
    listener: Arc<SharedListener>,
    attempt: usize,
) -> Option<Result<ListenerConnection, OpenError>> {
    let opened = open(listener, attempt).await;
    if let Some(Err(OpenError::Connect(_))) = opened {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    opened
}

async fn work(listener: &SharedListener, connection: &mut ListenerConnection) -> Result<(), CodecError> {
    let work = listener.subscribers.lock().take_work();
    connection.command("UNLISTEN", &work.dropped).await?;
    if !work.added.is_empty() {
        connection.command("LISTEN", &work.added).await?;
    } else if work.needs_flush {
        connection.flush().await?;
    }
    listener.subscribers.lock().note_done(&work);
    Ok(())
}

/// It is the last to go in a pause, so a pause that is called off early costs no listener anything.
fn review(listener: &SharedListener, connection: &ListenerConnection, unused_from: &mut Moment) -> Result<(), End> {
    let (database, now) = (&listener.database, Moment::now());
    let admission = database.admission();
    let is_last = || database.backends().iter().all(|info| info.state() == BackendState::Listening);
    if admission >= Admission::Paused && is_last() {
        return Err(End::Stopped(admission));
    }
    let mut subscribers = listener.subscribers.lock();
    if !subscribers.is_empty() {
        *unused_from = now + SPARE_LIFE;
    } else if now >= *unused_from || connection.lease().info.retirement().is_some() {
        // A client that joins from now on must not find its channels heard.
        *subscribers = Default::default();
        return Err(End::Unused);
    }
    Ok(())
}
