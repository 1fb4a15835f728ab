//! From catalog rows to watched names, and whether they can still be believed. No I/O.

mod compiled;
mod freshness;
mod graph;
mod queries;
mod reader;
mod routine;
mod tree;

pub use freshness::{Catalog, Definition, Reading};
pub use queries::{FIRST_USER_OID, PRELUDE, Scope, fingerprint_query};
pub use reader::Reader;
pub use tree::set_config_calls;

use crate::sql::{Effects, Vocabulary, Watch};

/// The names in one database that can reach session state, as of one moment.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// Zero until a snapshot has been read.
    pub version: u64,
    pub vocabulary: Vocabulary,
    /// What any statement can do, through an object that it need not name.
    pub nameless: Watch,
    /// The first such object.
    pub nameless_route: Option<String>,
    /// An operator, a cast or a domain has a user's routine behind it, which any statement may run.
    pub runs_unnamed_code: bool,
    /// Covers every routine that resets settings.
    pub resets: Watch,
    /// The custom settings that login triggers name. The server lists the others.
    pub login_settings: Vec<Box<[u8]>>,
    /// Some sequence hands each session several values at once, which `DISCARD SEQUENCES` wastes.
    pub caches_sequences: bool,
    /// Not everyone may call `pg_cancel_backend` and `pg_terminate_backend`.
    pub restricts_signals: bool,
    /// No transaction older than this one has made a definition that it lacks.
    pub horizon: u32,
    pub fingerprints: [Vec<u8>; 2],
}

impl Snapshot {
    pub fn watched_names(&self) -> usize {
        self.vocabulary.watched().filter(|(_, watch)| watch.effects().intersects(Effects::PROBED)).count()
    }

    /// The state that is known to be left by reading what `older` took for plain tables.
    pub fn state_from_former_tables(&self, older: &Snapshot) -> Effects {
        let was_table =
            |name| older.vocabulary.is_view(name) == Some(false) && self.vocabulary.is_view(name) == Some(true);
        let watches = self
            .vocabulary
            .watched()
            .filter(|(name, watch)| was_table(name) && !watch.always.contains(Effects::DYNAMIC));
        watches.map(|(_, watch)| watch.always & Effects::PROBED).collect()
    }

    /// Whether a statement that `older` called inert may have left state behind.
    pub fn watches_more_than(&self, older: &Snapshot) -> bool {
        let is_news = |new: &Watch, old: Option<&Watch>| {
            let old = old.map_or((Effects::empty(), Effects::empty()), |old| (old.always, old.effects()));
            ((new.always - old.0) | (new.effects() - old.1)).intersects(Effects::PROBED | Effects::PERMANENT)
        };
        is_news(&self.nameless, Some(&older.nameless))
            || self.vocabulary.watched().any(|(name, watch)| is_news(watch, older.vocabulary.watch_of(name)))
    }
}
