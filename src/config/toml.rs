//! Reads a TOML file: global settings at the top, then `[databases.NAME]`, `[users.NAME]` and `[peers.N]`.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::entries::Entry;
use super::error::{ConfigError, Result};
use super::syntax::Kind;
use super::url::Url;
use super::{Config, DatabaseEntry, PeerEntry, UserEntry, settings, source};

const SECTIONS: [&str; 3] = ["databases", "users", "peers"];

type Value<'a> = Spanned<DeValue<'a>>;

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Config> {
    let file = File { path, bytes };
    let text = str::from_utf8(bytes).map_err(|error| file.locate(source::not_utf8(), error.valid_up_to()))?;
    // Only the message: the parser's own rendering quotes the line, which may hold a password.
    let document = DeTable::parse(text)
        .map_err(|error| file.locate(ConfigError::new(error.message()), error.span().map_or(0, |span| span.start)))?;

    let mut config = Config::default();
    for (key, value) in document.get_ref() {
        let key: &str = key.get_ref();
        if SECTIONS.contains(&key) {
            for (name, entry) in file.table(key, value)? {
                file.add_entry(&mut config, key, name.get_ref(), entry)?;
            }
        } else {
            file.at(value, file.setting(&mut config, key, value.get_ref()))?;
        }
    }
    Ok(config)
}

struct File<'a> {
    path: &'a Path,
    bytes: &'a [u8],
}

impl File<'_> {
    fn setting(&self, config: &mut Config, key: &str, value: &DeValue) -> Result<()> {
        let kind = match settings::find(key) {
            Some(setting) => setting.key.kind,
            None if value.is_table() => return Err(ConfigError::unknown("section", key, SECTIONS)),
            None if settings::find_no_effect(key).is_none() => {
                return Err(ConfigError::unknown("setting", key, settings::names()));
            }
            None if value.is_array() => Kind::List,
            None => Kind::Number("a number or a string"),
        };
        config.assign(key, &self.text(key, kind, value)?)
    }

    fn add_entry(&self, config: &mut Config, section: &str, name: &str, value: &Value) -> Result<()> {
        let table = self.table(&format!("{section}.{name}"), value)?;
        match section {
            "databases" => {
                let base = match table.get("url") {
                    Some(url) => {
                        let Url { entry, mut given, .. } = self.at(url, self.url(url.get_ref()))?;
                        given.extend(table.keys().map(|key| key.get_ref().to_string()));
                        config.url_parameters.insert(name.to_owned(), given);
                        entry
                    }
                    None => DatabaseEntry::default(),
                };
                let entry = self.fill(base, table, Some("url"))?;
                self.at(value, config.add_database(name, entry))
            }
            "peers" => self.at(value, config.add_peer(name, self.fill(PeerEntry::default(), table, None)?)),
            _ => {
                config.users.insert(name.to_owned(), self.fill(UserEntry::default(), table, None)?);
                Ok(())
            }
        }
    }

    fn url(&self, value: &DeValue) -> Result<Url> {
        let mut url = Url::parse(&self.text("url", Kind::Text, value)?)?;
        if let Some((setting, _)) = url.settings.first() {
            let advice = format!("a parameter of this URL applies to all databases; set {setting} at the top instead");
            return Err(ConfigError::new(advice));
        }
        let DatabaseEntry { sslrootcert, sslcrl, sslcrldir, sslcert, sslkey, .. } = &mut url.entry;
        for path in [sslrootcert, sslcrl, sslcrldir, sslcert, sslkey].into_iter().flatten() {
            *path = self.resolve(&path.to_string_lossy()).into();
        }
        Ok(url)
    }

    fn fill<T: Entry>(&self, mut entry: T, table: &DeTable, skip: Option<&str>) -> Result<T> {
        for (name, value) in table {
            let name: &str = name.get_ref();
            if Some(name) == skip {
                continue;
            }
            let key = T::key(name).map_err(|error| match settings::find(name) {
                Some(_) => ConfigError::new(format!("{name} is a global setting; move it above the first [section]")),
                None => error,
            });
            let set = key.and_then(|key| key.set(&mut entry, &self.text(name, key.kind, value.get_ref())?));
            self.at(value, set)?;
        }
        Ok(entry)
    }

    /// The value as the text that the tables of keys read.
    fn text(&self, key: &str, kind: Kind, value: &DeValue) -> Result<String> {
        let text = match (kind, value) {
            (Kind::Path, DeValue::String(path)) => Some(self.resolve(path)),
            (_, DeValue::String(text)) => Some(text.to_string()),
            (Kind::Flag, DeValue::Boolean(on)) => Some(on.to_string()),
            (Kind::Flag | Kind::Number(_) | Kind::Ports | Kind::Seconds, DeValue::Integer(number)) => {
                i64::from_str_radix(number.as_str(), number.radix()).ok().map(|number| number.to_string())
            }
            (Kind::Number(_) | Kind::Seconds, DeValue::Float(number)) => Some(number.as_str().to_owned()),
            (Kind::Ports, DeValue::Array(ports)) => {
                let ports = ports.iter().map(|port| self.text(key, kind, port.get_ref()));
                Some(ports.collect::<Result<Vec<_>>>()?.join(","))
            }
            (Kind::List, DeValue::Array(items)) => {
                // A comma would split one user name into two.
                let items = items.iter().map(|item| item.get_ref().as_str().filter(|item| !item.contains(',')));
                let unfit = || ConfigError::new(format!("each item of {key} must be a string with no comma"));
                Some(items.collect::<Option<Vec<_>>>().ok_or_else(unfit)?.join(","))
            }
            _ => None,
        };
        text.ok_or_else(|| ConfigError::new(format!("invalid {} for {key}: expected {kind}", value.type_str())))
    }

    /// Makes a path relative to the file. An abstract socket and libpq's `system` are not paths.
    fn resolve(&self, path: &str) -> String {
        match self.path.parent() {
            Some(folder) if !path.is_empty() && !path.starts_with('@') && path != "system" => {
                folder.join(path).display().to_string()
            }
            _ => path.to_owned(),
        }
    }

    fn table<'v, 'i>(&self, name: &str, value: &'v Value<'i>) -> Result<&'v DeTable<'i>> {
        let not_a_table = || ConfigError::new(format!("{name} must be a table, as in [databases.NAME]"));
        self.at(value, value.get_ref().as_table().ok_or_else(not_a_table))
    }

    fn at<T>(&self, value: &Value, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.locate(error, value.span().start))
    }

    fn locate(&self, error: ConfigError, offset: usize) -> ConfigError {
        error.at_line(self.path, 1 + self.bytes.iter().take(offset).filter(|byte| **byte == b'\n').count())
    }
}
