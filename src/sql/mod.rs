//! What a statement's text says about session state. No parser, no I/O, no UTF-8 assumption.
//!
//! Text says when to ask; the server says what is true. A verdict may name too much, never too little.

mod analyzer;
mod arguments;
mod command;
mod dialect;
mod effects;
mod hashtext;
mod lexer;
mod literal;
mod lock;
mod memo;
mod token;
mod verdict;
mod vocabulary;

pub use analyzer::{Analyzer, analyze, analyze_routine};
pub use arguments::Argument;
pub use command::{PARSE_SETTINGS, UNKNOWN_SETTING, setting_effects, setting_names};
pub use dialect::Dialect;
pub use effects::Effects;
pub use literal::{decode_hex, hex_of, quote, text_of};
pub use lock::{Action, Call, CallSite, Function, Key, Level, Mode};
pub use memo::Memo;
pub use verdict::{Command, Details, Reset, Routine, SettingCall, StatementUse, Verdict};
pub use vocabulary::{NameHash, Vocabulary, Watch};

#[cfg(test)]
mod tests;
