//! What a server keeps in the store: queues of events, the swarms that it serves, and tokens.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skep_protocol::{Data, Taint};

use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::{Error, Lease, Result, RunId};

/// An event leaves its queue in the transaction that creates its run, so it starts exactly one.
#[async_trait]
pub trait Service: Send + Sync {
    /// Takes all of the deliveries or none. Says of each event whether it was taken, which a
    /// repeat is not. An id that came before with other data fails with [`Error::OtherData`].
    async fn enqueue(&self, deliveries: Vec<Delivery>) -> Result<Vec<Vec<bool>>>;

    /// The events that may start now: the highest priority first, and then the oldest.
    async fn ready(&self, queue: &Queue, limit: usize) -> Result<Vec<Queued>>;

    /// Forgets the events that have never had a run. If so told, it lets those whose run failed be
    /// sent again.
    async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Result<()>;

    /// Keeps the events of a failed batch of this size from running again when they are sent again.
    /// It returns false, and changes nothing, if one of them has already gone on alone.
    async fn close_batch(&self, run: &RunId, size: usize) -> Result<bool>;

    async fn backlog(&self, queue: &Queue) -> Result<Backlog>;

    /// Returns `None` for an id that the queue has not seen, and `Some(None)` for one that still waits.
    async fn run_of(&self, queue: &Queue, id: &str) -> Result<Option<Option<RunId>>>;

    /// Gives a task the oldest event that it waits for, as a note for its run, and returns that note.
    /// If there is none, the next one to come is made such a note, unless the task gives up.
    /// Asking again gives the same note.
    async fn await_event(&self, lease: &Lease, wait: EventWait) -> Result<Option<String>>;

    /// Drops a queue's events that came before this time and have had no run.
    async fn expire(&self, queue: &Queue, before: Timestamp) -> Result<()>;

    /// The earliest time after this one at which a waiting run of the swarm is due.
    async fn next_due(&self, swarm: &str, after: Timestamp) -> Result<Option<Timestamp>>;

    /// A page of the swarm's runs that have new questions, each with how many have been announced.
    async fn unannounced(&self, swarm: &str) -> Result<Vec<(RunId, u64)>>;

    async fn mark_announced(&self, run: &RunId, count: u64) -> Result<()>;

    /// A swarm's runs that could go on and have no live owner, each with its trigger. Of those that
    /// are only due, it gives the earliest [`DUE_PAGE`].
    async fn orphans(&self, swarm: &str) -> Result<Vec<(RunId, Option<String>)>>;

    /// Says that this process serves a swarm, for as long as it lives.
    async fn serve(&self, swarm: &str) -> Result<()>;

    async fn is_served(&self, swarm: &str) -> Result<bool>;

    /// Returns false if there is a token of that name already.
    async fn add_token(&self, token: Token, hash: String) -> Result<bool>;

    /// Lists all the tokens, or the one with this hash.
    async fn tokens(&self, hash: Option<String>) -> Result<Vec<Token>>;

    /// Returns false if there is no token of that name.
    async fn revoke_token(&self, name: &str) -> Result<bool>;
}

/// So many runs that are due are listed at once.
pub const DUE_PAGE: usize = 1000;

/// An event that no task has waited for is kept for so long.
pub const EARLY_EVENT_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// A task's wait for an event.
#[derive(Debug, Clone)]
pub struct EventWait {
    pub queue: Queue,
    pub key: String,
    /// It names the wait within its run.
    pub token: String,
    /// An event that comes later than this is not for it.
    pub until: Option<Timestamp>,
    pub gives_up: bool,
}

impl EventWait {
    /// The topic of the note for the wait with this token.
    pub(crate) fn topic(token: &str) -> String {
        format!("event {token}")
    }
}

/// The note that hands an event to the task that waited for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AwaitedEvent {
    pub token: String,
    pub data: Data,
    pub private: Option<Taint>,
    pub is_redacted: bool,
}

impl Event {
    pub(crate) fn as_note(&self, token: &str) -> String {
        let Self { data, private, is_redacted, .. } = self.clone();
        serde_json::json!({ "event": AwaitedEvent { token: token.into(), data, private, is_redacted } }).to_string()
    }
}

/// The queue of one trigger.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Queue {
    pub swarm: String,
    pub trigger: String,
}

/// Events for one queue.
#[derive(Debug, Clone)]
pub struct Delivery {
    pub queue: Queue,
    /// How many may wait in it.
    pub capacity: u64,
    pub events: Vec<Event>,
    pub cursor: Option<Cursor>,
    /// Whether an event whose run has failed is taken again.
    pub retries_failed: bool,
    /// Whether tasks wait for its events. One that a task is waiting for takes no room in the queue.
    pub is_awaited: bool,
}

/// What a queue remembers of an id: its data's digest, and the run that failed, if the event may run
/// again when it is sent again.
pub(crate) type Seen = (Option<String>, Option<RunId>);

impl Delivery {
    /// The failed batch for which an event with a known id is taken again. `None` is for a repeat.
    pub(crate) fn retry_of(&self, event: &Event, seen: Seen) -> Result<Option<RunId>> {
        let (digest, failed_batch) = seen;
        match (failed_batch.filter(|_| self.retries_failed), digest, &event.digest) {
            (None, Some(earlier), Some(now)) if earlier != *now => {
                Err(Error::OtherData { trigger: self.queue.trigger.clone(), id: event.id.clone() })
            }
            (failed_batch, ..) => Ok(failed_batch),
        }
    }

    /// Refuses to add so many events to a queue that has `depth`, if they do not fit.
    pub(crate) fn check_room(&self, depth: u64, added: u64) -> Result<()> {
        if added > 0 && depth + added > self.capacity {
            let trigger = self.queue.trigger.clone();
            return Err(Error::QueueFull { trigger, capacity: self.capacity });
        }
        Ok(())
    }
}

/// How far a queue's source has been read. For one kind of source, it never moves back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    pub source: String,
    pub at: i64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Event {
    pub id: String,
    /// The digest of its data. Without one, any event with the same id counts as a repeat.
    pub digest: Option<String>,
    /// It waits until the runs of the earlier events with this key have ended.
    pub key: Option<String>,
    pub priority: i64,
    pub data: Data,
    pub private: Option<Taint>,
    /// How many runs set each other off on the way to it.
    pub hops: u32,
    /// Whether its data holds something that its writer's `redact` covers.
    pub is_redacted: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queued {
    pub number: i64,
    pub at: Timestamp,
    pub event: Event,
    /// The run in which it failed along with others, if it has.
    pub failed_batch: Option<RunId>,
}

impl FromRow for Queued {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        let event = Event {
            id: row.field("id")?,
            key: row.field("key")?,
            priority: row.field("priority")?,
            data: row.json("data")?,
            private: row.field("private")?,
            hops: row.field("hops")?,
            is_redacted: row.field("is_redacted")?,
            digest: None,
        };
        let failed_batch = row.field("failed_batch")?;
        Ok(Self { number: row.field("number")?, at: row.field("at")?, event, failed_batch })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backlog {
    /// How many events have no run yet.
    pub depth: u64,
    pub cursor: Option<Cursor>,
}

impl FromRow for Backlog {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        let cursor = Option::zip(row.field("source")?, row.field("cursor")?);
        let cursor = cursor.map(|(source, at)| Cursor { source, at });
        Ok(Self { depth: row.field("depth")?, cursor })
    }
}

/// What a token lets its bearer do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Everything.
    Admin,
    /// Start runs and send events.
    Submit,
    /// See questions and answer them.
    Approve,
    /// Look at everything.
    Read,
    /// Join as a worker of the token's `agents`.
    Worker,
    /// Speak on the relay as the human at a terminal. Only a link that was printed at one gives
    /// this, and an admin does not have it.
    Terminal,
}

/// A token, without its secret.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Token {
    pub name: String,
    pub roles: Vec<Role>,
    /// The remote agents whose tasks a worker may take.
    pub agents: Vec<String>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

impl FromRow for Token {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok(Self {
            name: row.field("name")?,
            roles: row.json("roles")?,
            agents: row.json("agents")?,
            created: row.field("created")?,
            expires: row.field("expires")?,
        })
    }
}
