//! One row of a table of keys: its name, its shape, and how it sets its field.

use super::error::{ConfigError, Result};
use super::syntax::Kind;

/// A key that sets a field of `T`.
pub(super) struct Key<T> {
    pub name: &'static str,
    pub kind: Kind,
    pub doc: &'static str,
    pub parse_into: fn(&mut T, &str) -> Option<()>,
}

impl<T> Key<T> {
    pub fn set(&self, target: &mut T, text: &str) -> Result<()> {
        // A NUL would end the string early in a start-up packet or a query.
        if text.contains('\0') {
            return Err(ConfigError::new(format!("the value of {} contains a NUL character", self.name)));
        }
        (self.parse_into)(target, text).ok_or_else(|| ConfigError::invalid(self.name, text, &self.kind.to_string()))
    }

    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }
}

/// The key for one field, read with the given [`Syntax`](super::syntax::Syntax).
macro_rules! key {
    ($name:ident, $type:ty, $syntax:ty, $doc:literal) => {
        $crate::config::key::Key {
            name: stringify!($name),
            kind: <$syntax as $crate::config::syntax::Syntax<$type>>::KIND,
            doc: $doc,
            parse_into: |target, text| {
                target.$name = <$syntax as $crate::config::syntax::Syntax<$type>>::parse(text)?;
                Some(())
            },
        }
    };
}
pub(super) use key;
