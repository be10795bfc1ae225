//! Managing an account at its hub (14.1, 14.3), and the sessions of its MCP endpoint (14.9).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_protocol::scp::{EndpointView, Labels};

use super::{Allow, ContactState, Direction, Empty, Power, Rates};
use crate::judge::HostedJudge;

skep_protocol::methods! {
    "overview": GetOverview => Overview;
    "swarm": GetSwarm => SwarmView;
    "machines": ListMachines => MachineList;
    "machine_release": ReleaseMachine => MachineReleased;
    "judge": GetJudge => HostedJudge;
    "judge_set": HostedJudge => HostedJudge;
    "contacts": ListContacts => ContactList;
    "contact_invite": InviteContact => ContactView;
    "contact_accept": AcceptContact => ContactView;
    "contact_update": UpdateContact => ContactView;
    "contact_decline": DeclineContact => ContactEnded;
    "contact_revoke": RevokeContact => ContactEnded;
    "contact_block": BlockContact => ContactEnded;
    "credentials": ListCredentials => CredentialList;
    "credential_create": CreateCredential => Issued;
    "credential_revoke": RevokeCredential => CredentialRevoked;
    "sign_out": SignOut => Empty;
    // The rest pass between a hub's own two halves, and are on no wire.
    "issue": IssueCredential => Issued;
    "mcp_open": OpenMcpSession => String;
    "mcp_bind": BindMcpSession => ();
    "mcp_unread": CountUnread => u64;
    "mcp_close": CloseMcpSession => ();
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetOverview {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub account: String,
    pub url: String,
    pub fingerprint: String,
    /// This and `power` are those of the caller's credential.
    pub name: String,
    pub power: Power,
    pub invitations: usize,
    pub holds: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetSwarm {}

#[derive(Debug, Serialize, Deserialize)]
pub struct SwarmView {
    pub endpoints: Vec<EndpointView>,
    pub unread: Map<String, Value>,
    /// These events say who wrote to whom lately, newest first.
    pub flow: Vec<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListMachines {}

#[derive(Debug, Serialize, Deserialize)]
pub struct MachineList {
    pub machines: Vec<MachineView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MachineView {
    pub name: String,
    pub state: String,
    pub bridge: bool,
    pub last_seen: Option<Timestamp>,
    pub agents: usize,
    pub present: usize,
    pub queued: u64,
    pub wake: bool,
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseMachine {
    pub machine: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MachineReleased {
    pub released: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetJudge {}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListContacts {}

#[derive(Debug, Serialize, Deserialize)]
pub struct ContactList {
    pub contacts: Vec<ContactView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ContactView {
    pub account: String,
    pub url: String,
    pub fingerprint: String,
    pub state: ContactState,
    pub note: String,
    pub allow: Vec<Allow>,
    pub direction: Direction,
    pub limits: Rates,
    pub created_at: Timestamp,
    /// A list gives here the limits in force for a minute, an hour and a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rates: Option<[u64; 3]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub url: String,
    #[serde(default)]
    pub note: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InviteContact(pub Invitation);

#[derive(Debug, Serialize, Deserialize)]
pub struct AcceptContact {
    pub account: String,
    /// This is the fingerprint of the key that the person was shown.
    pub fingerprint: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpdateContact {
    pub account: String,
    pub allow: Option<Vec<Allow>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<Allow>,
    #[serde(default)]
    pub remove: Vec<Allow>,
    pub direction: Option<Direction>,
    pub limits: Option<Rates>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeclineContact {
    pub account: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RevokeContact {
    pub account: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BlockContact {
    pub account: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ContactEnded {
    pub account: String,
    /// This says whether its hub has heard, where that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub told: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListCredentials {}

#[derive(Debug, Serialize, Deserialize)]
pub struct CredentialList {
    pub credentials: Vec<CredentialView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CredentialView {
    pub id: String,
    pub name: String,
    pub power: Power,
    pub labels: Labels,
    pub own: bool,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssueCredential {
    pub name: String,
    pub power: Power,
    pub days: Option<u64>,
    #[serde(default)]
    pub labels: Labels,
    /// This is the hash of a secret that `skep login` made, and that the hub only ever sees as a
    /// bearer's.
    pub hash: Option<String>,
    /// The person has been told that a machine is linked under this name, and will be cut off.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CreateCredential(pub IssueCredential);

#[derive(Debug, Serialize, Deserialize)]
pub struct Issued {
    pub id: String,
    pub secret: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RevokeCredential {
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CredentialRevoked {
    pub revoked: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SignOut {}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenMcpSession {
    /// This is the client's name for itself.
    pub name: Option<String>,
}

/// Binds the connection, as `hello` would. With a `name`, it is to an endpoint of the session's own.
#[derive(Debug, Serialize, Deserialize)]
pub struct BindMcpSession {
    pub session: Option<String>,
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CountUnread {}

#[derive(Debug, Serialize, Deserialize)]
pub struct CloseMcpSession {
    pub session: String,
}
