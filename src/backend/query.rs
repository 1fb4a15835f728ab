//! The proxy's own queries, on a backend that no client has.

use std::time::Duration;

use bytes::BytesMut;

use super::Backend;
use crate::session::{Findings, Origin, Question, Vars, timeout_setting};
use crate::sql::{self, Effects};
use crate::wire::reply::{self, Status};
use crate::wire::request::{self, Format};
use crate::wire::{CodecError, Frame, Frames, Report, put_frame};

/// The longest row is the body of a routine.
const FRAMES: Frames = Frames { max_len: 256 << 20 };

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The backend can still be used.
    #[error(transparent)]
    Failed(Report),
    #[error(transparent)]
    Broken(#[from] CodecError),
}

/// What a client gets that asks for nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Defaults {
    pub origin: Origin,
    pub lock_timeout: Duration,
    pub statement_timeout: Duration,
    /// They came from a backend with a start-up role, whose parameters are not everyone's.
    pub has_role: bool,
}

/// The result of a query that may fail, and whose failure leaves the backend usable.
fn tolerate(result: Result<(), QueryError>) -> Result<(), QueryError> {
    match result {
        Err(QueryError::Failed(_)) => Ok(()),
        other => other,
    }
}

impl Backend {
    /// Runs a Query. NULL columns are empty.
    pub async fn query(&mut self, sql: &str, on_row: impl FnMut(&[&[u8]])) -> Result<(), QueryError> {
        let mut out = BytesMut::new();
        request::put_query(&mut out, sql.as_bytes());
        self.exchange(out, on_row).await
    }

    pub async fn execute(&mut self, sql: &str) -> Result<(), QueryError> {
        self.query(sql, |_| {}).await
    }

    /// Runs statements, each with its parameters, in one transaction.
    pub async fn query_with(
        &mut self,
        statements: &[(&str, &[&[u8]])],
        on_row: impl FnMut(&[&[u8]]),
    ) -> Result<(), QueryError> {
        let mut out = BytesMut::new();
        for (sql, parameters) in statements {
            request::put_unnamed(&mut out, sql, Format::Text, parameters);
        }
        put_frame(&mut out, request::SYNC, &[]);
        self.exchange(out, on_row).await
    }

    async fn exchange(&mut self, mut out: BytesMut, mut on_row: impl FnMut(&[&[u8]])) -> Result<(), QueryError> {
        self.link.begin_own_query();
        self.connection.send(&mut out).await.map_err(CodecError::from)?;
        let mut result = Ok(());
        loop {
            let Frame { tag, body } = self.connection.next(FRAMES).await?;
            match tag {
                reply::DATA_ROW => on_row(&reply::texts(&body)),
                reply::PARAMETER_STATUS => {
                    if let Some((name, value)) = reply::parameter(&body) {
                        self.link.note_parameter(name, value);
                    }
                }
                reply::ERROR if reply::is_fatal(&body) => return Err(CodecError::from(Report::decode(&body)).into()),
                reply::ERROR => result = Err(QueryError::Failed(Report::decode(&body))),
                reply::READY => {
                    self.link.end_own_query(Status::read(&body));
                    return result;
                }
                _ => {}
            }
        }
    }

    pub async fn probe(&mut self, question: Question) -> Result<Findings, QueryError> {
        let (sql, mut findings) = (question.query(), Findings::new(question));
        self.query(&sql, |row| findings.row(row)).await?;
        findings.error.take().map_or(Ok(findings), |error| Err(QueryError::Failed(error)))
    }

    async fn read_settings(&mut self, effects: Effects, settings: Vec<Box<[u8]>>) -> Result<(), QueryError> {
        let findings = self.probe(Question { effects, settings }).await?;
        self.link.note_settings(findings.settings(self.link.user(), |_| true));
        Ok(())
    }

    /// Runs `connect_query`. The settings that it leaves become every client's start-up values.
    pub async fn initialize(&mut self, connect_query: Option<&str>) -> Result<(), QueryError> {
        let Some(sql) = connect_query else { return Ok(()) };
        match self.execute(sql).await {
            Err(QueryError::Failed(error)) => tracing::warn!("connect_query failed: {error}"),
            other => other?,
        }
        self.end_transaction().await?;
        let verdict = sql::analyze(sql.as_bytes(), Default::default(), &Default::default());
        self.read_settings(
            Effects::SETTINGS,
            verdict.details.map(|details| details.settings.clone()).unwrap_or_default(),
        )
        .await
    }

    /// For a backend that has just been initialized.
    pub async fn defaults(&mut self) -> Result<Defaults, QueryError> {
        let origin = Origin::new(self.link.settings().clone(), self.link.parameters().clone());
        let mut timeouts = Vec::new();
        tolerate(
            self.query("SHOW lock_timeout; SHOW statement_timeout", |row| {
                timeouts.extend(row.iter().filter_map(|value| timeout_setting(value)))
            })
            .await,
        )?;
        let [lock_timeout, statement_timeout] = timeouts.try_into().unwrap_or_default();
        Ok(Defaults { origin, lock_timeout, statement_timeout, has_role: false })
    }

    /// Gives the backend these settings and no others.
    pub async fn replay(&mut self, settings: &Vars) -> Result<(), QueryError> {
        let mut out = BytesMut::new();
        self.link.put_replay(&mut out, settings);
        self.exchange(out, |_| {}).await?;
        self.link.note_settings(settings.clone());
        Ok(())
    }

    /// Lets the server check a client's start-up settings, and spell them its own way.
    pub async fn try_settings(&mut self, settings: &Vars) -> Result<Origin, QueryError> {
        self.replay(settings).await?;
        tolerate(
            self.read_settings(Effects::NAMED_SETTINGS, settings.iter().map(|(name, _)| name.into()).collect()).await,
        )?;
        Ok(Origin::new(self.link.settings().clone(), self.link.parameters().clone()))
    }

    pub async fn end_transaction(&mut self) -> Result<(), QueryError> {
        if self.link.status() == Status::Idle { Ok(()) } else { self.execute("ROLLBACK").await }
    }

    /// Removes all that a client left. `reset_query` is the operator's, and adds to that.
    pub async fn scrub(&mut self, reset_query: Option<&str>, connect_query: Option<&str>) -> Result<(), QueryError> {
        const DISCARD_ALL: &str = "DISCARD ALL";
        self.end_transaction().await?;
        if let Some(sql) = reset_query.filter(|sql| !sql.trim_end_matches(';').eq_ignore_ascii_case(DISCARD_ALL)) {
            self.execute(sql).await?;
        }
        self.execute(DISCARD_ALL).await?;
        self.link.note_scrubbed();
        self.initialize(connect_query).await
    }
}
