//! What a hub keeps of its own account: credentials, machines and MCP sessions (14.1, 14.9).

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use skep_protocol::scp::Labels;

use super::{EndpointId, Time, WakeLog};

/// What a credential is good for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    /// A full login: one machine's bridge and human, and narrowing contacts.
    Machine,
    /// Claiming endpoints and looking on.
    Api,
    /// The remote MCP endpoint alone.
    Mcp,
    /// A person in the console, and nothing on the relay's paths.
    Console,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Credential {
    /// This is the hash of its secret, which is not kept.
    pub(crate) hash: String,
    /// With [`Power::Machine`], this is the machine's name.
    pub(crate) name: String,
    pub(crate) power: Power,
    /// They are set on every endpoint that it claims or mirrors.
    pub(crate) labels: Labels,
    pub(crate) created: Time,
    pub(crate) expires: Time,
    pub(crate) revoked: Option<Time>,
}

impl Credential {
    /// How a person names it.
    pub(crate) fn id(&self) -> &str {
        &self.hash[..12]
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// The hash of the credential that it is bound to.
    pub(crate) credential: String,
    /// Its endpoints are a broker's. Otherwise the hub's own clients claim them.
    pub(crate) is_bridged: bool,
    pub(crate) seen: Option<Time>,
    pub(crate) waker: Option<Waker>,
    pub(crate) wakes: WakeLog,
    /// A call that succeeded shows its sleepers as waking until this time.
    pub(crate) waking: Option<Time>,
}

/// A webhook that wakes a machine (19.3).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Waker {
    pub(crate) url: String,
    pub(crate) secret: String,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct McpSession {
    pub(crate) harness: Option<String>,
    /// The name that it asked for, and the endpoint that it got.
    pub(crate) joined: Option<(String, EndpointId)>,
    pub(crate) seen: Time,
}
