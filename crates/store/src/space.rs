//! Shared spaces and cached results.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;
use skep_protocol::value::{self, MAX_BYTES};
use skep_protocol::{Cell, Change, Data, Entry, Key, Place, Refusal, Space, Taint, Update};

use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::{Lease, Result};

/// Changes to a shared space, which are made in order, and all or none.
#[derive(Debug, Clone, Default)]
pub struct Write {
    /// An `op_id` applies once in the whole space: a repeat returns the first one's version.
    pub updates: Vec<Update>,
    /// Who wrote it, for the history.
    pub writer: String,
    pub private: Option<Taint>,
    /// How many runs set each other off on the way to it, counting the one that makes it.
    pub hops: u32,
    /// Whether it holds something that the writer's `redact` covers.
    pub is_redacted: bool,
    /// The run on whose behalf it is made. A run that was taken over cannot write.
    pub lease: Option<Lease>,
}

/// One entry of a history.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Version {
    /// Its place among all the changes to its space, from 1.
    #[serde(skip)]
    pub position: u64,
    pub key: Key,
    pub version: u64,
    #[serde(flatten)]
    pub change: Change,
    pub writer: String,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<Taint>,
    #[serde(skip)]
    pub hops: u32,
    /// Whether the key, as this change leaves it, holds something that a writer's `redact` covers.
    #[serde(skip)]
    pub is_redacted: bool,
}

impl FromRow for Version {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok(Self {
            position: row.field("position")?,
            key: row.field("key")?,
            version: row.field("version")?,
            change: row.json("change")?,
            writer: row.field("writer")?,
            at: row.field("at")?,
            private: row.field("private")?,
            hops: row.field("hops")?,
            is_redacted: row.field("is_redacted")?,
        })
    }
}

/// A result from an earlier task.
#[derive(Debug, Clone, PartialEq)]
pub struct Cached {
    pub value: Data,
    pub at: Timestamp,
    pub private: Option<Taint>,
}

impl FromRow for Cached {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok(Self { value: row.json("value")?, at: row.field("at")?, private: row.field("private")? })
    }
}

/// What the newest change to a key says of it.
#[derive(Default)]
pub(crate) struct Head {
    pub(crate) version: u64,
    /// This is no less than the size of the key's value, if that is a list.
    pub(crate) list_bytes: Option<usize>,
    pub(crate) private: Option<Taint>,
    pub(crate) is_redacted: bool,
}

impl FromRow for Head {
    /// A key that has no change yet may come as a row of nulls.
    fn from_row(row: &impl Row) -> Fallible<Self> {
        let Some(version) = row.field("version")? else { return Ok(Self::default()) };
        let (private, is_redacted) = (row.field("private")?, row.field("is_redacted")?);
        Ok(Self { version, list_bytes: row.field("list_bytes")?, private, is_redacted })
    }
}

impl Head {
    /// Takes in an append that is sure to be allowed, and so needs no new snapshot. For any other
    /// update it returns false, and changes nothing.
    pub(crate) fn try_append(&mut self, update: &Update) -> bool {
        let Change::Append(item) = &update.change else { return false };
        let grown = self.list_bytes.and_then(|bytes| Some(bytes + value::measure(item).ok()?));
        match grown {
            Some(bytes) if bytes < MAX_BYTES && update.check_version(self.version).is_ok() => {
                (self.version, self.list_bytes) = (self.version + 1, Some(bytes + 1));
                true
            }
            _ => false,
        }
    }

    /// Takes in any update to the key's `cell`, and returns the new snapshot.
    pub(crate) fn apply(&mut self, mut cell: Cell, update: &Update) -> Result<String, Refusal> {
        cell.check(update)?;
        cell.apply(&update.change);
        let json = cell.value.to_string();
        (self.version, self.list_bytes) =
            (cell.version, cell.value.is_array().then_some(json.len()));
        Ok(json)
    }

    /// A key stays private or redacted until its whole value is replaced.
    pub(crate) fn marked(self, change: &Change, write: &Write) -> Self {
        let keeps = !matches!(change, Change::Value(_));
        let private = write.private.clone().or(self.private.filter(|_| keeps));
        Self { private, is_redacted: write.is_redacted || (keeps && self.is_redacted), ..self }
    }

    pub(crate) fn entry(self, key: Key, cell: &Cell) -> Entry {
        let Self { private, is_redacted, .. } = self;
        Entry { private, is_redacted, ..cell.entry(Place { space: Space::Shared, key }) }
    }
}

/// The cache's space for the receipts of tasks' effects. No swarm has this name. Pruning spares a
/// receipt while a run that may have written it has not ended.
pub const RECEIPTS: &str = "";

/// The keys that outlive a run, and the results that are cached beside them.
#[async_trait]
pub trait Spaces: Send + Sync {
    /// A key of a shared space.
    async fn get(&self, space: &str, key: &Key) -> Result<Entry>;

    /// A page of the keys that start with `prefix` and sort after `after`.
    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>>;

    /// Changes keys, all or none, and returns the last one's new version. Writes that wait at one
    /// moment share one flush.
    async fn write(&self, space: &str, write: Write) -> Result<Result<u64, Refusal>>;

    /// A page of the changes, to one key or to any, whose position is above `after`.
    async fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Result<Vec<Version>>;

    /// Up to `limit` changes to a key from before a position, newest first.
    async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Version>>;

    /// A page of the names of the spaces that have keys.
    async fn spaces(&self) -> Result<Vec<String>>;

    /// The position of the space's newest change, from which to watch its history.
    async fn position(&self, space: &str) -> Result<u64>;

    /// Keeps a result for later runs, replacing the one kept under the same name.
    async fn keep(
        &self,
        space: &str,
        name: &str,
        value: Data,
        private: Option<Taint>,
    ) -> Result<()>;

    async fn recall(&self, space: &str, name: &str) -> Result<Option<Cached>>;
}
