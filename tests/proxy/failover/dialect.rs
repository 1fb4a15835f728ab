//! One list of hosts, in each of the three ways to write it.

use rig::{Database, Launch, Proxy, Rig};

use crate::{ini, launch};

const POOL_SIZE: usize = 20;

#[derive(Clone, Copy)]
pub enum Dialect {
    Url,
    Toml,
    Ini,
}

/// Keys of the database's entry.
pub type Keys<'a> = &'a [(&'a str, &'a str)];

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

impl Dialect {
    /// An instance for a database of the same name as `db`, on these loopback ports.
    pub fn start(self, db: &Database, ports: &[u16], keys: Keys) -> Rig {
        in_front_of(db, self.launch(db, ports, keys).start())
    }

    pub fn launch(self, db: &Database, ports: &[u16], keys: Keys) -> Launch {
        let text = self.text(db, ports, keys);
        match self {
            Dialect::Url => launch().url(&text).arg("--auth").arg("trust"),
            Dialect::Toml => launch().toml(&text),
            Dialect::Ini => launch().ini(&text),
        }
    }

    fn text(self, db: &Database, ports: &[u16], keys: Keys) -> String {
        let (name, numbers) = (db.name(), joined(ports.iter().map(u16::to_string), ","));
        match self {
            Dialect::Url => {
                let hosts = joined(ports.iter().map(|port| format!("127.0.0.1:{port}")), ",");
                let parameters = joined(keys.iter().map(|(key, value)| format!("{key}={value}")), "&");
                format!("postgres://postgres@{hosts}/{name}?{parameters}")
            }
            Dialect::Toml => {
                let hosts = vec!["127.0.0.1"; ports.len()];
                let line = |(key, value): &(&str, &str)| match value.parse::<f64>() {
                    Ok(_) => format!("{key} = {value}"),
                    Err(_) => format!("{key} = {value:?}"),
                };
                let user = if keys.iter().any(|(key, _)| *key == "user") { "" } else { "user = 'postgres'" };
                format!(
                    "listen_port = {{port}}\nauth_type = 'any'\nadmin_users = ['postgres']\nworkers = 2\n\
                     worker_busy_percent = 0\n[databases.{name}]\nhost = {hosts:?}\nport = [{numbers}]\n\
                     {user}\n{}\n",
                    joined(keys.iter().map(line), "\n")
                )
            }
            Dialect::Ini => {
                let hosts = vec!["127.0.0.1"; ports.len()].join(",");
                let keys =
                    joined(keys.iter().map(|(key, value)| format!("{key}='{}'", value.replace('\'', "''"))), " ");
                ini_with(&format!("{name} = host={hosts} port={numbers} user=postgres {keys}"))
            }
        }
    }
}

/// Gives an instance that was started from TOML another entry.
pub fn reload(rig: &Rig, ports: &[u16], keys: Keys) {
    let text = Dialect::Toml.text(&rig.db, ports, keys).replace("{port}", &rig.port().to_string());
    rig.proxy().folder().write("lockkeeper.toml", text);
    rig.console().0.run("RELOAD");
}

/// An instance with these lines as its `[databases]`.
pub fn with_entries(db: &Database, entries: &str) -> Rig {
    in_front_of(db, launch().ini(&ini_with(entries)).start())
}

pub fn in_front_of(db: &Database, proxy: Proxy) -> Rig {
    Rig { proxy: Some(proxy), db: Database::existing(db.cluster().clone(), db.name()), pool_size: POOL_SIZE }
}

fn ini_with(entries: &str) -> String {
    ini(entries, &format!("auth_type = any\ndefault_pool_size = {POOL_SIZE}"))
}
