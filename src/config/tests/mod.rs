//! Configurations as users write them, loaded through [`Source`].

mod hosts;
mod ini;
mod settings;
mod toml;
mod url;

use std::fs;
use std::time::Duration;

use super::*;

fn source(argument: impl AsRef<std::ffi::OsStr>) -> Source {
    Source { origin: Origin::from_argument(argument.as_ref()), overrides: Overrides::default() }
}

fn load(source: &Source, environment: &[(&str, &str)]) -> Result<Config> {
    source.load_in(&environment.iter().map(|(name, value)| (name.into(), value.into())).collect())
}

/// Loads a file by this name. Its scratch folder is left out of the result, errors included.
fn file(name: &str, content: impl AsRef<[u8]>) -> std::result::Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    let prefix = format!("{}/", folder.path().display());
    let mut config = load(&source(path), &[]).map_err(|error| error.to_string().replace(&prefix, ""))?;
    (config.path, config.settings.conffile) = (None, None);
    Ok(config)
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
