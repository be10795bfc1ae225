//! What a server keeps in the store: queues of events, the swarms that it serves, and tokens.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skep_protocol::{Data, Taint};

use crate::{Result, RunId};

/// An event leaves its queue in the transaction that creates its run, so it starts exactly one.
#[async_trait]
pub trait Service: Send + Sync {
    /// Takes all of the deliveries or none. Says of each event whether its id was new.
    async fn enqueue(&self, deliveries: Vec<Delivery>) -> Result<Vec<Vec<bool>>>;

    /// The events that may start now: the highest priority first, and then the oldest.
    async fn ready(&self, queue: &Queue, limit: usize) -> Result<Vec<Queued>>;

    /// Forgets the events that have no run yet, and if so told the ids of those whose run failed.
    async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Result<()>;

    async fn backlog(&self, queue: &Queue) -> Result<Backlog>;

    /// `None` for an id that the queue has not seen, and `Some(None)` for one that still waits.
    async fn run_of(&self, queue: &Queue, id: &str) -> Result<Option<Option<RunId>>>;

    /// A swarm's runs that could go on and have no live owner, each with its trigger.
    async fn orphans(&self, swarm: &str) -> Result<Vec<(RunId, Option<String>)>>;

    /// Says that this process serves a swarm, for as long as it lives.
    async fn serve(&self, swarm: &str) -> Result<()>;

    async fn is_served(&self, swarm: &str) -> Result<bool>;

    /// False if there is a token of that name.
    async fn add_token(&self, token: Token, hash: String) -> Result<bool>;

    /// All of them, or the one with this hash.
    async fn tokens(&self, hash: Option<String>) -> Result<Vec<Token>>;

    /// False if there is none of that name.
    async fn revoke_token(&self, name: &str) -> Result<bool>;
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
}

/// How far a queue's source has been read. For one kind of source, it never moves back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    pub source: String,
    pub at: i64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub id: String,
    /// It waits until the runs of the earlier events with this key have ended.
    pub key: Option<String>,
    pub priority: i64,
    pub data: Data,
    pub private: Option<Taint>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queued {
    pub number: i64,
    pub at: Timestamp,
    pub event: Event,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backlog {
    /// How many events have no run yet.
    pub depth: u64,
    pub cursor: Option<Cursor>,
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
