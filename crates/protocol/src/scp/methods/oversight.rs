//! Peeking (13), the audit log (16.1), and the link to a hub (14).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::scp::{AuditRow, Peek};

methods! {
    "peek": PeekAt => Peek;
    "peek_set": SetPeek => PeekSetting;
    "peek_who": ListPeekers => Peekers;
    "log": ReadLog => AuditLog;
    "cloud_status": GetHubLink => HubLink;
    "bridge_relink": Relink => HubLink;
    "machine_wake": SetMachineWaker => MachineWakerSet;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PeekAt {
    pub endpoint: String,
    pub turns: Option<usize>,
    #[serde(default)]
    pub full: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetPeek {
    pub endpoint: Option<String>,
    pub level: PeekLevel,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PeekLevel {
    #[serde(alias = "on")]
    Local,
    #[default]
    Off,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PeekSetting {
    pub endpoint: String,
    pub peek: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ListPeekers {
    pub endpoint: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Peekers {
    /// The details of the audit log's rows, newest first.
    pub peeked_by: Vec<Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadLog {
    pub since: Option<Since>,
    pub limit: Option<usize>,
    pub scope: bool,
    pub judge: bool,
    pub peek: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a row's id or a timestamp")]
pub enum Since {
    Row(i64),
    Time(Timestamp),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AuditLog {
    pub rows: Vec<AuditRow>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GetHubLink {}

/// Has the broker take up its login as that is now.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Relink {}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HubLink {
    pub enabled: bool,
    #[serde(flatten)]
    pub bridge: Option<BridgeStatus>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarting: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BridgeStatus {
    pub url: String,
    pub account: String,
    pub machine: String,
    pub state: BridgeState,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BridgeState {
    #[default]
    Connecting,
    Connected,
    Stopped,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetMachineWaker {
    pub url: Option<String>,
    pub secret: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MachineWakerSet {
    pub set: bool,
}

impl PeekLevel {
    pub fn new(is_on: bool) -> Self {
        if is_on { Self::Local } else { Self::Off }
    }
}
