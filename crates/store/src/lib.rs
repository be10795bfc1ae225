//! What outlives a process: each run's journal and lease, each swarm's shared space, and memory.
//!
//! [`Store`] is the whole interface. It treats journal records and notes as opaque JSON, and holds
//! no scheduling logic. Any number of processes may use one store at once.

mod archive;
mod cluster;
mod error;
mod feed;
mod memory;
mod pack;
pub mod postgres;
mod run;
mod service;
mod space;
mod sqlite;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use jiff::Timestamp;
use skep_protocol::{Data, Entry, Key, Refusal, Taint};

pub use self::archive::{Archive, Reader, Writer};
pub use self::cluster::{Cluster, Node, Seating};
pub use self::error::Error;
pub use self::feed::{Topic, Watch};
pub use self::memory::{
    Draft, Filter, Label, Memories, Memory, Passage, Probe, Remembered, Score, Source,
};
pub use self::postgres::Postgres;
pub use self::run::{
    BatchRetry, Commit, Common, Lease, NewRun, Note, RunFilter, RunId, RunInfo, Status,
};
pub use self::service::{Backlog, Cursor, Delivery, Event, Queue, Queued, Role, Service, Token};
pub use self::space::{Cached, RECEIPTS, Version, Write};
pub use self::sqlite::Sqlite;

/// A page ends after this many rows, or with the row that takes it past [`PAGE_BYTES`].
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of a call to the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What becomes of each record of a journal.
pub type Edit = dyn Fn(String) -> String + Send + Sync;

/// A durable store. A method that writes returns only when the write would survive a power cut.
///
/// A method that returns a page is called again, from the page's end, until the page is empty.
#[async_trait]
pub trait Store: Archive + Memories + Service {
    /// `None` for a store that one machine has to itself.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }

    /// Hears of changes, whichever process makes them.
    fn watch(&self, topic: Topic) -> Watch;

    /// Fails if a write would, as far as that can be told beforehand.
    async fn check_health(&self) -> Result<()>;

    /// Adds a run with its first records, owned by this process.
    async fn create(&self, new: NewRun) -> Result<Lease>;

    /// Takes a run over, unless another process is alive and renewing its lease. The store renews
    /// the new lease until it is released.
    async fn claim(&self, id: &RunId) -> Result<Lease>;

    /// Fails with [`Error::Fenced`] if the run has been taken over.
    async fn verify(&self, lease: &Lease) -> Result<()>;

    /// Appends to the journal, all or nothing. Commits that wait at one moment share one flush.
    async fn commit(&self, lease: &Lease, commit: Commit) -> Result<()>;

    /// Lets go of a run, so that any process may claim it at once. Its journal has the
    /// effects of its notes up to the number `heard`. If this fails, the store lets go when it can.
    async fn release(&self, lease: &Lease, heard: u64) -> Result<()>;

    async fn run(&self, id: &RunId) -> Result<RunInfo>;

    /// Runs, newest first.
    async fn runs(&self, filter: RunFilter) -> Result<Vec<RunInfo>>;

    /// A page of a run's records, from the one numbered `from`. The first is numbered 0.
    async fn journal(&self, id: &RunId, from: u64) -> Result<Vec<String>>;

    /// Edits a run's records in place, all or none. Only forgetting has cause to.
    async fn rewrite(&self, id: &RunId, edit: Arc<Edit>) -> Result<()>;

    /// Leaves a note for whoever owns the run, now or later. A run takes one note on each topic.
    async fn post(&self, id: &RunId, topic: &str, body: String) -> Result<()>;

    /// The run's notes with a number above `after`. The first is numbered 1.
    async fn notes(&self, id: &RunId, after: u64) -> Result<Vec<Note>>;

    /// Deletes the runs that ended, and the results that were cached, before the given time, and the
    /// memories that have expired. Returns how many runs it deleted.
    async fn prune(&self, before: Timestamp) -> Result<u64>;

    /// A key of a shared space.
    async fn get(&self, space: &str, key: &Key) -> Result<Entry>;

    /// A page of the keys that start with `prefix` and sort after `after`.
    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>>;

    /// Changes keys in a transaction of its own, and returns the last one's new version.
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
