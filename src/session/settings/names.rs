//! A small, immutable set of the names of custom settings.

use std::sync::Arc;

use bytes::Bytes;

/// Past this, no more are told apart.
const MAX_NAMES: usize = 1000;

/// In order. Most clients have none, and pay no allocation.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Names(Option<Arc<Vec<Box<[u8]>>>>);

impl Names {
    fn all(&self) -> &[Box<[u8]>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.all().iter().map(|name| &**name)
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.all().binary_search_by(|other| (**other).cmp(name)).is_ok()
    }

    #[inline]
    pub fn is_within(&self, other: &Names) -> bool {
        self.0.is_none() || self == other || self.iter().all(|name| other.contains(name))
    }

    /// Shares an allocation where it can, so that the next comparison is of pointers.
    pub fn union(&self, other: &Names) -> Names {
        if self.is_within(other) { other.clone() } else { self.with(other.iter()) }
    }

    pub fn with<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> Names {
        let mut all = self.clone();
        for name in names {
            if let Err(place) = all.all().binary_search_by(|other| (**other).cmp(name))
                && all.all().len() < MAX_NAMES
            {
                Arc::make_mut(all.0.get_or_insert_default()).insert(place, name.into());
            }
        }
        all
    }

    pub fn filter(&self, keep: impl Fn(&[u8]) -> bool) -> Names {
        if self.iter().all(&keep) { self.clone() } else { Names::default().with(self.iter().filter(|name| keep(name))) }
    }
}

impl Names {
    pub fn load(saved: &[Bytes]) -> Names {
        Names::default().with(saved.iter().map(|name| &name[..]))
    }
}
