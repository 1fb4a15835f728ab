//! What `ALTER DATABASE … SET` and `ALTER ROLE … SET` gave a session when it began. A later change does not reach it.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Names, ROLE, Vars};
use crate::saved::{self, Loader, Reference, Saver};
use crate::sql::is_custom;

#[derive(Debug, Default)]
pub struct Baseline {
    overrides: Vars,
    /// The overrides that no library is known to own, and that may therefore be empty.
    placeholders: Names,
    /// The default of each setting that the user may set. A reload of the server changes these.
    defaults: Mutex<Vars>,
}

impl PartialEq for Baseline {
    #[inline]
    fn eq(&self, other: &Baseline) -> bool {
        self.overrides == other.overrides
    }
}

impl Baseline {
    pub fn new(overrides: Vars, placeholders: Names, defaults: Vars) -> Baseline {
        Baseline { overrides, placeholders, defaults: Mutex::new(defaults) }
    }

    pub fn overrides(&self, name: &[u8]) -> bool {
        self.overrides.get(name).is_some()
    }

    /// Whether the server could be asked.
    pub fn is_known(&self) -> bool {
        self.defaults.lock().iter().any(|(name, _)| name != ROLE)
    }

    pub fn defaults(&self) -> Vars {
        self.defaults.lock().clone()
    }

    /// The custom settings that read NULL on a backend that began with this, until they are named.
    pub fn undefined_among(&self, settings: &Vars) -> Names {
        let names = settings.iter().map(|(name, _)| name);
        Names::default().with(names.filter(|name| is_custom(name) && !self.overrides(name)))
    }

    /// `newer` was read later, from a backend that began with this one.
    pub fn update(&self, newer: &Baseline) {
        let defaults = newer.defaults();
        *self.defaults.lock() = defaults;
    }

    /// What a session that began with this must be given on a backend that began with `other`.
    pub fn corrections(&self, other: &Baseline) -> Vars {
        let defaults = self.defaults();
        let changed =
            self.overrides.changes_from(&other.overrides).chain(other.overrides.changes_from(&self.overrides));
        let blank = |name| other.placeholders.contains(name).then_some(&b""[..]);
        changed.filter_map(|(name, _)| Some((name, defaults.get(name).or_else(|| blank(name))?))).collect()
    }
}

impl Baseline {
    pub fn save(self: &Arc<Self>, saver: &mut Saver) -> Reference {
        saver.share(
            self,
            |all| &mut all.baselines,
            |_| saved::Baseline {
                overrides: self.overrides.save(),
                placeholders: saved::list(self.placeholders.iter()),
                defaults: self.defaults().save(),
            },
        )
    }

    pub fn load(saved: Reference, loader: &mut Loader) -> io::Result<Arc<Baseline>> {
        loader.share(
            saved,
            |all| &mut all.baselines,
            |saved, _| {
                let placeholders = Names::load(&saved.placeholders);
                Ok(Arc::new(Baseline::new(Vars::load(&saved.overrides), placeholders, Vars::load(&saved.defaults))))
            },
        )
    }
}
