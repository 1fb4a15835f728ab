//! Whether the server would still let a pool's role log in. Backends that are open say nothing about that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::internal_query::TIMEOUT;
use super::{Admission, Loan, Pool};
use crate::backend::{ConnectError, QueryError, StartupProfile};
use crate::clock::{AtomicMoment, Moment};
use crate::session::ROLE;
use crate::wire::Report;

/// How long an answer stands, from when it was asked for.
const ADMISSION_LIFE: Duration = Duration::from_secs(2);
const REFUSAL_LIFE: Duration = Duration::from_millis(500);
/// How long a login waits for a connection to ask on.
const PATIENCE: Duration = Duration::from_secs(1);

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
    /// Each with the end of its life.
    answers: Mutex<HashMap<StartupProfile, (Moment, Answer)>>,
    asking: tokio::sync::Mutex<()>,
    /// When a client was last let in without an answer.
    unchecked: AtomicMoment,
}

impl LoginChecks {
    pub fn known(&self, profile: &StartupProfile, now: Moment) -> Option<Answer> {
        self.answers.lock().get(profile).filter(|(until, _)| now < *until).map(|(_, answer)| answer.clone())
    }

    pub(super) fn note(&self, profile: StartupProfile, asked: Moment, answer: Answer) {
        let until = if answer.is_ok() { asked + ADMISSION_LIFE } else { Moment::now() + REFUSAL_LIFE };
        let mut answers = self.answers.lock();
        answers.retain(|_, (until, _)| asked < *until);
        answers.insert(profile, (until, answer));
    }

    pub(super) fn forget_refusals(&self) {
        self.answers.lock().retain(|_, (_, answer)| answer.is_ok());
    }

    /// A client that was let in unchecked must meet only backends that have logged in since.
    pub(super) fn distrusts(&self, connected: Moment) -> bool {
        connected < self.unchecked.get()
    }

    fn distrust_backends(&self, pool: &Pool) {
        self.unchecked.set(Moment::now());
        for clean in pool.extract(|clean| self.distrusts(clean.info.connected)) {
            clean.into_lease().give_back();
        }
    }

    /// The error is the server's own, from a real login.
    pub async fn check(&self, pool: &Arc<Pool>, profile: &StartupProfile) -> Result<(), Report> {
        let _alone = self.asking.lock().await;
        let asked = Moment::now();
        if let Some(answer) = self.known(profile, asked) {
            return answer;
        }
        let mut answer = Ok(());
        // A pause is a promise to leave the server alone.
        if pool.database.admission() >= Admission::Paused {
            self.distrust_backends(pool);
        } else if let Err(error) = ask(pool, profile).await {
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
}

/// A query is far cheaper than a login, so a login is tried only if the catalog gives cause.
async fn ask(pool: &Arc<Pool>, profile: &StartupProfile) -> Result<(), ConnectError> {
    let (mut loan, mut is_allowed) = (Loan::soon(pool, None, PATIENCE).await?, false);
    let role = profile.parameters().and_then(|parameters| parameters.get(ROLE)).unwrap_or(b"none");
    let query = async {
        loan.reset_settings().await?;
        loan.backend.query_with(&[(QUERY, &[role, pool.user.name.as_bytes()])], |_| is_allowed = true).await
    };
    let answer: Result<Result<(), QueryError>, _> = tokio::time::timeout(TIMEOUT, query).await;
    drop(loan);
    match answer {
        Ok(Ok(())) if is_allowed => Ok(()),
        Ok(_) => Loan::new_login(pool, profile.clone(), PATIENCE).await.map(drop),
        Err(_) => Err(ConnectError::Unreachable("the server did not answer in time".into())),
    }
}
