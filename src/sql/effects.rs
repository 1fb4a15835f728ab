//! The ways in which a statement can matter to the proxy.

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Effects: u64 {
        /// May take or release a session lock in a way that cannot be counted.
        const LOCKS = 1;
        /// May change the settings that its verdict names.
        const NAMED_SETTINGS = 1 << 1;
        /// May change any setting that the server lists.
        const LISTED_SETTINGS = 1 << 2;
        /// May set a custom setting whose name nobody can list.
        const HIDDEN_SETTINGS = 1 << 3;
        const LISTEN = 1 << 4;
        const TEMP = 1 << 5;
        const CURSOR = 1 << 6;
        const PREPARED = 1 << 7;
        /// May end state that pins.
        const RELEASES = 1 << 8;
        /// Leaves state that no probe can see and no reset undoes: a random seed, a loaded library, a setting
        /// whose name is computed.
        const PERMANENT = 1 << 9;

        const DDL = 1 << 10;
        /// May open a new route to session state, so the catalog snapshot goes stale.
        const RESHAPES = 1 << 11;
        /// May wait for an advisory lock of either level.
        const BLOCKS = 1 << 12;
        /// May take a transaction-level lock.
        const TRANSACTION_LOCKS = 1 << 13;
        /// Names a function that takes a session lock.
        const TAKES = 1 << 14;
        const WRITES = 1 << 15;
        const ADVANCES_SEQUENCE = 1 << 16;
        const READS_SEQUENCE = 1 << 17;
        const COPY = 1 << 18;
        const BEGINS = 1 << 19;
        const COMMITS = 1 << 20;
        /// May change how later statements are lexed.
        const DIALECT = 1 << 21;
        /// May drop prepared statements.
        const DEALLOCATES = 1 << 22;
        /// Runs SQL that is built at run time.
        const DYNAMIC = 1 << 23;
        /// Says in so many words that it creates a temporary object.
        const CREATES_TEMP = 1 << 24;

        /// What the server keeps of it, once prepared, depends on the session or the moment: it has `'now'`,
        /// or reaches an IMMUTABLE routine that is not.
        const FOLDS = 1 << 25;
        /// Runs a routine whose own statements do that. The backend keeps their plans.
        const KEEPS_PLANS = 1 << 26;
        /// May change one of [`PARSE_SETTINGS`](super::PARSE_SETTINGS), if only for its transaction.
        const REINTERPRETS = 1 << 27;
        /// May read a custom setting, and so tell one that was never set from an empty one.
        const READS_CUSTOM = 1 << 28;
        /// Runs code that may reset the settings that its verdict names.
        const RESETS = 1 << 29;
        /// Runs code that may reset all settings.
        const RESETS_ALL = 1 << 30;
        /// Has a statement that must run before its transaction takes a snapshot.
        const PRECEDES_SNAPSHOT = 1 << 31;
        /// May change what new sessions start with.
        const ALTERS_DEFAULTS = 1 << 32;
        /// Sets or resets the custom settings that its verdict says it defines.
        const DEFINES = 1 << 33;
        /// Runs a user's routine, or reads what is not known to be a plain table. Others can redefine those.
        const RUNS_CODE = 1 << 34;
        /// Reads a plain table.
        const READS_TABLE = 1 << 35;
        /// Its own text notifies, or lists the channels that its session listens on.
        const CHANNELS = 1 << 36;
    }
}

impl Effects {
    pub const SETTINGS: Effects = Effects::NAMED_SETTINGS.union(Effects::LISTED_SETTINGS);

    /// State that pins, other than locks.
    pub const OBJECTS: Effects = Effects::LISTEN.union(Effects::TEMP).union(Effects::CURSOR).union(Effects::PREPARED);

    /// What a probe can ask about.
    pub const PROBED: Effects = Effects::LOCKS.union(Effects::SETTINGS).union(Effects::OBJECTS);

    /// Code that cannot be read may leave anything behind.
    pub const OPAQUE: Effects = Effects::PROBED
        .union(Effects::HIDDEN_SETTINGS)
        .union(Effects::ADVANCES_SEQUENCE)
        .union(Effects::READS_CUSTOM)
        .union(Effects::DYNAMIC);

    /// A routine that the snapshot does not have may also be folded, or keep plans.
    pub const UNKNOWN: Effects = Effects::OPAQUE.union(Effects::FOLDS).union(Effects::KEEPS_PLANS);

    /// A verdict with one of these is only as good as the definitions that it was made from.
    pub const RESTS_ON_DEFINITIONS: Effects = Effects::RUNS_CODE.union(Effects::WRITES).union(Effects::DYNAMIC);

    /// A statement with no others neither notifies nor depends on its session's channels.
    pub const PLAIN_READ: Effects = Effects::READS_TABLE.union(Effects::READS_CUSTOM).union(Effects::FOLDS);

    /// These call for no probe and no pin.
    pub const MILD: Effects = Effects::ADVANCES_SEQUENCE
        .union(Effects::READS_SEQUENCE)
        .union(Effects::FOLDS)
        .union(Effects::KEEPS_PLANS)
        .union(Effects::REINTERPRETS)
        .union(Effects::READS_CUSTOM)
        .union(Effects::DEFINES);

    /// Claimed only for code that shows them and that runs: not for all opaque code, nor for DDL that stores code.
    pub(super) const SHOWN: Effects = Effects::MILD
        .difference(Effects::ADVANCES_SEQUENCE)
        .union(Effects::PERMANENT)
        .union(Effects::CREATES_TEMP)
        .union(Effects::RESETS)
        .union(Effects::RESETS_ALL)
        .union(Effects::ALTERS_DEFAULTS);

    /// What a routine passes on to its callers. The rest describes one statement's own text.
    pub const INHERITED: Effects = Effects::TAKES
        .union(Effects::WRITES)
        .union(Effects::COPY)
        .union(Effects::BEGINS)
        .union(Effects::DEALLOCATES)
        .union(Effects::PRECEDES_SNAPSHOT)
        .union(Effects::RUNS_CODE)
        .union(Effects::CHANNELS)
        .complement();
}
