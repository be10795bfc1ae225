//! What each kind of agent implements.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::{Failure, Target};
use skep_store::RunId;
use skep_swarm::Agent;

use crate::{Application, Link, Output, Roster, Task};

/// One kind of agent.
#[async_trait]
pub(crate) trait Performer: Send + Sync {
    /// Waits for whatever this kind of agent needs before a task can begin. A task that has a
    /// reservation is carried out by that, and any other by [`Self::perform`].
    async fn reserve(
        &self,
        _: Declaration<'_>,
        _: &Application,
        _: &Link,
    ) -> Result<Option<Box<dyn Reservation>>, Failure> {
        Ok(None)
    }

    async fn perform(
        &self,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Result<Output, Failure>;

    /// The tools of an agent that has tools of its own.
    async fn tools(&self, _: Declaration<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        Ok(None)
    }

    /// Clears away what the tasks of a run that has been let go of have left.
    async fn tidy_after(&self, _: &RunId) {}

    /// Lets a long-lived process end in good order.
    async fn dismiss(&self) {}
}

/// Room for one task at a worker, a server or another node.
#[async_trait]
pub(crate) trait Reservation: Send + Sync {
    /// `None` if the room had gone before the task got there, so that it has not begun.
    async fn perform(
        self: Box<Self>,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Option<Result<Output, Failure>>;
}

/// An agent's declaration, and what surrounds it.
#[derive(Clone, Copy)]
pub(crate) struct Declaration<'a> {
    pub(crate) roster: &'a Roster,
    /// The swarm's position in the bundle.
    pub(crate) swarm: usize,
    pub(crate) agent: &'a Agent,
    pub(crate) folder: &'a Path,
}

impl Declaration<'_> {
    /// The name of the swarm's shared space.
    pub(crate) fn space(&self) -> &str {
        &self.roster.bundle().swarms()[self.swarm].name
    }
}

/// Something that can be called, as a model is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    #[serde(rename = "agent")]
    pub target: Target,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}
