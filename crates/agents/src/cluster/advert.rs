//! What a node says of itself to the others, and how a person is shown it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skep_store::Node;

use crate::Offer;

/// Nodes that differ in this share runs, and no tasks.
pub(crate) const PROTOCOL: u32 = 1;

/// The part of an advert that every version of skep can read.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub url: String,
    pub version: String,
    pub is_draining: bool,
    pub slots: usize,
    /// How many of its slots are free.
    pub free: usize,
    /// How many runs it drives.
    pub runs: usize,
    pub swarms: Vec<Ability>,
    pub workers: Vec<Joined>,
}

/// A remote worker, as it is listed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Joined {
    pub id: String,
    pub tags: Vec<String>,
    /// The agents and tools whose tasks it gets.
    pub serves: Vec<String>,
    pub running: u32,
    pub concurrency: u32,
}

/// A swarm that a node serves.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ability {
    pub name: String,
    /// This is the digest of the version of its file that the node has.
    pub digest: String,
    /// Why the node takes none of its runs.
    pub lacks: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Advert {
    #[serde(flatten)]
    pub(crate) standing: Standing,
    pub(crate) protocol: u32,
    /// The keys are from [`Need::line`](super::Need). For a remote agent, how many tasks its
    /// workers here take at once. For another, how many more it may start, if it has any.
    pub(crate) room: HashMap<String, usize>,
    /// What its remote workers offer, each after its swarm's name.
    pub(crate) tools: Vec<(String, Offer)>,
    /// Patterns for the topics that its workers may hear.
    pub(crate) topics: Vec<String>,
}

impl Advert {
    pub(crate) fn of(node: &Node) -> Option<Self> {
        serde_json::from_str(node.about.as_ref()?)
            .ok()
            .filter(|advert: &Self| advert.protocol == PROTOCOL)
    }
}

/// A node, as it is listed.
#[derive(Serialize)]
pub struct Listed {
    pub id: String,
    /// `up`, `draining` or `lost`.
    pub state: &'static str,
    pub host: String,
    pub pid: u32,
    pub started: Timestamp,
    /// When it last renewed its lease.
    pub heard: Timestamp,
    #[serde(flatten)]
    pub standing: Standing,
}

impl From<Node> for Listed {
    fn from(Node { id, host, pid, started, heard, is_alive, about, .. }: Node) -> Self {
        let standing = about.and_then(|about| serde_json::from_str(&about).ok());
        let standing: Standing = standing.unwrap_or_default();
        let (state, standing) = match (is_alive, standing.is_draining) {
            (true, false) => ("up", standing),
            (true, true) => ("draining", standing),
            (false, _) => (
                "lost",
                Standing { free: standing.slots, runs: 0, workers: Vec::new(), ..standing },
            ),
        };
        Self { id, state, host, pid, started, heard, standing }
    }
}
