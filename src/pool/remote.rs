//! A backend that an older process still has. It is listed and counted here, so that the two share their budgets.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{BackendInfo, Permit, Placement, Pooler};
use crate::clock::Moment;
use crate::saved;
use crate::session::{Holdings, PinKind, Pins};

pub struct RemoteBackend {
    permit: Permit,
    last: Option<(saved::BackendInfo, Arc<BackendInfo>)>,
}

impl RemoteBackend {
    /// `None` if the configuration no longer has its database.
    pub fn new(pooler: &Arc<Pooler>, saved: &saved::BackendInfo) -> Option<RemoteBackend> {
        let pool = pooler.database(&saved.database)?.pool(&saved.user)?;
        Some(RemoteBackend { permit: Permit::for_open_connection(pool), last: None })
    }

    /// `process` is the one that has it.
    pub fn update(&mut self, saved: saved::BackendInfo, process: u32) {
        if self.last.as_ref().is_some_and(|(last, _)| *last == saved) {
            return;
        }
        let (pool, entry, now) = (self.permit.pool(), self.permit.entry(), Moment::now());
        let holdings = Holdings::load(&saved.notes, &pool.config().server_database.lock_names);
        let info = BackendInfo::load(&saved, pool, Arc::new(Mutex::new(holdings)), Default::default(), Some(process));
        // Its own process sweeps it.
        info.activity.explained_until.set(Moment::NEVER);
        let kind = if info.pins().contains(Pins::LOCK) { PinKind::Lock } else { PinKind::State };
        pool.list(entry, info.clone());
        pool.database.route.place(&info);
        pool.accounts(|accounts| match saved.is_set_aside {
            true => accounts.pinned(entry, kind, now),
            false => _ = accounts.unpin(entry, now),
        });
        self.last = Some((saved, info));
    }

    /// Its client, if that may hold a lock on a server that the database's locks have left.
    pub fn client_on_old_home(&self) -> Option<u64> {
        let (saved, info) = self.last.as_ref()?;
        let may_hold = info.pins().contains(Pins::LOCK) || saved.may_hold_locks && info.retirement().is_some();
        saved.client.filter(|_| may_hold && !info.placement().contains(Placement::HOME))
    }

    /// For the backend itself, which has come.
    pub(super) fn into_permit(self) -> Permit {
        self.permit
    }
}
