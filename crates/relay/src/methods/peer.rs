//! Requests between hubs. scp/1 leaves their transport open; `docs/peering.md` has skep's.

use serde::{Deserialize, Serialize};
use serde_with::{As, DefaultOnError, skip_serializing_none};
use skep_protocol::scp::MessageKind;
use skep_protocol::scp::methods::ContactEndpoint;

use super::{Empty, Invitation, Rates, readable};
use crate::model::MessageId;

skep_protocol::methods! {
    "invite": Invitation => Consent;
    "accept": AcceptInvitation => Consent;
    "revoke": EndContact => Empty;
    "list": ListReachable => Reachable;
    "deliver": Letter => Taken;
    "bounce": Bounce => Empty;
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AcceptInvitation {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Consent {
    pub(crate) active: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EndContact {}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ListReachable {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reachable {
    #[serde(default, deserialize_with = "readable")]
    pub(crate) endpoints: Vec<ContactEndpoint>,
}

/// A message as it goes from hub to hub. `from` and `to` are `machine/handle`, within the accounts
/// of the hub that signed it and the one that it was signed for.
#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    pub(crate) id: String,
    pub(crate) client_id: String,
    pub(crate) from: String,
    pub(crate) harness: Option<String>,
    pub(crate) tty: bool,
    pub(crate) to: String,
    pub(crate) kind: MessageKind,
    pub(crate) body: String,
    pub(crate) thread: String,
    /// An id that the receiving hub gave.
    pub(crate) reply_to: Option<String>,
    pub(crate) require_reply: bool,
    pub(crate) live: bool,
    pub(crate) ttl_s: u64,
    pub(crate) hop: u64,
    pub(crate) limits: Rates,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Taken {
    #[serde(with = "As::<DefaultOnError>")]
    pub(crate) offline: bool,
    #[serde(with = "As::<DefaultOnError>")]
    pub(crate) duplicate: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Bounce {
    pub(crate) id: MessageId,
    pub(crate) to: String,
}
