//! Whether each database's statements are judged by their text, or every transaction is probed.

use crate::config::LockDetection;
use crate::pool::Pooler;

#[derive(Debug, Clone)]
pub struct DetectionRow {
    pub database: String,
    pub mode: LockDetection,
    /// Why every transaction is probed. `None` if only those that need it are.
    pub reason: Option<String>,
    pub watched_names: usize,
}

impl DetectionRow {
    pub fn probing(&self) -> &'static str {
        if self.reason.is_some() { "always" } else { "as needed" }
    }
}

/// One row for each database that has a pool.
pub fn detection(pooler: &Pooler) -> Vec<DetectionRow> {
    let mode = pooler.setup().settings().lock_detection;
    let rows = pooler.databases().into_iter().filter_map(|database| {
        let catalog = database.pools().first()?.config().server_database.catalog.clone();
        let reason = match mode {
            LockDetection::Always => Some("lock_detection is set to always".into()),
            LockDetection::Auto => catalog.reason_to_probe(),
        };
        let watched_names = catalog.snapshot().watched_names();
        Some(DetectionRow { database: database.name.clone(), mode, reason, watched_names })
    });
    rows.collect()
}
