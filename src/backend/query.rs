//! The proxy's own queries, on a backend that no client has.

use bytes::BytesMut;

use super::Backend;
use crate::session::{Findings, Names, Origin, Question, Reply, SettingsDoubt, Vars, put_check};
use crate::sql::{self, Effects};
use crate::wire::reply::{self, Status};
use crate::wire::request::{self, Format};
use crate::wire::{CodecError, Frame, Frames, Report, put_frame, sqlstate};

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

impl QueryError {
    /// Whether the server lacks or forbids what was asked, as another pooler's console does, and so would fail again.
    pub fn is_lasting(&self) -> bool {
        let is_lasting =
            |code: &str| code.starts_with("42") || code.starts_with("0A") || code == sqlstate::PROTOCOL_VIOLATION;
        matches!(self, QueryError::Failed(report) if is_lasting(&report.code))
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
            let Frame { tag, body } = match self.abandonment.run_until_cancelled(self.connection.next(FRAMES)).await {
                Some(frame) => frame?,
                None => return Err(CodecError::from(std::io::Error::other("its server has been replaced")).into()),
            };
            match self.link.read_reply(tag, &body).map_err(|error| CodecError::from(*error))? {
                Reply::Part if tag == reply::DATA_ROW => on_row(&reply::texts(&body)),
                Reply::Error => result = Err(QueryError::Failed(Report::decode(&body))),
                Reply::Ready(_) => return result,
                _ => {}
            }
        }
    }

    /// The fingerprint of the database's routines, views and triggers.
    pub async fn check_definitions(&mut self) -> Result<Vec<u8>, QueryError> {
        let (mut out, mut fingerprint) = (BytesMut::new(), Vec::new());
        put_check(&mut self.link, &mut out);
        let result = self.exchange(out, |row| fingerprint = row.last().copied().unwrap_or_default().into()).await;
        result.inspect_err(|_| self.link.note_failed_check()).map(|()| fingerprint)
    }

    pub async fn probe(&mut self, question: Question) -> Result<Findings, QueryError> {
        let (sql, mut findings) = (question.query(), Findings::new(question));
        self.query(&sql, |row| findings.row(row)).await?;
        findings.error.take().map_or(Ok(findings), |error| Err(QueryError::Failed(error)))
    }

    /// Learns the backend's settings, after `known` were set. `effects` say whether others may have been.
    async fn read_settings(&mut self, effects: Effects, known: &Vars) -> Result<Findings, QueryError> {
        let doubt = SettingsDoubt::after_setting(known);
        let findings =
            self.probe(Question { effects, settings: doubt.names().to_vec(), ..Question::default() }).await?;
        let state = self.link.state_mut();
        if let Some(settings) = doubt.resolve(&findings, state.user(), state.settings(), state.settings()) {
            state.note_settings(settings);
        }
        Ok(findings)
    }

    /// After code that may have set any listed setting, and these custom ones.
    async fn find_settings(&mut self, names: &[Box<[u8]>]) -> Result<Vars, QueryError> {
        let named = Vars::from_iter(names.iter().map(|name| (name, b"")));
        self.read_settings(Effects::SETTINGS, &named.overlay(self.link.state().settings())).await?;
        Ok(self.link.state().settings().clone())
    }

    /// Runs `connect_query`, and returns what a client gets that asks for nothing. The settings that it leaves
    /// become every client's start-up values. `login_settings` are given if the server has a login trigger.
    /// With `is_strict`, a `connect_query` that fails is an error.
    pub async fn initialize(
        &mut self,
        connect_query: Option<&str>,
        login_settings: Option<&[Box<[u8]>]>,
        is_strict: bool,
    ) -> Result<Origin, QueryError> {
        let (mut triggered, mut settings) = (Vars::default(), Vars::default());
        if let Some(names) = login_settings {
            triggered = self.find_settings(names).await?;
        }
        if let Some(sql) = connect_query {
            match self.execute(sql).await {
                Err(QueryError::Failed(error)) if !is_strict => tracing::warn!("connect_query failed: {error}"),
                other => other?,
            }
            self.end_transaction().await?;
            let details = sql::analyze(sql.as_bytes(), Default::default(), &Default::default()).details;
            let found = self.find_settings(&details.unwrap_or_default().settings).await?;
            settings = found.changes_from(&triggered).collect();
            triggered = found.filter(|name| settings.get(name).is_none());
        }
        let state = self.link.state();
        Ok(Origin::new(state.baseline().clone(), settings, triggered, state.parameters().clone()))
    }

    /// Gives the backend these settings and no others.
    pub async fn replay(&mut self, settings: &Vars) -> Result<(), QueryError> {
        let (mut out, state) = (BytesMut::new(), self.link.state_mut());
        state.change_hands();
        state.put_replay(&mut out, settings, &Names::default());
        // Even a replay that fails can leave a name defined.
        state.define(&state.baseline().undefined_among(settings));
        self.exchange(out, |_| {}).await?;
        self.link.state_mut().note_replayed(settings, &Names::default());
        Ok(())
    }

    /// Lets the server check a client's start-up settings, and spell them its own way. `base` is the backend's own.
    pub async fn try_settings(&mut self, base: &Origin, asked: &Vars) -> Result<Origin, QueryError> {
        let wanted = base.settings().overlay(asked);
        self.replay(&wanted).await?;
        let own = match self.read_settings(Effects::NAMED_SETTINGS, &wanted).await {
            Ok(findings) => findings.unlike_defaults(asked),
            Err(QueryError::Failed(_)) => asked.clone(),
            Err(error) => return Err(error),
        };
        let settings = self.link.state().settings().clone();
        if !base.triggered().is_empty() {
            self.replay(&settings.overlay(base.triggered())).await?;
        }
        Ok(base.with(
            &settings,
            &settings.filter(|name| own.get(name).is_some()),
            self.link.state().parameters().clone(),
        ))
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
        self.initialize(connect_query, None, false).await.map(drop)
    }
}
