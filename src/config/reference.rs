//! Renders the tables of keys as the Markdown reference in docs/configuration.md.

use super::entries::Entry;
use super::settings::{GROUPS, NO_EFFECT};
use super::syntax::Kind;
use super::table::Setting;
use super::{DatabaseEntry, PeerEntry, UserEntry};

/// Every key, with its defaults and meaning, as Markdown.
pub fn reference() -> String {
    let mut page = String::new();
    for (title, settings) in GROUPS {
        page += &table(title, &["Setting", "Default", "Meaning"], settings.iter().map(setting));
    }
    page += &entry::<DatabaseEntry>("Database keys");
    page += &entry::<UserEntry>("User keys");
    page += &entry::<PeerEntry>("Peer keys");
    let no_effect = NO_EFFECT.iter().map(|setting| format!("`{}` | {}", setting.name, setting.reason.trim()));
    page + &table("Accepted, with no effect", &["Setting", "Why"], no_effect)
}

fn setting(setting: &Setting) -> String {
    let key = &setting.key;
    let spell = |default: &str| match (key.kind, default) {
        (_, "") => "none".to_owned(),
        (Kind::Flag, flag) => format!("`{}`", flag == "1"),
        _ => format!("`{default}`"),
    };
    let mut default = spell(setting.native_default);
    if setting.ini_default != setting.native_default {
        default += &format!(" (INI: {})", spell(setting.ini_default));
    }
    let restart = if setting.reloadable { "" } else { " Needs a restart." };
    format!("`{}` | {default} | {}{}{restart}", key.name, key.doc(), choices(key.kind))
}

fn entry<T: Entry>(title: &str) -> String {
    let rows = T::KEYS.iter().map(|key| format!("`{}` | {}{}", key.name, key.doc(), choices(key.kind)));
    table(title, &["Key", "Meaning"], rows)
}

fn choices(kind: Kind) -> String {
    match kind {
        Kind::Keyword(words) => format!(" One of `{}`.", words.join("`, `")),
        _ => String::new(),
    }
}

fn table(title: &str, columns: &[&str], rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("| {row} |\n")).collect();
    format!("\n### {title}\n\n| {} |\n|{}\n{rows}", columns.join(" | "), " --- |".repeat(columns.len()))
}
