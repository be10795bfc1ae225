//! What a session's hooks call at the boundaries of its turns (8, 13.2, 16.2).

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::scp::{Activity, ActivityKind, Envelope, Role};

methods! {
    "inject": Inject => Injection;
    "injected": ConfirmShown => Confirmed;
    "stop_wait": AwaitWorkers => WorkerMail;
    "wake": SetWake => Changed;
    "wake_wait": AwaitWake => Woken;
    "event": ReportActivity => Activity;
    "prompted": ReportPrompt => Prompted;
    "title_infer": InferTitle => Changed;
    "subagent_title": SetSubagentTitle => Changed;
    "peek_turn": RecordTurn => Recorded;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inject {
    pub stop: bool,
    pub count: bool,
    pub hold_unread: bool,
    pub directives: bool,
    pub wait_s: Option<f64>,
}

/// Messages for a hook to show. They stay unread until it confirms them, by `hold`.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub messages: Vec<Envelope>,
    pub offered: Vec<u64>,
    pub hold: Option<String>,
    /// How many fresh messages are not among these.
    pub more: usize,
    /// The session has been shown the long preamble already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub brief: bool,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Injection {
    #[serde(flatten)]
    pub offer: Offer,
    pub unread: u64,
    pub block: bool,
    /// The spawner's address, and the key of its steers, until the worker has been told them.
    pub intro: Option<String>,
    pub intro_key: Option<String>,
    pub awaiting: Option<usize>,
    pub waiting: Option<usize>,
    #[serde(flatten)]
    pub stop: Option<StopCounts>,
}

/// What may hold a session at its stop (8.5 to 8.7).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StopCounts {
    pub forced: bool,
    pub nudge: Vec<Nudge>,
    pub nudge_more: usize,
    pub directives: Vec<Envelope>,
    pub workers: usize,
    pub worker_unread: usize,
    pub pushes_left: u64,
    pub prompts: u64,
    pub wakeable: bool,
}

/// A request that would welcome a reply.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Nudge {
    pub seq: u64,
    pub from: String,
    pub id: String,
    pub unread: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfirmShown {
    pub seqs: Vec<u64>,
    pub hold: Option<String>,
    pub read: Vec<u64>,
    pub deferred: bool,
    pub stop: bool,
    pub push: bool,
    pub nudged: Vec<u64>,
    pub restated: Vec<u64>,
    pub preamble: bool,
    pub intro: bool,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confirmed {
    pub injected: usize,
    pub held: Option<u64>,
    pub pushed: Option<u64>,
    pub nudged: Option<usize>,
    pub restated: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub briefed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub introduced: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AwaitWorkers {
    pub wait_s: Option<f64>,
    /// How many prompts there had been at the stop.
    pub prompts: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerMail {
    #[serde(flatten)]
    pub offer: Offer,
    pub workers: Vec<String>,
    pub starting: usize,
    pub others: usize,
    pub pushes_left: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<String>,
    pub others_shown: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wakeable: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetWake {
    pub via: String,
    pub r#ref: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changed {
    pub changed: bool,
}

/// skep's addition: wait until the agent rests and has mail that is worth a turn.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AwaitWake {
    pub wait_s: f64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Woken {
    pub due: bool,
    /// Another waker has taken over, or the session has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub over: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReportActivity {
    pub kind: ActivityKind,
    pub tool: Option<String>,
    pub summary: Option<String>,
    /// The subagent that it comes from.
    pub agent: Option<String>,
    pub session_id: Option<String>,
    pub transcript_path: Option<String>,
    /// Why a session starts. A hook that has no field for it says so in `summary`.
    pub source: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReportPrompt {
    pub tldr_every: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompted {
    pub prompted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tldr: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InferTitle {
    pub from: TitleSource,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TitleSource {
    Prompt,
    Summary,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetSubagentTitle {
    pub id: String,
    pub title: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordTurn {
    pub role: Role,
    pub text: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorded {
    pub stored: bool,
}
