//! A shared listener's task, on the control thread: it keeps a connection open for as long as it has members.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::SharedListener;
use super::line::{Line, OpenError};
use crate::clock::Moment;
use crate::pool::{Admission, BackendState};
use crate::wire::{CodecError, Report, sqlstate};

/// How often it looks for what does not call it: a pause, a retirement, channels that nobody wants.
const REVIEW: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// With no members it stays open this long, for clients that listen only while they wait for something.
const SPARE_LIFE: Duration = Duration::from_secs(5);

type Opening = Pin<Box<dyn Future<Output = Option<Result<Line, OpenError>>> + Send>>;

/// Why a connection is given up.
enum End {
    Unused,
    Stopped(Admission),
    Moved,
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
            End::Moved => (sqlstate::ADMIN_SHUTDOWN, OpenError::Elsewhere.to_string()),
            End::Lost(CodecError::Protocol(report)) => (&*report.code, report.message.clone()),
            End::Lost(error) => {
                (sqlstate::CONNECTION_FAILURE, format!("the connection to the server was lost: {error}"))
            }
        };
        Report::fatal(code, format!("terminating connection because its LISTEN has ended: {cause}"))
    }
}

pub async fn run(listener: Arc<SharedListener>) {
    for attempt in 0.. {
        let next_attempt = tokio::time::sleep(RETRY_PAUSE);
        match open(listener.clone(), attempt).await {
            Some(Ok(mut line)) => {
                listener.note_open(line.lease());
                let Err(end) = serve(&listener, &mut line).await;
                let report = end.report();
                listener.note_closed(&report);
                line.close(&report.message);
            }
            Some(Err(error)) => listener.note_outage(&error),
            None => {}
        }
        if listener.database.listeners.remove_if_unused(&listener) {
            return;
        }
        next_attempt.await;
    }
}

/// As the users of its members in turn, since the server may refuse some. `None` if it is not to be opened now.
async fn open(listener: Arc<SharedListener>, attempt: usize) -> Option<Result<Line, OpenError>> {
    let client =
        listener.roster.lock().client(attempt).filter(|_| listener.database.admission() < Admission::Paused)?;
    let pool = listener.database.plan(&client.user.name)?.pool.clone();
    Some(Line::open(listener, pool).await)
}

async fn serve(listener: &Arc<SharedListener>, line: &mut Line) -> Result<std::convert::Infallible, End> {
    let mut reviews = tokio::time::interval(REVIEW);
    reviews.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut successor, mut attempts) = (None::<Opening>, 0..);
    let mut unused_from = Moment::default();
    loop {
        tokio::select! {
            frame = line.next() => {
                line.take(frame?).await?;
            }
            () = listener.has_work.notified() => work(listener, line).await?,
            _ = reviews.tick() => {
                review(listener, line, &mut unused_from)?;
                work(listener, line).await?;
                if line.lease().info.retirement().is_some() && successor.is_none() {
                    successor = Some(Box::pin(open_successor(listener.clone(), attempts.next().unwrap_or_default())));
                }
            }
            opened = async { successor.as_mut()?.await }, if successor.is_some() => {
                successor = None;
                match opened {
                    Some(Ok(next)) => {
                        line.hand_over(next, &listener.heard_channels()).await?;
                        listener.note_open(line.lease());
                    }
                    Some(Err(OpenError::Elsewhere)) => return Err(End::Moved),
                    Some(Err(OpenError::Connect(_))) | None => {}
                }
            }
        }
    }
}

async fn open_successor(listener: Arc<SharedListener>, attempt: usize) -> Option<Result<Line, OpenError>> {
    let opened = open(listener, attempt).await;
    if let Some(Err(OpenError::Connect(_))) = opened {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    opened
}

async fn work(listener: &SharedListener, line: &mut Line) -> Result<(), CodecError> {
    let work = listener.roster.lock().take_work();
    line.command("UNLISTEN", &work.dropped).await?;
    if !work.added.is_empty() {
        line.command("LISTEN", &work.added).await?;
        listener.roster.lock().note_heard(&work.added);
    } else if !work.flushes.is_empty() {
        line.flush().await?;
    }
    Ok(())
}

/// It is the last to go in a pause, so a pause that is called off early costs no listener anything.
fn review(listener: &SharedListener, line: &Line, unused_from: &mut Moment) -> Result<(), End> {
    let (database, now) = (&listener.database, Moment::now());
    let admission = database.admission();
    let is_last = || database.backends().iter().all(|info| info.state() == BackendState::Listening);
    if admission >= Admission::Paused && is_last() {
        return Err(End::Stopped(admission));
    }
    let mut roster = listener.roster.lock();
    if !roster.is_empty() {
        *unused_from = now + SPARE_LIFE;
    } else if now >= *unused_from || line.lease().info.retirement().is_some() {
        // A client that joins from now on must not find its channels heard.
        *roster = Default::default();
        return Err(End::Unused);
    }
    Ok(())
}
