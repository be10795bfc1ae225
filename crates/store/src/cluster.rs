//! What a store adds when several machines share it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::watch;

use crate::{Error, Lease, Result};

/// The processes that use one store: who is there, mail between them, and limits that they share.
/// What a node says of itself and to others is opaque here.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// This process's [`Node::id`].
    fn me(&self) -> &str;

    /// Why calls are waiting, if the database is out of reach.
    fn outage(&self) -> Option<Error>;

    /// From now on a call fails in an outage, and does not wait for its end.
    fn give_up(&self);

    /// Makes this process a node. The others see `about` after the next renewal of its lease.
    async fn advertise(&self, about: String) -> Result<()>;

    /// Ends this process's lease, so that the others need not wait to find it gone.
    async fn leave(&self);

    /// The processes that still hold their leases, anew after each renewal of this one's.
    fn roll(&self) -> watch::Receiver<Arc<[Node]>>;

    /// The nodes, oldest first, with those that were lost within the last hour.
    async fn nodes(&self) -> Result<Vec<Node>>;

    /// Waits until this process is sure of its lease, and returns its [`Node::life`].
    async fn steady(&self) -> Result<u64>;

    /// Like [`Store::verify`](crate::Store::verify), but asks the database only when in doubt.
    async fn confirm(&self, lease: &Lease) -> Result<()>;

    /// Takes pairs of a node and a text. What one caller sends arrives once and in order, unless
    /// the recipient loses its lease.
    async fn send(&self, mail: &[(String, String)]) -> Result<()>;

    /// Waits until there may be mail for this node, and takes a page of it.
    async fn receive(&self) -> Result<Vec<String>>;

    /// Of `limit` seats with this name, gives back all that this process holds but `keep`, and asks
    /// for `want` more. Processes are served in the order in which they began to wait.
    async fn seats(&self, name: &str, limit: u32, keep: u32, want: u32) -> Result<Seating>;

    /// Takes a turn if the last one of this name was at least `gap` ago, and returns zero.
    /// Otherwise it returns how long to wait before asking again.
    async fn turn(&self, name: &str, gap: Duration) -> Result<Duration>;

    async fn setting(&self, name: &str) -> Result<Option<String>>;

    /// Returns false if the setting is no longer `old`.
    async fn swap_setting(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool>;
}

/// A process that holds a lease, or held one.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub started: Timestamp,
    /// When it last renewed its lease.
    pub heard: Timestamp,
    /// Grows each time that it is taken for dead, and loses what it held.
    pub life: u64,
    pub is_alive: bool,
    /// It is `None` for a command that only runs a run.
    pub about: Option<String>,
}

/// A process's share of some seats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Seating {
    pub held: u32,
    /// Whether another process is waiting for one.
    pub is_contested: bool,
}
