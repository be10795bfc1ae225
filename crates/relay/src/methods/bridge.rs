//! What a bridge and its hub say to each other (14.2).

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_protocol::scp::{Envelope, Sent};

use super::{Empty, readable};
use crate::model::{Mirror, Time};

skep_protocol::methods! {
    "hello": BridgeHello => BridgeGreeting;
    "mirror": SendMirrors => MirrorsTaken;
    "forward": Forward => Sent;
    "subscribe": Subscribe => Subscribed;
    "reject": Reject => Rejected;
    "local_events": LocalEvents => Empty;
    // The hub sends these three as notifications.
    "deliver": Deliver => Empty;
    "endpoints": MachineMirrors => Empty;
    "revoked": Revoked => Empty;
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BridgeHello {
    pub(crate) protocol: String,
    pub(crate) bridge: bool,
    pub(crate) machine: Option<String>,
}

/// What a bridge needs of the hub's greeting: every other machine's endpoints.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct BridgeGreeting {
    #[serde(default, deserialize_with = "readable")]
    pub(crate) endpoints: Vec<Mirror>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SendMirrors {
    pub(crate) endpoints: Vec<Mirror>,
    #[serde(default)]
    pub(crate) full: bool,
    pub(crate) sync: Option<SyncPart>,
}

/// One part of a full mirror that does not fit a frame.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SyncPart {
    pub(crate) id: String,
    pub(crate) part: u64,
    pub(crate) parts: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MirrorsTaken {
    pub(crate) changed: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Forward {
    pub(crate) from: String,
    /// These are a `send`'s, which are read one by one (7.3).
    pub(crate) params: Map<String, Value>,
    #[serde(default)]
    pub(crate) hop_floor: u64,
    #[serde(default)]
    pub(crate) tty: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Subscribe {
    #[serde(default)]
    pub(crate) after: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Subscribed {
    pub(crate) replayed: usize,
    pub(crate) next: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reject {
    pub(crate) seq: u64,
    pub(crate) code: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rejected {
    pub(crate) rejected: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LocalEvents {
    pub(crate) events: Vec<LocalEvent>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LocalEvent {
    pub(crate) from: String,
    pub(crate) to: Vec<String>,
    pub(crate) kind: String,
    pub(crate) at: Time,
    pub(crate) id: String,
    pub(crate) thread: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Revoked {
    pub(crate) reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Deliver {
    pub(crate) seq: u64,
    pub(crate) endpoint: String,
    pub(crate) message: Envelope,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MachineMirrors {
    pub(crate) machine: String,
    #[serde(default, deserialize_with = "readable")]
    pub(crate) endpoints: Vec<Mirror>,
    #[serde(default)]
    pub(crate) full: bool,
    #[serde(skip_deserializing)]
    pub(crate) own: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) released: bool,
}
