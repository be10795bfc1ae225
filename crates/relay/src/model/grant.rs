//! A grant's row (9.1).

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use skep_protocol::scp::{Hindrance, Instance, Labels};

use super::{EndpointId, GrantId, GroupId, MessageId, Time};
use crate::scope::Cap;

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) id: GrantId,
    pub(crate) issuer: EndpointId,
    /// `None` makes a root, which only the human may ask for.
    pub(crate) under: Option<EndpointId>,
    pub(crate) created: Time,
    pub(crate) expires: Time,
    pub(crate) name: Option<String>,
    pub(crate) labels: Labels,
    pub(crate) title: Option<String>,
    pub(crate) caps: Vec<Cap>,
    pub(crate) groups: Vec<GroupId>,
    /// Whether joining its groups also widens the redeemer's caps.
    pub(crate) allows: bool,
    pub(crate) process: Option<Instance>,
    pub(crate) peek: bool,
    pub(crate) prompt: Option<String>,
    pub(crate) spawn: Option<Spawn>,
    pub(crate) spender: Option<EndpointId>,
    pub(crate) revoked: bool,
}

/// What a spawn grant has over an ordinary one.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub(crate) key: String,
    pub(crate) pushes: bool,
    /// The grant's process does nothing but run the worker and report its exit.
    pub(crate) supervised: bool,
    /// Where messages wait until the worker joins.
    pub(crate) mailbox: EndpointId,
    /// The thread of a handback that finds no other.
    pub(crate) thread: String,
    /// The last run that was reported.
    pub(crate) runs: u64,
    /// A later run is in flight.
    pub(crate) resumed: bool,
    /// It may not be held again (9.5).
    pub(crate) ended: bool,
    pub(crate) handback: Option<MessageId>,
    /// The hash of the secret that the attempts at one task of a run share.
    pub(crate) task: Option<String>,
    /// The worker hibernates if its supervisor is lost.
    #[serde(default)]
    pub(crate) durable: bool,
    /// When its supervisor last had a sign of life from it. One that never says so has no such time.
    pub(crate) heard: Option<Time>,
    /// What its supervisor last said to be in its way, and about what.
    pub(crate) hindrance: Option<(Hindrance, Option<String>)>,
    pub(crate) attachment: Option<AttachedSession>,
}

/// A person has a worker's conversation open, in a harness below this process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AttachedSession {
    pub(crate) process: Instance,
    pub(crate) was_hibernated: bool,
}

impl Grant {
    /// It can still be spent.
    pub(crate) fn is_open(&self, now: Time) -> bool {
        self.spender.is_none() && !self.revoked && now < self.expires
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.spawn.as_ref().is_some_and(|spawn| spawn.supervised)
    }

    /// A run has yet to be reported.
    pub(crate) fn is_running(&self) -> bool {
        self.spawn.as_ref().is_some_and(|spawn| spawn.runs == 0 || spawn.resumed)
    }

    pub(crate) fn worker_name(&self) -> &str {
        self.name.as_deref().unwrap_or("(unnamed)")
    }
}
