//! What a statement's text says about session state. No parser, no I/O, no UTF-8 assumption.
//!
//! Text says when to ask; the server says what is true. A verdict may name too much, never too little.

mod analyzer;
mod arguments;
mod assignment;
mod command;
mod definition;
mod dialect;
mod effects;
mod hashtext;
mod languages;
mod lexer;
mod literal;
mod lock;
mod memo;
mod moments;
mod settings;
mod token;
mod verdict;
mod vocabulary;
mod watch;

pub use analyzer::{Analyzer, analyze, analyze_routine};
pub use arguments::Argument;
pub use dialect::Dialect;
pub use effects::Effects;
pub use languages::names_globals;
pub use literal::{decode_hex, hex_of, quote, text_of};
pub use lock::{Action, Call, CallSite, Function, Key, Level, Mode};
pub use memo::Memo;
pub use settings::{PARSE_SETTINGS, UNKNOWN_SETTING, canonical_setting, is_custom, setting_effects, setting_names};
pub use verdict::{Command, Details, Reset, Routine, SettingCall, SettingNumber, StatementUse, Verdict};
pub use vocabulary::{Listed, NameHash, Vocabulary};
pub use watch::Watch;

#[cfg(test)]
mod tests;
