//! Spawned workers (9), and agents that are suspended (19.1).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::ScopeLists;
use crate::scp::{EndpointView, Envelope, Hindrance, Instance, Labels};

methods! {
    "grant": MintGrant => Granted;
    "spawn_steers": ReadSteers => Steers;
    "spawn_progress": ReportProgress => Progress;
    "spawn_attach": Attach => EndpointView;
    "spawn_exit": ReportExit => HandedBack;
    "spawn_end": EndWorker => EndedWorker;
    "hibernate": Hibernate => Hibernated;
    "agents": ListAgents => AgentList;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MintGrant {
    pub name: Option<String>,
    pub labels: Labels,
    pub title: Option<String>,
    pub under: Option<String>,
    #[serde(flatten)]
    pub lists: ScopeLists,
    pub groups: Vec<String>,
    pub ttl_s: Option<u64>,
    pub bind_process: Option<Instance>,
    pub spawn: bool,
    /// skep's addition: `bind_process` only runs the worker and reports its exit.
    pub supervised: bool,
    /// skep's addition: a runner asks, for this endpoint of another machine (19.4).
    pub on_behalf_of: Option<String>,
    /// skep's addition: a secret that is the same for each attempt at one task of a run.
    pub task: Option<String>,
    /// skep's addition: the worker gets the messages that were sent to earlier attempts at `task`.
    pub retry: bool,
    pub no_push: bool,
    pub prompt: Option<String>,
    pub peek: Option<GrantedPeek>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantedPeek {
    Local,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Granted {
    pub token: String,
    pub env: BTreeMap<String, String>,
    pub steer: Option<SteerKey>,
}

/// How a worker knows its spawner's messages (8.7).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SteerKey {
    pub key: String,
    pub parent: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReadSteers {
    pub grant: String,
    #[serde(default)]
    pub take: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Steers {
    pub session: Option<String>,
    pub steers: Vec<Envelope>,
    pub transcript: Option<String>,
    pub joined: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReportExit {
    pub grant: String,
    pub code: u8,
    pub output: Option<String>,
    pub stderr: Option<String>,
    /// The ids of the steers that the worker did not act on.
    pub unapplied: Option<Vec<String>>,
    /// When each run that the spawn resumed ended, in milliseconds since 1970.
    pub exits: Option<Vec<i64>>,
    pub started: Option<bool>,
    pub run: Option<u64>,
    pub reply_to: Option<String>,
    /// skep's addition: it has stopped at a usage limit, and its task waits for this time.
    pub limited_until: Option<jiff::Timestamp>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HandedBack {
    pub joined: bool,
    pub name: Option<String>,
    pub endpoint: Option<String>,
    /// The id of the message to the spawner.
    pub handback: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EndWorker {
    pub endpoint: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EndedWorker {
    pub endpoint: EndpointView,
    pub held: bool,
    /// skep's addition: the process that supervises a worker which still runs.
    pub supervisor: Option<Instance>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hibernate {
    pub endpoint: Option<String>,
    #[serde(default)]
    pub all: bool,
    pub wake: String,
    pub r#ref: Option<String>,
    pub eta_s: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hibernated {
    pub endpoint: Option<EndpointView>,
    pub endpoints: Option<Vec<EndpointView>>,
    /// Whether the hub has heard of it.
    pub mirrored: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ListAgents {}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentList {
    /// What a provider needs to know of each agent. Nothing in skep reads it.
    pub agents: Vec<Value>,
}

impl ReportExit {
    /// The report of a program that could not be started.
    pub fn never_started(grant: String) -> Self {
        Self { grant, code: 127, started: Some(false), ..Self::default() }
    }
}

/// skep's addition: a supervisor says how its worker stands, and learns what that has been sent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportProgress {
    pub grant: String,
    pub hindrance: Option<Hindrance>,
    /// It says what a question is about, with no argument of a command (8.2).
    pub note: Option<String>,
    /// If the supervisor is lost, the worker hibernates.
    pub durable: bool,
    /// Only messages with a greater id are returned.
    pub after: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The id of the worker's endpoint, if it has one.
    pub endpoint: Option<String>,
    /// What it has been sent, read or not, oldest first.
    pub messages: Vec<Envelope>,
}

/// skep's addition: the harness below `process` is this worker. Without a process, it is so no longer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Attach {
    pub endpoint: String,
    pub process: Option<Instance>,
}
