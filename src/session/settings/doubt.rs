//! Which settings a client may have changed, and so what a probe's values mean.
//!
//! A value that was set stays so when the default changes, even if the two were equal. Only a listing
//! says whether it was, and that costs the server ten times what the values do. So the text decides where it can.

use super::Vars;
use crate::session::probe::{Findings, Setting};
use crate::sql::{Effects, SettingNumber, is_custom};

/// Past this many names, the server is asked to list the settings instead.
const MAX_NAMES: usize = 1000;

#[derive(Debug, Default)]
pub struct SettingsDoubt {
    names: Vec<Box<[u8]>>,
    /// The numbers that settings were given, oldest first.
    numbers: Vec<SettingNumber>,
    resets_all: bool,
    /// Code may have reset some, to the backend's default and not the client's.
    hides_resets: bool,
    /// All that happened is that `names` were set, and that has committed.
    are_set: bool,
}

fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

impl SettingsDoubt {
    /// After a transaction that set these, and has committed.
    pub fn after_setting(settings: &Vars) -> SettingsDoubt {
        let mut doubt = SettingsDoubt { are_set: true, ..SettingsDoubt::default() };
        for (name, value) in settings.iter() {
            doubt.add(name);
            doubt.add_number(name, value);
        }
        doubt
    }

    pub fn note_change(&mut self, effects: Effects) {
        self.are_set = false;
        self.resets_all |= effects.contains(Effects::RESETS_ALL);
        self.hides_resets |= effects.intersects(Effects::RESETS | Effects::RESETS_ALL);
    }

    /// Says whether there was room for it.
    pub fn add(&mut self, name: &[u8]) -> bool {
        if !self.has(name) && self.names.len() < MAX_NAMES {
            self.names.push(name.into());
        }
        self.has(name)
    }

    /// Any other value is ignored.
    pub fn add_number(&mut self, name: &[u8], value: &[u8]) {
        if number(value).is_some_and(|number| number.fract() != 0.0) {
            self.numbers.drain(..self.numbers.len().saturating_sub(MAX_NAMES));
            self.numbers.push((name.into(), value.into()));
        }
    }

    pub fn note_reset_all(&mut self) {
        self.resets_all = true;
    }

    pub fn note_all_set(&mut self) {
        self.are_set = true;
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.names.iter().any(|named| **named == *name)
    }

    pub fn names(&self) -> &[Box<[u8]>] {
        &self.names
    }

    /// A statement that SQL prepared may set the same names each time that it runs.
    pub fn settle(&mut self, keeps_names: bool) {
        let names = if keeps_names { std::mem::take(&mut self.names) } else { vec![] };
        *self = SettingsDoubt { names, ..SettingsDoubt::default() };
    }

    /// The settings that are set on the backend, which had `before`. `None` if only a listing can say.
    pub fn resolve(&self, findings: &Findings, user: &[u8], before: &Vars, origin: &Vars) -> Option<Vars> {
        let is_listed = findings.question.effects.contains(Effects::LISTED_SETTINGS);
        let mut set: Vec<(&[u8], &[u8])> = findings.identity(user).collect();
        for setting in &findings.settings {
            let (name, was) = (&setting.name[..], before.get(&setting.name));
            let (value, is_named) = (self.all_digits(setting, was), self.has(name));
            let is_set = if !setting.is_default || value != setting.value {
                true
            } else if is_custom(name) {
                // The server lists none of these. An empty one is as good as reset, unless that would restore another.
                let counts = if origin.get(name).is_some() { !self.hides_resets } else { !value.is_empty() };
                counts && (is_named || was == Some(value))
            } else if is_listed || origin.get(name) == Some(value) || is_named && self.are_set {
                true
            } else if is_named || self.resets_all && was == Some(value) {
                return None;
            } else {
                !self.resets_all
            };
            set.extend(is_set.then_some((name, value)));
        }
        Some(set.into_iter().collect())
    }

    /// The server shows a real number to six digits. This gives the one that it was rounded from.
    fn all_digits<'a>(&'a self, setting: &'a Setting, was: Option<&'a [u8]>) -> &'a [u8] {
        let Some(shown) = number(&setting.value) else { return &setting.value };
        let given = || self.numbers.iter().rev().filter(|(name, _)| **name == *setting.name).map(|(_, text)| &**text);
        let may_be_unchanged = !self.has(&setting.name) || given().next().is_some();
        let candidates = given().chain(was.filter(|_| may_be_unchanged));
        let source = candidates
            .filter_map(|text| Some((text, number(text)?)))
            .find(|(_, exact)| format!("{exact:.5e}").parse() == Ok(shown));
        source.filter(|&(_, exact)| exact != shown && exact.fract() != 0.0).map_or(&setting.value, |(text, _)| text)
    }
}
