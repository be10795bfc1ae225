//! What can be called.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::{Failure, Target};
use skep_swarm::unknown;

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

impl Offer {
    /// Describes one tool of an agent.
    pub(crate) fn tool(agent: &str, name: &str, description: Option<String>, input: Value) -> Self {
        let target = Target { agent: agent.into(), tool: Some(name.into()) };
        Self { target, description, input_schema: Some(input), output_schema: None }
    }
}

/// The tools that `target` covers. It is an error to name one that the server lacks.
pub(crate) fn select(tools: &[Offer], target: &Target) -> Result<Vec<Offer>, Failure> {
    let covered: Vec<_> =
        tools.iter().filter(|tool| target.covers(&tool.target)).cloned().collect();
    match &target.tool {
        Some(name) if covered.is_empty() => {
            let known = tools.iter().filter_map(|tool| tool.target.tool.as_ref());
            Err(Failure::lasting(format!("`{}`: {}", target.agent, unknown("tool", name, known))))
        }
        _ => Ok(covered),
    }
}
