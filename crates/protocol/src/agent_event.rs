//! What a coding agent is told, says and does, whatever its harness.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{text, value};

/// One entry of a coding agent's transcript.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentEvent {
    /// It was given this task.
    Prompted(String),
    Said(String),
    Called {
        id: String,
        tool: String,
        input: Value,
    },
    Returned {
        id: String,
        output: String,
        is_error: bool,
    },
    /// This message was sent to it on the relay.
    Steered {
        from: String,
        text: String,
    },
    /// These are skep's own words, such as that a person has allowed a command.
    Noted(String),
}

impl AgentEvent {
    /// Every text in it that an agent, a tool or a person has written.
    pub fn texts(&mut self) -> Box<dyn Iterator<Item = &mut String> + '_> {
        match self {
            Self::Called { tool, input, .. } => Box::new(value::strings(input).chain([tool])),
            Self::Prompted(text)
            | Self::Said(text)
            | Self::Noted(text)
            | Self::Steered { text, .. }
            | Self::Returned { output: text, .. } => Box::new(std::iter::once(text)),
        }
    }

    /// Cuts it to about so many bytes. A call's input that is still too large becomes text.
    pub fn shorten(&mut self, bytes: usize) {
        for words in self.texts() {
            *words = text::head(words, bytes);
        }
        if let Self::Called { input, .. } = self
            && !value::measure(input).is_ok_and(|size| size <= 4 * bytes)
        {
            *input = text::head(&input.to_string(), bytes).into();
        }
    }
}

/// The latest events of a conversation in brief, for another that has to take its place.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Recap(VecDeque<String>);

impl Recap {
    const LINES: usize = 60;

    pub fn add(&mut self, event: &AgentEvent) {
        let (label, words, bytes) = match event {
            AgentEvent::Prompted(text) => ("was asked".into(), text, 1000),
            AgentEvent::Said(text) => ("said".into(), text, 1000),
            AgentEvent::Called { tool, input, .. } => {
                (format!("called {tool}"), &input.to_string(), 300)
            }
            AgentEvent::Returned { output, is_error: true, .. } => {
                ("which failed".into(), output, 200)
            }
            AgentEvent::Steered { from, text } => {
                (format!("had a message from {from}"), text, 1000)
            }
            AgentEvent::Returned { .. } | AgentEvent::Noted(_) => return,
        };
        self.0.push_back(format!("- {label}: {}", text::one_line(words, bytes)));
        if self.0.len() > Self::LINES {
            // The latest task is kept, however long ago it was given.
            let task = self.0.iter().rposition(|line| line.starts_with("- was asked"));
            self.0.remove(usize::from(task == Some(0)));
        }
    }

    pub fn text(&self) -> String {
        Vec::from_iter(self.0.iter().map(String::as_str)).join("\n")
    }
}
