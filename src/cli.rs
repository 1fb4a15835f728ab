//! The command line. PgBouncer's flags keep their meaning, so that its service units work unchanged.

use std::error::Error;
use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, CommandFactory, Parser};

use crate::config::{AuthType, Listen, Origin, Overrides, Secret, Source};

/// A PostgreSQL transaction pooler in which session advisory locks work.
#[derive(Parser)]
#[command(name = "lockkeeper", version, after_help = "Any setting can also be given as LOCKKEEPER_<SETTING>=value.")]
pub struct Cli {
    /// A lockkeeper.toml, a pgbouncer.ini or a postgres:// URL [default: $DATABASE_URL]
    #[arg(value_name = "FILE|URL")]
    config: Option<OsString>,

    // Taken here because clap's own complaint would print the argument, password and all.
    #[arg(hide = true)]
    surplus: Vec<OsString>,

    /// Where to accept clients
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<Listen>,

    /// How clients log in: scram-sha-256, md5, plain, cert, hba, trust or any
    #[arg(long, value_name = "METHOD")]
    auth: Option<AuthType>,

    /// Check the configuration and exit
    #[arg(long)]
    pub check: bool,

    /// Exit with 0 if the instance that runs with this configuration answers
    #[arg(long, conflicts_with = "check")]
    pub health: bool,

    /// Run in the background
    #[arg(short, long)]
    pub daemon: bool,

    /// Become this system user
    #[arg(short, long, value_name = "NAME", value_parser = user_name)]
    user: Option<String>,

    /// Log debug messages; twice, trace messages too
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,

    /// Do not log to stderr
    #[arg(short, long, overrides_with = "quiet")]
    pub quiet: bool,

    /// Take the clients and locks of the instance that runs with this configuration, if there is one
    #[arg(short = 'R', long, alias = "reboot", overrides_with = "takeover")]
    pub takeover: bool,

    /// Have that instance start the binary at its own path, to take over from it
    #[arg(long, conflicts_with_all = ["check", "health", "takeover", "daemon"])]
    pub upgrade: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UsageError {
    #[error("give a configuration file or a postgres:// URL, or set DATABASE_URL; see lockkeeper --help")]
    NoSource,
    #[error("give one configuration file or URL, not several; quote a URL that has spaces")]
    SeveralSources,
}

impl Cli {
    /// Reads the process's arguments. Exits after `--help`, `--version` or a bad flag.
    pub fn from_args() -> Self {
        Self::try_parse().unwrap_or_else(|error| without_arguments(error).exit())
    }

    /// The configuration that the arguments, or else `DATABASE_URL`, point to.
    pub fn source(&self) -> Result<Source, UsageError> {
        self.source_or(std::env::var_os("DATABASE_URL"))
    }

    fn source_or(&self, database_url: Option<OsString>) -> Result<Source, UsageError> {
        if !self.surplus.is_empty() {
            return Err(UsageError::SeveralSources);
        }
        let origin = match (&self.config, database_url) {
            (Some(argument), _) => Origin::from_argument(argument),
            (None, Some(url)) if !url.is_empty() => Origin::Url(Secret::new(url.into_encoded_bytes())),
            (None, _) => return Err(UsageError::NoSource),
        };
        let overrides = Overrides {
            listen: self.listen.clone(),
            auth_type: self.auth,
            user: self.user.clone(),
            verbose: self.verbose.into(),
        };
        Ok(Source { origin, overrides })
    }
}

/// A URL given to `-u` by mistake would be printed as a user that does not exist.
fn user_name(text: &str) -> Result<String, &'static str> {
    if text.contains([':', '=', '/', ';']) { Err("expected the name of a system user") } else { Ok(text.to_owned()) }
}

/// clap quotes what it could not read, which may be a password. This says the same in our own words only.
fn without_arguments(error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string);
    let flag = context(ContextKind::InvalidArg).unwrap_or_default();
    let message = match (error.kind(), context(ContextKind::SuggestedArg), error.source()) {
        (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::ArgumentConflict, ..) => return error,
        (ErrorKind::UnknownArgument, Some(nearest), _) => format!("unknown flag; the nearest known one is {nearest}"),
        (ErrorKind::UnknownArgument, ..) => "unknown flag".to_owned(),
        (ErrorKind::ValueValidation, _, Some(expected)) => format!("invalid value for {flag}: {expected}"),
        (ErrorKind::InvalidValue, ..) => format!("{flag} needs a value"),
        (ErrorKind::TooManyValues, ..) => format!("{flag} takes no value"),
        (kind, ..) => kind.to_string(),
    };
    Cli::command().error(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(line.split(' '))
    }

    #[test]
    fn pgbouncers_flags_keep_their_meaning() {
        let cli = parse("lockkeeper -d -q -vv -u postgres pgbouncer.ini").unwrap();
        assert!(cli.daemon && cli.quiet);
        let overrides = Overrides { user: Some("postgres".into()), verbose: 2, ..Overrides::default() };
        let expected = Source { origin: Origin::File("pgbouncer.ini".into()), overrides };
        assert_eq!(cli.source_or(Some("postgres://unused".into())), Ok(expected));
    }

    #[test]
    fn database_url_stands_in_for_the_argument() {
        let cli = parse("lockkeeper --listen [::1]:7000 --auth trust").unwrap();
        let source = cli.source_or(Some("postgres://a@b/c".into())).unwrap();
        assert_eq!(source.origin, Origin::Url(Secret::new("postgres://a@b/c")));
        assert_eq!(source.overrides.listen, Some(Listen { addr: "::1".into(), port: 7000 }));
        assert_eq!(source.overrides.auth_type, Some(AuthType::Trust));
        assert_eq!(cli.source_or(None), Err(UsageError::NoSource));
    }

    #[test]
    fn second_source_and_half_an_address_are_refused() {
        assert_eq!(parse("lockkeeper a.ini b.ini").unwrap().source_or(None), Err(UsageError::SeveralSources));
        for listen in ["6432", ":6432", "::1", "localhost:99999"] {
            assert!(parse(&format!("lockkeeper --listen {listen}")).is_err(), "{listen}");
        }
    }

    #[test]
    fn version_is_the_name_and_the_number() {
        let printed = parse("lockkeeper -V").err().unwrap().to_string();
        assert_eq!(printed, concat!("lockkeeper ", env!("CARGO_PKG_VERSION"), "\n"));
    }
}
