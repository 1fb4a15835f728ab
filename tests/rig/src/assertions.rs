//! Who has which backend, judged only by what PostgreSQL says. Strangers log in as `postgres`.

use crate::{Client, Rig, eventually, eventually_eq};

/// Keeps a search that fails again and again from filling the server.
const MOST_BACKENDS_SEARCHED: usize = 8;

impl Rig {
    /// A new client that keeps a backend, in an open transaction, until it is dropped.
    #[track_caller]
    pub fn stranger(&self) -> Client {
        let mut stranger = self.client();
        stranger.run("begin");
        stranger.run("select 1");
        stranger
    }

    /// Fills the pool with strangers and lets each have a look around. None is left in a transaction.
    #[track_caller]
    pub fn on_every_backend(&self, mut look: impl FnMut(&mut Client)) {
        let mut strangers: Vec<_> = (0..self.pool_size).map(|_| self.stranger()).collect();
        for stranger in &mut strangers {
            look(stranger);
            stranger.run("rollback");
        }
    }

    /// Runs `work` while a stranger has the backend that was used last, so an unpinned client must move.
    #[track_caller]
    pub fn displaced<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut squatter = self.stranger();
        for mut other in (1..self.pool_size).map(|_| self.stranger()).collect::<Vec<_>>() {
            other.run("rollback");
        }
        let result = work();
        squatter.run("rollback");
        result
    }

    /// The client keeps one backend, which no stranger gets. Returns its pid.
    #[track_caller]
    pub fn assert_pinned(&self, client: &mut Client) -> u32 {
        let mut strangers = Vec::new();
        self.on_every_backend(|stranger| strangers.push(stranger.pid()));
        let pid = self.displaced(|| client.pid());
        assert!(!strangers.contains(&pid), "a stranger had the client's backend");
        assert_eq!(client.pid(), pid, "the client changed backends");
        pid
    }

    /// The client is not pinned: a stranger can get the backend that served it.
    #[track_caller]
    pub fn assert_shared(&self, client: &mut Client) {
        if self.proxy.is_some() {
            eventually("a stranger gets the client's backend", || self.can_be_taken(client.pid()));
        }
    }

    /// Whether a stranger can get this backend, or its place. Spare ones may suit better, so each stranger pins
    /// its own. It looks first, since it would not pin one that knows a custom setting.
    pub fn can_be_taken(&self, pid: u32) -> bool {
        let mut strangers = Vec::new();
        let taken = (0..self.db.backends().len().min(MOST_BACKENDS_SEARCHED)).any(|_| {
            let mut stranger = self.client();
            let found = stranger.pid() == pid
                || stranger.value("select pg_backend_pid(), pg_advisory_lock_shared(-1, -1)") == pid.to_string();
            strangers.push(stranger);
            found
        });
        for stranger in &mut strangers {
            stranger.run("select pg_advisory_unlock_all()");
        }
        taken || !self.db.backends().contains(&pid)
    }

    /// The client is pinned, and its backend holds exactly these keys.
    #[track_caller]
    pub fn assert_holds(&self, client: &mut Client, keys: &[&str]) {
        let pid = self.assert_pinned(client);
        let locks = self.db.locks();
        let own: Vec<_> = locks.iter().filter(|lock| lock.pid == pid && lock.granted).map(|lock| &lock.key).collect();
        assert_eq!(own, keys, "the locks of backend {pid} among {locks:?}");
    }

    /// The client holds exactly these keys, and once it lets go of them it is not pinned.
    #[track_caller]
    pub fn assert_holds_until_released(&self, client: &mut Client, keys: &[&str]) {
        self.assert_holds(client, keys);
        client.run("select pg_advisory_unlock_all()");
        assert_eq!(self.db.locks(), [], "locks after unlocking");
        self.assert_shared(client);
    }

    /// Waits until no client keeps a backend, if only for a doubt.
    #[track_caller]
    pub fn wait_for_no_links(&self) {
        let Some(mut console) = self.proxy.as_ref().map(|proxy| proxy.console()) else { return };
        eventually("no client has a backend", || console.show("SERVERS").iter().all(|row| row["link"].is_empty()));
    }

    #[track_caller]
    pub fn wait_for_no_locks(&self) {
        eventually_eq("no advisory lock is left", [], || self.db.locks());
    }

    #[track_caller]
    pub fn wait_for_waiters(&self, count: usize) {
        eventually_eq("backends waiting for an advisory lock", count, || self.db.waiters());
    }

    /// `sql` gives `own` to the client and `others` to everyone else, on whichever backend.
    #[track_caller]
    pub fn assert_private(&self, client: &mut Client, sql: &str, own: &str, others: &str) {
        self.on_every_backend(|stranger| assert_eq!(stranger.value(sql), others, "a stranger's {sql}"));
        assert_eq!(self.displaced(|| client.value(sql)), own, "the client's {sql}");
        assert_eq!(client.value(sql), own, "the client's {sql}, again");
    }
}
