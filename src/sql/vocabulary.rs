//! What each name means: a keyword, a built-in that reaches session state, a watched name, or
//! a name that is known to be harmless.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::lock::Function;
use super::{Effects, Watch};
use crate::wire::request::MAX_NAME_LEN;

/// Stands for a name where there are too many to keep. It is seeded anew in each process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: &[u8]) -> NameHash {
        static STATE: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        NameHash(STATE.hash_one(name))
    }

    /// Enough where a collision only makes the proxy watch one name too many.
    pub fn short(self) -> u32 {
        self.0 as u32
    }
}

bitflags::bitflags! {
    /// What the catalog has under a name. With none of these, it is a plain table or a schema.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Listed: u8 {
        /// A routine, a type or a keyword.
        const CALLABLE = 1;
        /// A user's routine whose body can be replaced.
        const ROUTINE = 1 << 1;
        /// A view, or a table with a policy.
        const VIEW = 1 << 2;
    }
}

/// The keywords that the analyzer acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Keyword {
    #[default]
    None,
    Select,
    With,
    As,
    On,
    Distinct,
    From,
    By,
    Into,
    Temp,
    Hold,
    Insert,
    /// The other statements that fire triggers.
    Write,
    Copy,
    Create,
    Execute,
    Explain,
    Begin,
    Atomic,
    Commit,
    /// The other statements that may come before a transaction's snapshot.
    BeforeSnapshot,
    Show,
    Notify,
    Default,
    Case,
    /// In a routine, its strings are messages.
    Raise,
    Perform,
    /// In a routine, a statement may follow.
    Then,
    /// A relation or an alias follows, with perhaps a column list.
    BeforeRelation,
    /// Opens a statement that `command` reads.
    Command,
    PgCatalog,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Builtin {
    #[default]
    None,
    Lock(Function),
    SetConfig,
    CurrentSetting,
    Channels,
    Signal {
        terminates: bool,
    },
    /// Makes a replication slot, which may be a temporary one.
    Slot {
        copies: bool,
    },
}

impl Builtin {
    /// What it does when nothing is known of its arguments.
    pub fn effects(self) -> Effects {
        match self {
            Builtin::Lock(function) => function.effects(),
            Builtin::SetConfig => Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS | Effects::REINTERPRETS,
            Builtin::CurrentSetting => Effects::READS_CUSTOM,
            Builtin::Slot { .. } => Effects::PERMANENT,
            Builtin::Channels | Builtin::Signal { .. } | Builtin::None => Effects::empty(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Meaning {
    pub keyword: Keyword,
    /// Unquoted and unqualified, the word cannot name a routine or a relation.
    pub reserved: bool,
    pub builtin: Builtin,
    pub watch: Option<Box<Watch>>,
}

const KEYWORDS: [(Keyword, &str); 30] = [
    (Keyword::Select, "select"),
    (Keyword::With, "with recursive"),
    (Keyword::As, "as"),
    (Keyword::On, "on using"),
    (Keyword::Distinct, "distinct"),
    (Keyword::From, "from join"),
    (Keyword::By, "by"),
    (Keyword::Into, "into"),
    (Keyword::Temp, "temp temporary"),
    (Keyword::Hold, "hold"),
    (Keyword::Insert, "insert merge"),
    (Keyword::Write, "update delete truncate"),
    (Keyword::Copy, "copy"),
    (Keyword::Create, "create"),
    (Keyword::Execute, "execute"),
    (Keyword::Explain, "explain"),
    (Keyword::Begin, "begin start"),
    (Keyword::Commit, "commit end"),
    (Keyword::Atomic, "atomic"),
    (Keyword::BeforeSnapshot, "lock rollback abort"),
    (Keyword::Show, "show"),
    (Keyword::Notify, "notify"),
    (Keyword::Default, "default"),
    (Keyword::Case, "case"),
    (Keyword::Raise, "raise"),
    (Keyword::Perform, "perform"),
    (Keyword::Then, "then else loop"),
    (Keyword::BeforeRelation, "table exists references view only"),
    (
        Keyword::Command,
        "set reset discard listen unlisten close prepare deallocate load do call alter drop grant revoke comment \
         security import reassign refresh vacuum analyze analyse reindex cluster",
    ),
    (Keyword::PgCatalog, "pg_catalog"),
];

/// Built-ins that the analyzer looks at itself, but for the lock functions.
const CALLS: [(Builtin, &str); 7] = [
    (Builtin::Channels, "pg_notify pg_listening_channels"),
    (Builtin::SetConfig, "set_config"),
    (Builtin::CurrentSetting, "current_setting"),
    (Builtin::Signal { terminates: false }, "pg_cancel_backend"),
    (Builtin::Signal { terminates: true }, "pg_terminate_backend"),
    (Builtin::Slot { copies: false }, "pg_create_physical_replication_slot pg_create_logical_replication_slot"),
    (Builtin::Slot { copies: true }, "pg_copy_physical_replication_slot pg_copy_logical_replication_slot"),
];

/// The other built-in names that reach session state.
const BUILTINS: [(Effects, &str); 6] = [
    (
        // These run SQL that they are given, or read a relation by its name.
        Effects::OPAQUE,
        "query_to_xml query_to_xmlschema query_to_xml_and_xmlschema table_to_xml table_to_xml_and_xmlschema \
         cursor_to_xml schema_to_xml schema_to_xml_and_xmlschema database_to_xml database_to_xml_and_xmlschema \
         ts_stat ts_rewrite",
    ),
    // The clause changes what the name before it spells.
    (Effects::UNKNOWN, "uescape"),
    (Effects::TEMP, "pg_temp"),
    (Effects::PERMANENT, "setseed pg_replication_origin_session_setup pg_backup_start pg_start_backup"),
    (Effects::ADVANCES_SEQUENCE, "nextval setval"),
    (Effects::READS_SEQUENCE, "currval lastval"),
];

const FILTER_BITS: usize = 4096;

#[derive(Debug, Clone)]
pub struct Vocabulary {
    /// Rules out most names before they are folded and hashed.
    filter: [u64; FILTER_BITS / 64],
    meanings: HashMap<Box<[u8]>, Meaning>,
    listed: HashMap<NameHash, Listed>,
    /// All watched names outside ASCII as one, for text that is not in the server's encoding.
    non_ascii: Meaning,
    /// What event triggers do.
    pub on_ddl: Watch,
    /// A routine outside `pg_catalog` has the name of a lock function.
    pub shadows_locks: bool,
}

impl Default for Vocabulary {
    fn default() -> Vocabulary {
        let mut vocabulary = Vocabulary {
            filter: [0; FILTER_BITS / 64],
            meanings: HashMap::default(),
            listed: HashMap::default(),
            non_ascii: Meaning::default(),
            on_ddl: Watch::default(),
            shadows_locks: false,
        };
        for (keyword, words) in KEYWORDS {
            for word in words.split(' ') {
                vocabulary.entry(word.as_bytes()).keyword = keyword;
            }
        }
        for (effects, names) in BUILTINS {
            for name in names.split(' ') {
                vocabulary.watch(name.as_bytes(), &Watch::always(effects));
            }
        }
        for (name, function) in Function::ALL {
            vocabulary.entry(name.as_bytes()).builtin = Builtin::Lock(function);
        }
        // Its rule calls `set_config`.
        let on_write = Effects::LISTED_SETTINGS | Effects::REINTERPRETS;
        vocabulary.watch(b"pg_settings", &Watch { on_write, ..Watch::default() });
        for (builtin, names) in CALLS {
            for name in names.split(' ') {
                vocabulary.entry(name.as_bytes()).builtin = builtin;
            }
        }
        vocabulary
    }
}

/// The same for every case of an ASCII name.
#[inline]
fn filter_bit(name: &[u8]) -> usize {
    let letter = |byte: Option<&u8>| byte.map_or(0, |byte| usize::from(byte | 0x20));
    (letter(name.first()) * 961 + letter(name.last()) * 31 + name.len() * 131) % FILTER_BITS
}

impl Vocabulary {
    fn entry(&mut self, name: &[u8]) -> &mut Meaning {
        self.filter[filter_bit(name) / 64] |= 1 << (filter_bit(name) % 64);
        self.vouch(name);
        self.meanings.entry(name.into()).or_default()
    }

    pub fn vouch(&mut self, name: &[u8]) {
        self.list(name, Listed::CALLABLE);
    }

    pub fn list(&mut self, name: &[u8], kind: Listed) {
        *self.listed.entry(NameHash::of(name)).or_default() |= kind;
    }

    pub fn watch(&mut self, name: &[u8], watch: &Watch) {
        if !name.is_ascii() {
            self.non_ascii.watch.get_or_insert_default().absorb(watch);
        }
        self.entry(name).watch.get_or_insert_default().absorb(watch);
    }

    pub fn reserve(&mut self, word: &[u8]) {
        self.entry(word).reserved = true;
    }

    /// What a built-in does when nothing is known of its arguments.
    pub fn builtin_effects(&self, name: &[u8]) -> Effects {
        let Some(meaning) = self.meanings.get(name) else { return Effects::empty() };
        meaning.builtin.effects() | meaning.watch.as_deref().map_or(Effects::empty(), Watch::effects)
    }

    pub(super) fn builtin(&self, name: &[u8]) -> Builtin {
        self.meanings.get(name).map_or(Builtin::None, |meaning| meaning.builtin)
    }

    pub fn watch_of(&self, name: &[u8]) -> Option<&Watch> {
        self.meanings.get(name)?.watch.as_deref()
    }

    pub fn watched(&self) -> impl Iterator<Item = (&[u8], &Watch)> {
        self.meanings.iter().filter_map(|(name, meaning)| Some((&**name, meaning.watch.as_deref()?)))
    }

    /// False for most names, and never for one that has a meaning.
    #[inline]
    pub(super) fn may_know(&self, name: &[u8], utf8: bool) -> bool {
        let bit = filter_bit(name);
        self.filter[bit / 64] & (1 << (bit % 64)) != 0 || name.len() > MAX_NAME_LEN || !utf8 && !name.is_ascii()
    }

    #[inline]
    pub(super) fn meaning(&self, name: &mut Name, utf8: bool) -> Option<&Meaning> {
        if !self.may_know(name.bytes(), utf8) {
            return None;
        }
        if !utf8 && !name.bytes().is_ascii() {
            return Some(&self.non_ascii);
        }
        self.meanings.get(name.folded())
    }

    /// `None` for a name that the catalog does not have.
    pub fn is_view(&self, name: &[u8]) -> Option<bool> {
        self.listed.get(&NameHash::of(name)).map(|listed| listed.contains(Listed::VIEW))
    }

    pub(super) fn listed(&self, name: &mut Name) -> Option<Listed> {
        self.listed.get(&NameHash::of(name.folded())).copied()
    }
}

/// As much of an identifier as the server keeps.
#[inline]
pub fn cut_name(written: &[u8]) -> &[u8] {
    let mut len = written.len().min(MAX_NAME_LEN);
    while len > 0 && written.get(len).is_some_and(|byte| byte & 0xc0 == 0x80) {
        len -= 1;
    }
    &written[..len]
}

/// A name as the server keeps it: cut to length and, unless quoted, in lower case.
#[derive(Debug, Clone)]
pub struct Name {
    bytes: [u8; MAX_NAME_LEN],
    len: usize,
    unfolded: bool,
}

impl Name {
    pub const EMPTY: Name = Name { bytes: [0; MAX_NAME_LEN], len: 0, unfolded: false };

    #[inline]
    pub fn set(&mut self, written: &[u8], quoted: bool) {
        let name = cut_name(written);
        self.bytes[..name.len()].copy_from_slice(name);
        (self.len, self.unfolded) = (name.len(), !quoted);
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    pub fn folded(&mut self) -> &[u8] {
        if std::mem::take(&mut self.unfolded) {
            self.bytes[..self.len].make_ascii_lowercase();
        }
        self.bytes()
    }
}
