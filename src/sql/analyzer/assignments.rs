//! What a change of a setting adds to the findings.

use super::{MAX_ITEMS, Pass};
use crate::sql::assignment::{Assignment, Target, Value};
use crate::sql::settings::{UNKNOWN_SETTING, canonical_setting, is_custom, setting_effects};
use crate::sql::watch::merge;
use crate::sql::{Effects, Reset};

impl Pass<'_> {
    pub(super) fn assign(&mut self, assignment: Assignment) {
        let Assignment { target, value, local } = assignment;
        match target {
            Target::Named(name) => self.assign_named(name, value, local),
            Target::Computed => self.assign_computed(value == Value::Default, local),
            Target::All => {
                self.add(Effects::NAMED_SETTINGS | Effects::DIALECT | Effects::REINTERPRETS);
                self.reset(None, false);
            }
        }
    }

    fn assign_named(&mut self, name: Box<[u8]>, value: Value, local: bool) {
        if local {
            self.add(setting_effects(&name) - Effects::NAMED_SETTINGS);
        } else {
            self.add(setting_effects(&name));
            self.setting(&name);
            let is_listed = self.findings.details.as_ref().is_some_and(|details| details.settings.contains(&name));
            if is_custom(&name) && !is_listed {
                self.add(Effects::PERMANENT);
            }
        }
        if is_custom(&name) {
            self.define(&name);
        }
        match value {
            Value::Default => self.reset(Some(name), local),
            Value::Fraction(number) if !local => self.list_once((name, number), |details| &mut details.numbers),
            _ => {}
        }
    }

    fn assign_computed(&mut self, resets: bool, local: bool) {
        self.add(Effects::REINTERPRETS);
        if resets && self.findings.body.is_some() {
            self.add(Effects::RESETS_ALL | Effects::LISTED_SETTINGS);
        }
        if !local {
            self.add(Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS);
        }
        if local || resets {
            self.define(UNKNOWN_SETTING);
        } else {
            // Nobody could carry the value to another backend.
            self.add(Effects::PERMANENT);
        }
    }

    pub(super) fn setting(&mut self, name: &[u8]) {
        self.list_once(canonical_setting(name), |details| &mut details.settings);
    }

    pub(super) fn define(&mut self, name: &[u8]) {
        self.add(Effects::DEFINES);
        let defined = self.findings.details.as_ref().map_or(0, |details| details.defines.len());
        // The last place stands for all that do not fit.
        let name = if defined + 1 < MAX_ITEMS { name } else { UNKNOWN_SETTING };
        self.list_once(name.into(), |details| &mut details.defines);
    }

    fn reset(&mut self, name: Option<Box<[u8]>>, local: bool) {
        if self.findings.body.is_none() && !self.findings.nested {
            let reset = Reset { name, local, index: self.findings.statements, end: 0 };
            return self.list(reset, |details| &mut details.resets);
        }
        self.add(Effects::LISTED_SETTINGS);
        match name {
            _ if self.findings.body.is_none() => {}
            Some(name) if matches!(&*name, b"role" | b"session_authorization") => {}
            Some(name) => self.reset_in_code(name),
            None => self.add(Effects::RESETS_ALL),
        }
    }

    pub(super) fn reset_in_code(&mut self, name: Box<[u8]>) {
        self.add(Effects::RESETS);
        self.setting(&name);
        if let Some(body) = &mut self.findings.body {
            merge(&mut body.resets, &[name]);
        }
    }
}
