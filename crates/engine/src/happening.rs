//! The entries of a transcript, of a run or of a spawned worker.

use serde::Serialize;
use skep_models::{Cost, Tokens};
use skep_protocol::{AgentEvent, Call, Data, value};

use crate::view::Question;

/// One thing that happens in a run, masked. A `task` is an address.
#[derive(Debug, Clone, Serialize, strum::IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "snake_case")]
pub enum Happening {
    /// A model or a coding agent has been given its task.
    Prompt {
        task: String,
        call: Call,
        /// Its agent's instructions, with a `*` for each expression if one reads a variable.
        instructions: Option<String>,
    },
    Delta {
        task: String,
        attempt: u32,
        text: String,
        /// All the earlier text of the task is void.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        restart: bool,
    },
    /// The task calls a tool. The call is a task too, with the address `call`.
    Tool {
        task: String,
        call: String,
        tool: String,
        args: Data,
    },
    ToolResult {
        task: String,
        call: String,
        result: Data,
        error: Option<String>,
    },
    Progress {
        task: String,
        progress: Data,
    },
    /// A coding agent has been sent this message on the relay.
    Steer {
        task: String,
        from: String,
        text: String,
    },
    /// skep says this of a coding agent, such as that its conversation is gone.
    Note {
        task: String,
        text: String,
    },
    /// A coding agent has cost this so far.
    Cost {
        task: String,
        tokens: Tokens,
        cost: Cost,
    },
    Question(Question),
}

impl Happening {
    /// A message becomes a piece of text, which starts a paragraph.
    pub fn of(task: String, attempt: u32, event: AgentEvent) -> Self {
        match event {
            AgentEvent::Said(text) => {
                Self::Delta { task, attempt, text: format!("\n\n{text}"), restart: false }
            }
            AgentEvent::Called { id, tool, input } => {
                Self::Tool { task, call: id, tool, args: input.into() }
            }
            AgentEvent::Returned { id, output, is_error: true } => {
                Self::ToolResult { task, call: id, result: Data::default(), error: Some(output) }
            }
            AgentEvent::Returned { id, output, .. } => {
                Self::ToolResult { task, call: id, result: Data::new(output.into()), error: None }
            }
            AgentEvent::Steered { from, text } => Self::Steer { task, from, text },
            AgentEvent::Prompted(text) => Self::Note { task, text: format!("Its task is: {text}") },
            AgentEvent::Noted(text) => Self::Note { task, text },
        }
    }

    /// How a person is shown it: a verb, and what follows that. An agent's own text has no verb.
    pub fn words(&self) -> (&'static str, String) {
        match self {
            Self::Prompt { call, .. } => {
                ("is asked", call.task.clone().unwrap_or_else(|| call.args.to_string()))
            }
            Self::Delta { text, .. } => ("", text.clone()),
            Self::Tool { tool, args, .. } => ("calls", format!("{tool} {args}")),
            Self::ToolResult { error: Some(error), .. } => ("fails with", error.clone()),
            Self::ToolResult { result, .. } => ("gets", value::as_text(result)),
            Self::Progress { progress, .. } => ("reports", value::as_text(progress)),
            Self::Steer { from, text, .. } => ("is sent", format!("by {from}: {text}")),
            Self::Note { text, .. } => ("note", text.clone()),
            Self::Cost { tokens, cost, .. } => {
                ("has spent", format!("{} tokens, {cost}", tokens.total()))
            }
            Self::Question(question) => ("asks", question.question.clone()),
        }
    }

    pub fn task(&self) -> &str {
        match self {
            Self::Prompt { task, .. }
            | Self::Delta { task, .. }
            | Self::Tool { task, .. }
            | Self::ToolResult { task, .. }
            | Self::Progress { task, .. }
            | Self::Steer { task, .. }
            | Self::Note { task, .. }
            | Self::Cost { task, .. }
            | Self::Question(Question { task, .. }) => task,
        }
    }
}
