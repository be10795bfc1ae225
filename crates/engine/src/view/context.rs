//! The run's own context.

use skep_protocol::{Entry, Key};
use skep_store::Version;

use crate::Run;
use crate::journal::ScopeId;

impl Run {
    /// One key with its true value, for whoever asks for it by name.
    pub fn context_entry(&self, key: &Key) -> Entry {
        self[ScopeId::MAIN].context.get(key)
    }

    /// A name that holds a redacted value is masked, and told from its likes by a number.
    fn shown_key(&self, key: &Key) -> Key {
        let masked = self.redactor().text(key.as_str());
        if masked == key.as_str() {
            return key.clone();
        }
        let number = self[ScopeId::MAIN].context.first_write(key) + 1;
        let numbered = |name: &str| format!("{name}~{number}").parse();
        numbered(&masked).or_else(|_| numbered("***")).expect("it is short and plain")
    }

    /// The keys that start with `prefix`, in their order, as they may be shown.
    pub fn context_entries<'a>(
        &'a self,
        prefix: &'a str,
    ) -> Box<dyn Iterator<Item = Entry> + Send + 'a> {
        let context = &self[ScopeId::MAIN].context;
        if !self.redactor().is_active() {
            return Box::new(context.list(prefix));
        }
        let mut entries =
            Vec::from_iter(context.list("").map(|entry| (self.shown_key(&entry.key.key), entry)));
        entries.retain(|(key, _)| key.as_str().starts_with(prefix));
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        Box::new(entries.into_iter().map(|(key, mut entry)| {
            entry.value = self.redactor().under_key(&entry.key.key, &entry.value);
            entry.key.key = key;
            entry
        }))
    }

    /// Every write whose position is above `after`, oldest first, as it may be shown.
    pub fn context_history(&self, after: u64) -> impl Iterator<Item = Version> {
        let writes = (1..).zip(&self[ScopeId::MAIN].context.history).skip(after as usize);
        writes.map(|(position, write)| {
            let mut change = write.change.clone();
            *change.operand_mut() = self.redactor().under_key(&write.key, write.change.operand());
            Version {
                position,
                key: self.shown_key(&write.key),
                version: write.version,
                change,
                writer: write.by.writer.clone(),
                at: write.at,
                private: write.by.private.clone(),
                hops: 0,
                is_redacted: false,
            }
        })
    }
}
