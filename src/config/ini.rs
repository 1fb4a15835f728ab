//! Reads a pgbouncer.ini. Comments take whole lines, and the last of a repeated key wins.

use std::path::Path;

use super::error::{ConfigError, Result};
use super::{Config, Dialect, Settings, conninfo, source};

/// As in PgBouncer. It also ends a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Settings,
    Databases,
    Users,
    Peers,
}

const SECTIONS: [(&str, Section); 4] = [
    ("pgbouncer", Section::Settings),
    ("databases", Section::Databases),
    ("users", Section::Users),
    ("peers", Section::Peers),
];

/// Whether a file whose name does not tell is an INI.
pub(super) fn recognize(bytes: &[u8]) -> bool {
    lines(bytes).any(|line| line.starts_with(b"[pgbouncer]") || line.starts_with(b"%include"))
}

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Config> {
    let config = Config { settings: Settings::defaults(Dialect::Ini), dialect: Dialect::Ini, ..Config::default() };
    let mut reader = Reader { config, section: None, saw_settings: false };
    reader.file(path, bytes, 0)?;
    if !reader.saw_settings {
        // Most likely a file caught half written, which must not reset everything at a reload.
        return Err(ConfigError::new("there is no [pgbouncer] section").at(path.display()));
    }
    Ok(reader.config)
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii)
}

/// The section carries into an included file and out of it again.
struct Reader {
    config: Config,
    section: Option<Section>,
    saw_settings: bool,
}

impl Reader {
    fn file(&mut self, path: &Path, bytes: &[u8], depth: usize) -> Result<()> {
        for (line, number) in lines(bytes).zip(1..) {
            self.line(line, depth).map_err(|error| error.at_line(path, number))?;
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], depth: usize) -> Result<()> {
        // Old files end their lines with CR alone; read as one line, they would vanish into a comment.
        if line.contains(&b'\r') {
            return Err(ConfigError::new("a carriage return is inside the line; save the file with LF or CRLF"));
        }
        // Comments are skipped undecoded, so that they may be in any encoding.
        if matches!(line.first(), None | Some(b';' | b'#')) {
            return Ok(());
        }
        let line = str::from_utf8(line).map_err(|_| source::not_utf8())?;
        if let Some(path) = line.strip_prefix("%include").filter(|rest| rest.starts_with([' ', '\t'])) {
            return self.include(Path::new(path.trim_ascii()), depth + 1);
        }
        if let Some(header) = line.strip_prefix('[') {
            let (name, rest) = header.split_once(']').ok_or_else(|| ConfigError::new("the closing ] is missing"))?;
            self.enter(name)?;
            return self.line(rest.trim_ascii().as_bytes(), depth);
        }
        let (key, value) = split(line).ok_or_else(|| {
            ConfigError::new("expected name = value, a [section] or a comment; quote an unusual name like 'this'")
        })?;
        self.assign(key, value)
    }

    fn include(&mut self, path: &Path, depth: usize) -> Result<()> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(ConfigError::new(format!("%include is nested more than {MAX_INCLUDE_DEPTH} deep")));
        }
        self.file(path, &source::read(path)?, depth)
    }

    fn enter(&mut self, name: &str) -> Result<()> {
        let found = SECTIONS.iter().find(|(known, _)| *known == name);
        let (_, section) =
            found.ok_or_else(|| ConfigError::unknown("section", name, SECTIONS.map(|(name, _)| name)))?;
        self.section = Some(*section);
        self.saw_settings |= *section == Section::Settings;
        Ok(())
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        match self.section {
            None => Err(ConfigError::new("this line needs a section, such as [pgbouncer], above it")),
            Some(Section::Settings) => self.config.assign(key, value),
            Some(Section::Databases) => self.config.add_database(key, conninfo::parse(value)?),
            Some(Section::Peers) => self.config.add_peer(key, conninfo::parse(value)?),
            Some(Section::Users) => {
                self.config.users.insert(key.to_owned(), conninfo::parse(value)?);
                Ok(())
            }
        }
    }
}

/// Splits `name = value`, where the name may be quoted.
fn split(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = match line.strip_prefix(['\'', '"']) {
        Some(quoted) => quoted.split_once(line.chars().next()?)?,
        None => line.split_at(line.find(|c: char| !c.is_alphanumeric() && !"_.-*".contains(c))?),
    };
    let value = rest.trim_ascii_start().strip_prefix('=')?;
    (!key.is_empty()).then_some((key, value.trim_ascii_start()))
}
