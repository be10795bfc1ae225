//! What an agent's function is given.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::channel::{Incoming, encode, lock};
use crate::{Channel, Failure, Refused};

/// One attempt at a task. Its future is dropped when the result is no longer wanted.
pub struct Task {
    pub args: Value,
    pub run: String,
    /// The step's `task`, in words.
    pub description: Option<String>,
    /// The same on every attempt of this task. Give it to whatever must happen once.
    pub idempotency_key: String,
    pub channel: Channel,
    state: Arc<Mutex<Value>>,
}

/// An absent key has the value null and the version 0.
#[derive(Debug, Deserialize)]
pub struct Entry {
    #[serde(default)]
    pub value: Value,
    pub version: u64,
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    pub approved: bool,
    pub note: Option<String>,
    /// What came with a yes to [`Task::ask_for`].
    pub value: Option<Value>,
}

impl Task {
    pub(crate) fn new(request: Incoming, channel: Channel, state: Arc<Mutex<Value>>) -> Self {
        Self {
            args: request.payload,
            run: request.trace_id,
            description: request.context_capsule.task_description,
            idempotency_key: request.context_capsule.idempotency_key,
            channel,
            state,
        }
    }

    /// The arguments as a type of the agent's own.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        T::deserialize(&self.args).map_err(|why| Failure::lasting(format!("bad arguments: {why}")))
    }

    /// The worker's state, which all of its tasks share. It is null at first.
    pub fn state(&self) -> MutexGuard<'_, Value> {
        lock(&self.state)
    }

    pub fn progress(&self, progress: impl Into<Value>) {
        self.channel.tell("TASK_PROGRESS", progress.into());
    }

    /// Adds to the text that the task's live readers see. It is not stored.
    pub fn emit(&self, text: &str) {
        self.channel.tell("TASK_DELTA", text.into());
    }

    /// A key is the run's own, or else `shared:KEY`.
    pub async fn get(&self, key: &str) -> Result<Entry, Refused> {
        self.channel.request("MEMORY_QUERY", json!({ "key": key })).await
    }

    /// Gives the new version, once the write is durable.
    pub async fn set(
        &self,
        key: &str,
        value: impl Serialize,
        if_version: Option<u64>,
    ) -> Result<u64, Refused> {
        let update = json!({ "key": key, "value": encode(value)?, "if_version": if_version });
        Ok(self.channel.request::<Entry>("MEMORY_UPDATE", update).await?.version)
    }

    /// Calls one of the agent's `tools`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        agent: &str,
        args: impl Serialize,
    ) -> Result<T, Refused> {
        self.channel.request("IO_REQUEST", json!({ "tool": agent, "args": encode(args)? })).await
    }

    /// Waits for a person, whose yes comes with a value that fits this JSON Schema.
    pub async fn ask_for(&self, question: &str, schema: Value) -> Result<Answer, Refused> {
        self.channel.request("APPROVAL", json!({ "question": question, "schema": schema })).await
    }

    /// Waits for a person.
    pub async fn ask(&self, question: &str) -> Result<Answer, Refused> {
        self.channel.request("APPROVAL", json!({ "question": question })).await
    }
}
