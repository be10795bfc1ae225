//! The run's own context.

use skep_protocol::{Entry, Key};
use skep_store::Version;

use crate::Run;
use crate::journal::ScopeId;

impl Run {
    pub fn context_entry(&self, key: &Key) -> Entry {
        self[ScopeId::MAIN].context.get(key)
    }

    pub fn context_entries(&self, prefix: &str) -> impl Iterator<Item = Entry> {
        self[ScopeId::MAIN].context.list(prefix)
    }

    /// Every write whose position is above `after`, oldest first.
    pub fn context_history(&self, after: u64) -> impl Iterator<Item = Version> {
        let writes = (1..).zip(&self[ScopeId::MAIN].context.history).skip(after as usize);
        writes.map(|(position, write)| Version {
            position,
            key: write.key.clone(),
            version: write.version,
            change: write.change.clone(),
            writer: write.by.writer.clone(),
            at: write.at,
            private: write.by.private.clone(),
        })
    }
}
