//! What nodes send each other through the store.

use serde::{Deserialize, Serialize};
use skep_protocol::fabric::{self, Publication};
use skep_protocol::{Data, Failure, Refusal, Response, Taint};

use crate::{Output, Query, Task};

/// A node, for as long as it keeps its lease. What was agreed with an earlier life is void.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Life {
    pub(crate) node: String,
    pub(crate) number: u64,
}

impl Life {
    pub(crate) fn loss(&self) -> String {
        format!("the node {} was lost", self.node)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) from: Life,
    pub(crate) to: Life,
    pub(crate) mail: Mail,
}

/// A loan is one attempt at a task, on another node than its run's. The run's node numbers it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Mail {
    Take { loan: u64, need: Need, task: Box<Task> },
    Answer { loan: u64, ticket: u64, answer: Result<Response, Refusal> },
    Stop { loan: u64 },
    Report { loan: u64, report: Report },
    Event { sender: String, event: Publication, private: Option<Taint> },
    Message(Dispatch),
}

/// A worker's message, on its way.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Dispatch {
    pub(crate) sender: String,
    /// The agents that the sender may message, each after its swarm's name.
    pub(crate) allowed: Vec<(String, String)>,
    pub(crate) mail: fabric::Mail,
    pub(crate) private: Option<Taint>,
}

/// What it takes to carry a task out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Need {
    /// A worker for this agent or tool, of the swarm of this name.
    Worker { space: String, target: String },
    /// A slot, and this version of the swarm's file.
    Slot { digest: String, swarm: usize, agent: String },
}

impl Need {
    /// Tasks with the same need wait in one line.
    pub(crate) fn line(&self) -> String {
        match self {
            Self::Worker { space, target } => format!("{target} of {space}"),
            Self::Slot { digest, swarm, agent } => format!("{agent} in {digest}/{swarm}"),
        }
    }
}

/// A [`Signal`](crate::Signal) of a task that was lent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// It has not begun, and will not.
    Declined,
    Query {
        ticket: u64,
        query: Query,
    },
    Progress(Data),
    Text(String),
    TextVoid,
    Finished(Result<Output, Failure>),
    Lost(String),
}
