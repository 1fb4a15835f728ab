//! What naming a routine or a relation can lead to.

use super::{Effects, Routine, SettingNumber};

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Watch {
    pub always: Effects,
    /// Triggers, defaults and constraints do not run for a statement that only reads.
    pub on_write: Effects,
    /// These three are as in [`Details`](super::Details).
    pub settings: Vec<Box<[u8]>>,
    pub defines: Vec<Box<[u8]>>,
    pub numbers: Vec<SettingNumber>,
}

impl Watch {
    pub fn always(effects: Effects) -> Watch {
        Watch { always: effects, ..Watch::default() }
    }

    /// What a routine's own body does to its callers.
    pub fn of(routine: &Routine) -> Watch {
        let Routine { settings, defines, numbers, .. } = routine.clone();
        let names = Watch { settings, defines, numbers, ..Watch::default() };
        names.with_effects(routine.effects & Effects::INHERITED, Effects::empty())
    }

    pub fn effects(&self) -> Effects {
        self.always | self.on_write
    }

    /// A watch with other effects, and with those of the names that go with them.
    pub fn with_effects(&self, always: Effects, on_write: Effects) -> Watch {
        let mut watch = Watch { always, on_write, ..Watch::default() };
        if watch.effects().intersects(Effects::SETTINGS) {
            watch.settings.clone_from(&self.settings);
            watch.numbers.clone_from(&self.numbers);
        }
        if watch.effects().contains(Effects::DEFINES) {
            watch.defines.clone_from(&self.defines);
        }
        watch
    }

    /// Whether a table whose definition names this must be watched too. A default that advances a sequence
    /// is no reason: the statements that use a default show that by themselves.
    pub fn spreads_through_ddl(&self) -> bool {
        !((self.always - Effects::ADVANCES_SEQUENCE) | self.on_write).is_empty()
    }

    /// Adds `other`, and says whether that was news.
    pub fn absorb(&mut self, other: &Watch) -> bool {
        let has_new_effects = !self.always.contains(other.always) || !self.on_write.contains(other.on_write);
        self.always |= other.always;
        self.on_write |= other.on_write;
        has_new_effects
            | merge(&mut self.settings, &other.settings)
            | merge(&mut self.defines, &other.defines)
            | merge(&mut self.numbers, &other.numbers)
    }
}

/// Adds the items that `list` lacks, and says whether there were any.
pub(super) fn merge<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) -> bool {
    let before = list.len();
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
    list.len() > before
}
