//! The results of the methods that look around: discovery, scopes, peek, holds and the logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{Attachment, EndpointKind, EndpointView, Presence, Status};

/// The result of `snapshot` and `watch`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub endpoints: Vec<EndpointView>,
    pub activity: Vec<Activity>,
    /// The keys are the ids of the endpoints that have any.
    pub unread: BTreeMap<String, u64>,
    /// skep's addition: spawns that run and have not joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starting: Vec<EndpointView>,
    /// skep's addition, for the human who asks with `waiting`: how many messages the judge holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    /// skep's addition, given with `held`: how many requests await the human's reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<u64>,
    pub broker: Value,
}

/// An endpoint that the viewer may message (11.3).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeerView {
    pub address: String,
    pub kind: EndpointKind,
    pub presence: Presence,
    pub title: Option<String>,
    pub status: Option<Status>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peekable: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub historic: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActivityKind {
    SessionStart,
    Tool,
    Stop,
    #[default]
    Note,
    SessionEnd,
}

/// What a delivery point reported (16.2).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activity {
    pub id: u64,
    pub at: Timestamp,
    pub endpoint: String,
    pub kind: ActivityKind,
    pub tool: Option<String>,
    pub summary: Option<String>,
    pub agent: Option<String>,
}

/// A row of the audit log (16.1).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AuditRow {
    pub id: u64,
    pub at: Timestamp,
    pub event: String,
    pub endpoint: Option<String>,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub detail: Value,
}

/// Everything that limits an agent's reach (10.3).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScopeView {
    pub endpoint: String,
    pub parent: Option<String>,
    pub root: Option<String>,
    pub scope: String,
    /// These are its own lists, by direction.
    pub rules: BTreeMap<String, Vec<String>>,
    pub caps: Vec<CapView>,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CapView {
    pub id: String,
    pub dir: String,
    pub by: String,
    pub sels: Vec<EntryView>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EntryView {
    pub sel: String,
    pub via: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub base: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub member: bool,
}

/// The result of `rules_widen` (10.6). A selector is listed after its direction: `out ep:a`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScopeChange {
    pub view: ScopeView,
    pub added: Vec<String>,
    pub clipped: Vec<String>,
    /// The endpoints whose own side was widened to match.
    pub mirrored: Vec<String>,
    /// Why the other side still refuses, with the command that would mend it.
    pub refused: Vec<String>,
    pub unseen: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupView {
    pub name: String,
    pub owner: String,
    pub pinned: bool,
    pub rules: BTreeMap<String, Vec<String>>,
    pub members: Vec<String>,
}

/// The result of `why` (10.10).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Why {
    pub allowed: bool,
    pub reasons: Vec<String>,
    #[serde(default)]
    pub pair: serde_json::Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
}

/// The result of `peek` (13.3).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Peek {
    pub endpoint: String,
    pub at: Timestamp,
    pub level: Option<String>,
    pub source: String,
    pub turns: Vec<PeekTurn>,
    pub recent_tools: Vec<String>,
    pub status: Option<Status>,
    pub title: Option<String>,
    pub unread: u64,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeekTurn {
    pub role: Role,
    pub at: Timestamp,
    pub text: String,
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldState {
    Held,
    Releasing,
    Released,
    Refused,
    Expired,
}

/// A message that the judge stopped (15.7). Only `hold_show` gives the body, and only while held.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HoldView {
    pub id: String,
    pub state: HoldState,
    pub side: String,
    pub from: String,
    pub to: Vec<String>,
    pub categories: Vec<String>,
    pub reason: String,
    pub bytes: usize,
    pub sha256: String,
    pub redaction_kinds: Vec<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub body: Option<String>,
    pub redactions: Option<Value>,
    /// skep's addition: the files that a release delivers with the body, and that are shown with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// skep's addition, in the result of `hold_refuse`: no sender was left to be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sender_gone: bool,
}
