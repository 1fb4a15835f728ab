//! Strangers who keep the pool moving, and who fail the test if a backend comes to them with a lock or a setting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use rig::{Client, Rig, eventually};

/// Enough transactions for every backend to change hands several times.
const SHUFFLE: u64 = 40;

/// The INSERT leaves a `lastval` on each backend. It is above any id that a program draws.
pub const SCHEMA: &str = "create table noise (id int generated always as identity (start 1000000))";
const TURN: &str = "insert into noise default values; select pg_sleep(random() * 0.02);
    select count(*), current_setting('lock_timeout')
    from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()";

#[derive(Default)]
struct Progress {
    turns: AtomicU64,
    is_over: AtomicBool,
}

pub struct Traffic {
    progress: Arc<Progress>,
    strangers: Vec<JoinHandle<()>>,
}

impl Traffic {
    /// There are more strangers than backends, so a backend that is given up is taken at once.
    pub fn start(rig: &Rig) -> Traffic {
        let progress = Arc::<Progress>::default();
        let spawn = |_| {
            let (stranger, progress) = (rig.client(), progress.clone());
            std::thread::spawn(move || take_turns(stranger, &progress))
        };
        Traffic { strangers: (0..=rig.pool_size).map(spawn).collect(), progress }
    }

    /// Waits until the pool has been shuffled anew.
    #[track_caller]
    pub fn shuffle(&self) {
        let turns = || self.progress.turns.load(Ordering::Relaxed);
        let goal = turns() + SHUFFLE;
        eventually("strangers are served", || turns() >= goal);
    }
}

fn take_turns(mut stranger: Client, progress: &Progress) {
    while !progress.is_over.load(Ordering::Relaxed) {
        assert_eq!(stranger.run(TURN).rows().pop().unwrap(), ["0", "0"], "a stranger's locks and lock_timeout");
        progress.turns.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.progress.is_over.store(true, Ordering::Relaxed);
        let failures = self.strangers.drain(..).filter_map(|stranger| stranger.join().err()).count();
        assert!(failures == 0 || std::thread::panicking(), "{failures} strangers failed");
    }
}
