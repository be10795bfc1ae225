//! How a call to the store can fail.

use std::path::PathBuf;

use skep_protocol::Failure;

use crate::RunId;

/// Why work inside a store stopped. An [`Error`] is a refusal: the work found that it may not go on.
/// Anything else is a failure of the database, which loses the transaction.
pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Fallible<T> = Result<T, Fault>;

/// A failed call wrote nothing, and what was committed before it stays.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no run `{0}`; `skep runs list` shows the runs")]
    NoSuchRun(RunId),
    /// Claim the run instead.
    #[error("the run `{0}` already exists")]
    RunExists(RunId),
    /// Try again when the owner has ended.
    #[error("the run `{run}` is being run by process {pid}")]
    Owned { run: RunId, pid: u32 },
    /// Stop working on the run: someone else has it now.
    #[error("another process took the run `{0}` over after this one's lease ran out")]
    Fenced(RunId),
    #[error("the run already has a note on this topic")]
    AlreadyPosted,
    /// Try again when some of its events have started.
    #[error("the queue of the trigger `{trigger}` is full, at {capacity} events")]
    QueueFull { trigger: String, capacity: u64 },
    #[error(
        "the trigger `{trigger}` has had an event with the id {id:?} and other data; give this one an id of its own"
    )]
    OtherData { trigger: String, id: String },
    #[error("another process has started a run for this event")]
    EventTaken,
    #[error(
        "{store} was written by a newer skep (format {found}; this one reads up to {known}). Upgrade skep"
    )]
    Newer { store: String, found: u32, known: u32 },
    #[error(
        "the disk that holds {} is full. What was committed is safe: free some space and try again",
        .0.display()
    )]
    Full(PathBuf),
    #[error("cannot use the store {store}: {why}")]
    Unavailable { store: String, why: String },
    /// An export cannot be written or read.
    #[error("{0}")]
    Archive(String),
    #[error(
        "the store already has {0}, and an import goes only into an empty one. \
         Point SKEP_STORE at a new database, or SKEP_HOME at a new folder"
    )]
    NotEmpty(&'static str),
}

impl Error {
    /// Whether the store itself has failed, so that the same call may succeed later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Unavailable { .. })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::passing(error)
    }
}
