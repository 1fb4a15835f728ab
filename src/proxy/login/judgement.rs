//! Has a login judged by the current configuration: before its proof, and again after it.

use std::sync::Arc;

use super::auth_query;
use crate::auth::{Demand, Entry, Policy, Request};
use crate::pool::Pooler;
use crate::setup::Setup;
use crate::wire::Report;

pub struct Judgement<'a> {
    pooler: &'a Arc<Pooler>,
    request: &'a Request,
    setup: Arc<Setup>,
    demand: Demand,
}

pub struct Admission {
    pub user: String,
    pub entry: Entry,
    pub setup: Arc<Setup>,
}

pub fn policy(setup: &Setup) -> Policy<'_> {
    let Setup { config, credentials, hba, prefers_scram, .. } = setup;
    Policy { config, credentials, hba: hba.as_ref(), prefers_scram: *prefers_scram }
}

impl<'a> Judgement<'a> {
    pub async fn make(pooler: &'a Arc<Pooler>, request: &'a Request) -> Result<Judgement<'a>, Report> {
        let setup = pooler.setup();
        let demand = policy(&setup).judge(request, |query| Box::pin(auth_query::run(pooler, &setup, query))).await?;
        Ok(Judgement { pooler, request, setup, demand })
    }

    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    /// Call this once the demand is met. A reload may have come meanwhile.
    pub async fn confirm(mut self) -> Result<Admission, Report> {
        while !Arc::ptr_eq(&self.setup, &self.pooler.setup()) {
            let current = Box::pin(Judgement::make(self.pooler, self.request)).await?;
            current.demand.follows_from(&self.demand)?;
            self = current;
        }
        let (user, entry) = self.demand.admit()?;
        Ok(Admission { user, entry, setup: self.setup })
    }
}
