//! Whether the server would still let a pool's role log in, and give it the same defaults. Backends that are open
//! say nothing about that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::internal_query::{LOGIN_PATIENCE, TIMEOUT};
use super::{Admission, Loan, Pool};
use crate::backend::{ConnectError, Endpoint, LoginFingerprint, QueryError};
use crate::clock::{AtomicMoment, Moment};
use crate::saved;
use crate::session::{ROLE, StartupProfile};
use crate::sql::PARSE_SETTINGS;
use crate::wire::Report;

/// How long an answer stands, from when it was asked for.
const ADMISSION_LIFE: Duration = Duration::from_secs(2);
const REFUSAL_LIFE: Duration = Duration::from_millis(500);

/// It has a row if nothing in the catalog stands against a login with the start-up role `$1`.
const QUERY: &str = "SELECT pg_catalog.set_config('role', $1, true) \
    FROM pg_catalog.pg_roles, pg_catalog.pg_database \
    WHERE rolname OPERATOR(pg_catalog.=) $2 AND rolname OPERATOR(pg_catalog.=) session_user AND rolcanlogin \
        AND (rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now()) IS NOT TRUE \
        AND datname OPERATOR(pg_catalog.=) pg_catalog.current_database() AND datallowconn \
        AND pg_catalog.has_database_privilege(pg_roles.oid, pg_database.oid, 'CONNECT')";

type Answer = Result<(), Report>;

#[derive(Default)]
pub struct LoginChecks {
    answers: Mutex<HashMap<StartupProfile, Dated>>,
    /// What each server's catalog said before the backends that now serve had logged in.
    fingerprints: Mutex<Vec<(Endpoint, LoginFingerprint)>>,
    asking: tokio::sync::Mutex<()>,
    /// When a client was last let in without an answer, or a login was found to give something else.
    distrusted: AtomicMoment,
}

struct Dated {
    answer: Answer,
    asked: Moment,
    until: Moment,
}

impl LoginChecks {
    pub fn known(&self, pool: &Pool, profile: &StartupProfile, now: Moment) -> Option<Answer> {
        let altered = pool.database.pooler.defaults_altered.get();
        let answers = self.answers.lock();
        answers
            .get(profile)
            .filter(|dated| now < dated.until && dated.asked > altered)
            .map(|dated| dated.answer.clone())
    }

    pub(super) fn note(&self, profile: StartupProfile, asked: Moment, answer: Answer) {
        let until = if answer.is_ok() { asked + ADMISSION_LIFE } else { Moment::now() + REFUSAL_LIFE };
        let mut answers = self.answers.lock();
        answers.retain(|_, dated| asked < dated.until);
        answers.insert(profile, Dated { answer, asked, until });
    }

    /// The first that a server shows is taken on trust.
    pub(super) fn is_expected(&self, endpoint: &Endpoint, fingerprint: &LoginFingerprint) -> bool {
        let mut fingerprints = self.fingerprints.lock();
        match fingerprints.iter().find(|(known, _)| known == endpoint) {
            Some((_, expected)) => return expected == fingerprint,
            None => fingerprints.push((endpoint.clone(), fingerprint.clone())),
        }
        true
    }

    pub(super) fn forget_refusals(&self) {
        self.answers.lock().retain(|_, dated| dated.answer.is_ok());
    }

    /// New clients must meet only backends that have logged in since the last doubt.
    pub(super) fn distrusts(&self, connected: Moment) -> bool {
        connected < self.distrusted.get()
    }

    fn distrust_backends(&self, pool: &Pool) {
        self.distrusted.set(Moment::now());
        for clean in pool.extract(|clean| self.distrusts(clean.info.connected)) {
            clean.into_lease().give_back();
        }
    }

    /// The error is the server's own, from a real login.
    pub async fn check(&self, pool: &Arc<Pool>, profile: &StartupProfile) -> Result<(), Report> {
        let _alone = self.asking.lock().await;
        let asked = Moment::now();
        if let Some(answer) = self.known(pool, profile, asked) {
            return answer;
        }
        let mut answer = Ok(());
        // A pause is a promise to leave the server alone.
        if pool.database.admission() >= Admission::Paused {
            self.distrust_backends(pool);
        } else if let Err(error) = self.ask(pool, profile).await {
            if error.is_passing() {
                let (database, user) = (&pool.database.name, &pool.user.name);
                tracing::warn!(
                    "{database}/{user}: a login cannot be checked, so the backends will be replaced: {error}"
                );
                self.distrust_backends(pool);
            } else {
                answer = Err(error.report());
            }
        }
        self.note(profile.clone(), asked, answer.clone());
        answer
    }

    /// A query is far cheaper than a login, so a login is tried only if the catalog gives cause.
    async fn ask(&self, pool: &Arc<Pool>, profile: &StartupProfile) -> Result<(), ConnectError> {
        let (mut loan, mut rows) = (Loan::soon(pool, None, LOGIN_PATIENCE).await?, Vec::new());
        let (user, role) = (pool.user.name.as_bytes(), profile.get(ROLE).unwrap_or(b"none"));
        let query = async {
            loan.reset_settings().await?;
            let statements = [(&*LoginFingerprint::query(user), &[][..]), (QUERY, &[role, user])];
            loan.backend.query_with(&statements, |row| rows.push(row.concat())).await
        };
        let answer: Result<Result<(), QueryError>, _> = tokio::time::timeout(TIMEOUT, query).await;
        let is_allowed =
            answer.map_err(|_| ConnectError::Unreachable("the server did not answer in time".into()))?.is_ok()
                && rows.len() == 2;
        let (endpoint, was_reloaded) = (loan.info.key.endpoint.clone(), has_new_parameters(&loan));
        drop(loan);
        if let Some(fingerprint) = rows.first().map(|column| LoginFingerprint::new(column))
            && (was_reloaded || !self.is_expected(&endpoint, &fingerprint))
        {
            self.start_over(pool, endpoint, fingerprint);
        }
        if is_allowed { Ok(()) } else { Loan::new_login(pool, profile.clone()).await.map(drop) }
    }

    /// Only backends that log in from now on can say what a new session gets.
    fn start_over(&self, pool: &Pool, endpoint: Endpoint, fingerprint: LoginFingerprint) {
        if fingerprint.has_trigger() {
            let database = &pool.config().server_database;
            database.schedule.start_over(&database.catalog);
        }
        *self.fingerprints.lock() = vec![(endpoint, fingerprint)];
        self.distrust_backends(pool);
        pool.greetings.forget_defaults(Moment::now());
    }
}

/// For a new process, which would otherwise take backends with old defaults for as good as its own.
impl LoginChecks {
    pub(super) fn save(&self) -> saved::LoginChecks {
        let fingerprints = self.fingerprints.lock();
        saved::LoginChecks {
            fingerprints: fingerprints.iter().map(|(at, known)| (at.save(), saved::bytes(known.column()))).collect(),
            distrusted: self.distrusted.get(),
        }
    }

    pub(super) fn load(&self, saved: &saved::LoginChecks) {
        self.distrusted.set(self.distrusted.get().max(saved.distrusted));
        let mut fingerprints = self.fingerprints.lock();
        if fingerprints.is_empty() {
            fingerprints.extend(
                saved.fingerprints.iter().map(|(at, known)| (Endpoint::load(at), LoginFingerprint::new(known))),
            );
        }
    }
}

/// Whether a reload of the server has changed how a backend that has its first settings reads text.
fn has_new_parameters(loan: &Loan) -> bool {
    let origin = loan.origin();
    let changes = origin.parameters().changes_from(loan.backend.link.state().parameters());
    let mut names = changes.map(|(name, _)| name.to_ascii_lowercase());
    names.any(|name| PARSE_SETTINGS.contains(&&name[..]) && origin.triggered().get(&name).is_none())
}
