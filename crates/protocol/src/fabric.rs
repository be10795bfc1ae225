//! What workers say outside their tasks: who they are, and what they tell each other.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Data, Key, Kind, Message, PROTOCOL, Refusal};

const MAX_TAGS: usize = 64;
const MAX_TOOLS: usize = 1000;
const MAX_CONCURRENCY: u32 = 10_000;
const DEFAULT_CONCURRENCY: u32 = 16;

/// A remote worker's manifest: the payload of `REGISTER_AGENT` and `REGISTER_TOOL`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Manifest {
    pub name: Key,
    #[serde(default)]
    pub tags: Vec<Key>,
    /// How many tasks it takes at once.
    #[serde(default = "default_concurrency")]
    pub concurrency: u32,
    #[serde(default)]
    pub tools: Vec<Tool>,
}

fn default_concurrency() -> u32 {
    DEFAULT_CONCURRENCY
}

/// One of the tools of a remote worker.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Tool {
    pub name: Key,
    pub description: Option<String>,
    pub input_schema: Option<Value>,
    pub output_schema: Option<Value>,
}

impl TryFrom<&Message> for Manifest {
    type Error = Refusal;

    fn try_from(hello: &Message) -> Result<Self, Refusal> {
        let invalid = |why: String| Err(Code::Invalid.because(why));
        if !matches!(hello.kind, Kind::RegisterAgent | Kind::RegisterTool) {
            return invalid("a worker begins with REGISTER_AGENT or REGISTER_TOOL".into());
        }
        let spoken = &hello.payload["protocol"];
        if spoken != PROTOCOL {
            return invalid(format!("this server speaks {PROTOCOL}, and `protocol` is {spoken}"));
        }
        let manifest: Self = hello.read()?;
        if (hello.kind == Kind::RegisterTool) == manifest.tools.is_empty() {
            return invalid("REGISTER_TOOL lists `tools`, and REGISTER_AGENT has none".into());
        }
        if !(1..=MAX_CONCURRENCY).contains(&manifest.concurrency) {
            return invalid(format!("`concurrency` is from 1 to {MAX_CONCURRENCY}"));
        }
        if manifest.tags.len() > MAX_TAGS || manifest.tools.len() > MAX_TOOLS {
            let limits = format!("a worker has at most {MAX_TAGS} tags and {MAX_TOOLS} tools");
            return Err(Code::TooLarge.because(limits));
        }
        Ok(manifest)
    }
}

/// The payload of the `ACK` that answers a worker's first message.
#[derive(Debug, Serialize)]
pub struct Welcome {
    pub protocol: &'static str,
    /// What other workers address it by.
    pub id: String,
    /// The declared agents whose tasks it gets.
    pub agents: Vec<String>,
    /// How long it may be silent, if that is limited.
    pub heartbeat_ms: Option<u128>,
    /// What was last saved for its agent.
    pub state: Data,
}

/// The payload of `PUBLISH`, and of the `EVENT` that subscribers get.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub topic: Key,
    /// Publishing an event with the same id again starts no second run.
    pub id: Option<String>,
    #[serde(default)]
    pub data: Data,
}

/// The payload of `SUBSCRIBE` and `UNSUBSCRIBE`.
#[derive(Debug, Deserialize)]
pub struct Subscription {
    /// A topic, or a pattern with `*`.
    pub topic: Key,
}

/// The payload of a worker's `MESSAGE`, with one of `to` and `tag`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mail {
    /// A worker's id.
    pub to: Option<String>,
    /// A tag, or an agent's name.
    pub tag: Option<String>,
    #[serde(default)]
    pub data: Data,
}

impl Message {
    /// The payload, in the shape that its type calls for.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        crate::value::measure(&self.payload)?;
        T::deserialize(&*self.payload)
            .map_err(|why| Code::Invalid.because(format!("the payload of {}: {why}", self.kind)))
    }
}
