//! A small, immutable set of named values: a client's settings, or a server's reported parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::saved;
use crate::sql::Dialect;

/// One shared string of `name\0value\0`, in order of name. Thousands of clients hold the same few
/// sets, and comparing two is usually comparing two pointers.
#[derive(Debug, Clone, Default, Eq)]
pub struct Vars(Arc<[u8]>);

impl PartialEq for Vars {
    #[inline]
    fn eq(&self, other: &Vars) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl std::hash::Hash for Vars {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// The last value of a name wins.
impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Vars {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Vars {
        let pairs: Vec<(N, V)> = pairs.into_iter().collect();
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
        Vars(
            sorted
                .into_iter()
                .flat_map(|(name, value)| [name, b"\0", value, b"\0"])
                .collect::<Vec<_>>()
                .concat()
                .into(),
        )
    }
}

impl Vars {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut parts = self.0.split(|&byte| byte == 0);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Changes whenever the set is replaced.
    #[inline]
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn get(&self, wanted: &[u8]) -> Option<&[u8]> {
        self.iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }

    /// Takes the allocation of an equal set, so that the next comparison is of pointers.
    #[inline]
    pub fn share(&mut self, equal: &Vars) {
        if !Arc::ptr_eq(&self.0, &equal.0) {
            *self = equal.clone();
        }
    }

    pub fn with(&self, name: &[u8], value: &[u8]) -> Vars {
        self.iter().chain([(name, value)]).collect()
    }

    /// The values in `other` win.
    pub fn overlay(&self, other: &Vars) -> Vars {
        self.iter().chain(other.iter()).collect()
    }

    /// For reported parameters.
    pub fn dialect(&self) -> Dialect {
        let get = |name: &str| self.get(name.as_bytes()).unwrap_or_default();
        Dialect::new(get("standard_conforming_strings"), get("client_encoding"), get("server_encoding"))
    }

    pub fn filter(&self, keep: impl Fn(&[u8]) -> bool) -> Vars {
        self.iter().filter(|(name, _)| keep(name)).collect()
    }

    /// The pairs that `earlier` does not have.
    pub fn changes_from<'a>(&'a self, earlier: &'a Vars) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.iter().filter(|&(name, value)| earlier.get(name) != Some(value))
    }
}

impl Vars {
    pub fn save(&self) -> saved::Vars {
        Bytes::from_owner(self.0.clone())
    }

    pub fn load(saved: &saved::Vars) -> Vars {
        Vars(saved[..].into())
    }

    /// Takes the allocation of `likely` if that is equal.
    pub fn load_like(saved: &saved::Vars, likely: &Vars) -> Vars {
        if *likely.0 == *saved { likely.clone() } else { Vars::load(saved) }
    }
}
