//! The machinery behind the table of global settings: one list becomes a struct and its rows.

use super::Settings;
use super::key::Key;

/// Whose defaults apply: lockkeeper's for TOML and URLs, PgBouncer's for INI.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Native,
    Ini,
}

/// A global setting that has a field in [`Settings`].
pub(super) struct Setting {
    pub key: Key<Settings>,
    pub native_default: &'static str,
    pub ini_default: &'static str,
    pub reloadable: bool,
    pub show: fn(&Settings) -> String,
    pub copy: fn(from: &Settings, to: &mut Settings),
}

impl Setting {
    pub fn default_in(&self, dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Native => self.native_default,
            Dialect::Ini => self.ini_default,
        }
    }
}

/// A PgBouncer setting that tunes something lockkeeper does not have.
pub(super) struct NoEffect {
    pub name: &'static str,
    pub default: &'static str,
    pub reloadable: bool,
    pub reason: &'static str,
}

/// A row is `name: Type [as Syntax] = "default" [, ini "PgBouncer's default"] => reload | restart;`
/// under one line of documentation.
macro_rules! settings {
    (
        $(group $title:literal {$(
            #[doc = $doc:literal]
            $name:ident: $type:ty $(as $syntax:ty)? = $default:literal $(, ini $ini:literal)? => $change:ident;
        )+})+
        no_effect {$(
            #[doc = $reason:literal]
            $unused:ident = $unused_default:literal => $unused_change:ident;
        )+}
    ) => {
        /// The global settings. A time of zero turns its timer off.
        #[derive(Debug, Clone, PartialEq)]
        pub struct Settings {
            $($(#[doc = $doc] pub $name: $type,)+)+
        }

        impl Settings {
            pub fn defaults(dialect: Dialect) -> Self {
                Self {$($(
                    $name: <settings!(@syntax $($syntax)?) as Syntax<$type>>::parse(
                        [$default, settings!(@first $($ini)? $default)][usize::from(dialect == Dialect::Ini)],
                    )
                    .expect("the table's defaults are valid"),
                )+)+}
            }
        }

        pub(super) static GROUPS: &[(&str, &[Setting])] = &[$(($title, &[$(Setting {
            key: key!($name, $type, settings!(@syntax $($syntax)?), $doc),
            native_default: $default,
            ini_default: settings!(@first $($ini)? $default),
            reloadable: settings!(@$change),
            show: |settings| <settings!(@syntax $($syntax)?) as Syntax<$type>>::show(&settings.$name),
            copy: |from, to| to.$name.clone_from(&from.$name),
        }),+])),+];

        pub(super) static NO_EFFECT: &[NoEffect] = &[$(NoEffect {
            name: stringify!($unused),
            default: $unused_default,
            reloadable: settings!(@$unused_change),
            reason: $reason,
        }),+];
    };
    (@syntax) => { Plain };
    (@syntax $syntax:ty) => { $syntax };
    (@first $first:literal $($second:literal)?) => { $first };
    (@reload) => { true };
    (@restart) => { false };
}
pub(super) use settings;
