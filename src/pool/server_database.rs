//! One real database. Its catalog and its locks are the same whatever name and user lead to it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::catalog_refresh::Schedule;
use super::parking::Parking;
use crate::backend::Target;
use crate::catalog::Catalog;
use crate::net::Address;
use crate::session::LockNames;

#[derive(Default)]
pub struct ServerDatabase {
    pub dbname: String,
    pub catalog: Arc<Catalog>,
    pub lock_names: Arc<LockNames>,
    pub parking: Arc<Parking>,
    pub(super) schedule: Schedule,
    /// What the server at each address last said of itself.
    servers: Mutex<HashMap<String, Vec<u8>>>,
    has_several_hosts: bool,
}

impl ServerDatabase {
    pub(super) fn new(target: &Target) -> ServerDatabase {
        ServerDatabase {
            dbname: target.dbname.clone(),
            has_several_hosts: target.hosts.len() > 1,
            ..Default::default()
        }
    }

    pub(super) fn note_server(&self, address: &Address, identity: &[u8]) {
        let mut servers = self.servers.lock();
        // An address that its host name has lost must not stand for it for ever.
        if !servers.values().any(|known| known == identity) && !self.has_several_hosts {
            servers.clear();
        }
        servers.insert(address.to_string(), identity.into());
    }

    pub(super) fn server_at(&self, address: &Address) -> Option<Vec<u8>> {
        self.servers.lock().get(&address.to_string()).cloned()
    }

    pub(super) fn shares_server_with(&self, other: &ServerDatabase) -> bool {
        let identities: Vec<Vec<u8>> = self.servers.lock().values().cloned().collect();
        identities.iter().any(|identity| other.is_on(identity))
    }

    pub(super) fn is_on(&self, identity: &[u8]) -> bool {
        self.servers.lock().values().any(|known| known == identity)
    }
}
