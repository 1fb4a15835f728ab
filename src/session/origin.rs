//! A session as it was at login. Clients that asked for the same share one.

use std::io;
use std::sync::Arc;

use super::settings::is_identity;
use super::{Baseline, Names, Vars};
use crate::saved::{self, Loader, Reference, Saver};
use crate::sql::{Dialect, Effects};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Origin {
    baseline: Arc<Baseline>,
    /// What `RESET` and `DISCARD ALL` return to.
    settings: Vars,
    /// Those of them that a reset on a plain backend would not give.
    own: Vars,
    /// What a login trigger then set.
    triggered: Vars,
    parameters: Vars,
    /// These follow from the rest, and are worked out once.
    initial: Vars,
    defined: Names,
    dialect: Dialect,
}

impl Origin {
    pub fn new(baseline: Arc<Baseline>, settings: Vars, triggered: Vars, parameters: Vars) -> Origin {
        let initial = if triggered.is_empty() { settings.clone() } else { settings.overlay(&triggered) };
        let (defined, dialect) = (baseline.undefined_among(&initial), parameters.dialect());
        Origin { baseline, settings, own: Vars::default(), triggered, parameters, initial, defined, dialect }
    }

    /// For a connection that is not relayed.
    pub fn reporting(parameters: Vars) -> Origin {
        Origin { parameters, ..Origin::default() }
    }

    /// With these start-up settings too, of which `own` differ from the defaults.
    pub fn with(&self, settings: &Vars, own: &Vars, parameters: Vars) -> Origin {
        let origin =
            Origin::new(self.baseline.clone(), self.settings.overlay(settings), self.triggered.clone(), parameters);
        // There can be a name for each client, which is too many to start backends with.
        Origin { own: self.own.overlay(own).filter(|name| name != b"application_name"), ..origin }
    }

    /// The same session on a backend of another baseline, where it needs `corrections`.
    pub fn on(&self, baseline: Arc<Baseline>, corrections: &Vars) -> Origin {
        let settings = corrections.overlay(&self.settings);
        let own = settings.filter(|name| corrections.get(name).is_some() && !is_identity(name)).overlay(&self.own);
        Origin { baseline, settings, own, ..self.clone() }
    }

    pub fn baseline(&self) -> &Arc<Baseline> {
        &self.baseline
    }

    pub fn settings(&self) -> &Vars {
        &self.settings
    }

    pub fn own(&self) -> &Vars {
        &self.own
    }

    pub fn triggered(&self) -> &Vars {
        &self.triggered
    }

    pub fn initial(&self) -> &Vars {
        &self.initial
    }

    pub fn defined(&self) -> &Names {
        &self.defined
    }

    pub fn parameters(&self) -> &Vars {
        &self.parameters
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Whether code with these effects, which names these settings, may reset one of the client's own.
    pub fn is_reset_by(&self, effects: Effects, names: &[Box<[u8]>]) -> bool {
        effects.contains(Effects::RESETS_ALL) && !self.own.is_empty()
            || effects.contains(Effects::RESETS) && names.iter().any(|name| self.own.get(name).is_some())
    }
}

impl Origin {
    pub fn save(self: &Arc<Self>, saver: &mut Saver) -> Reference {
        saver.share(
            self,
            |all| &mut all.origins,
            |saver| saved::Origin {
                baseline: self.baseline.save(saver),
                settings: self.settings.save(),
                own: self.own.save(),
                triggered: self.triggered.save(),
                parameters: self.parameters.save(),
            },
        )
    }

    pub fn load(saved: Reference, loader: &mut Loader) -> io::Result<Arc<Origin>> {
        loader.share(
            saved,
            |all| &mut all.origins,
            |saved, loader| {
                let [settings, own, triggered, parameters] =
                    [&saved.settings, &saved.own, &saved.triggered, &saved.parameters].map(Vars::load);
                let origin = Origin::new(Baseline::load(saved.baseline, loader)?, settings, triggered, parameters);
                Ok(Arc::new(Origin { own, ..origin }))
            },
        )
    }
}
