//! Agents and models, checked.

use std::time::Duration;

use indexmap::IndexMap;
use skep_protocol::Target;

use crate::bridge::Bridge;
use crate::file::{Backend, Output};
use crate::{Schema, Template};

/// An agent's manifest.
#[derive(Debug, Clone)]
pub struct Agent {
    pub name: String,
    pub description: Option<String>,
    pub tags: Vec<String>,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    pub concurrency: u32,
    pub env: IndexMap<String, Template>,
    /// The other agents that it may call. No agent reaches itself through these.
    pub tools: Vec<Target>,
    pub approval: Option<Template>,
    pub sandbox: Option<Sandbox>,
    pub kind: AgentKind,
}

/// What a confined process may use besides the usual. Its paths read only the environment.
#[derive(Debug, Clone)]
pub struct Sandbox {
    pub read: Vec<Template>,
    pub write: Vec<Template>,
    pub connect: Vec<u16>,
}

impl Agent {
    /// The schema of the arguments of one of its tools or operations, if the file gives one.
    pub(crate) fn tool_schema(&self, tool: &str) -> Result<Option<&Schema>, String> {
        match &self.kind {
            AgentKind::Mcp(_) => Ok(None),
            AgentKind::Bridge(bridge) => bridge.input_schema(tool),
            _ => Err(format!(
                "`{}` is neither an MCP server nor a bridge, so it has no tools",
                self.name
            )),
        }
    }
}

/// What carries out an agent's tasks. An `argv` is never empty.
#[derive(Debug, Clone)]
pub enum AgentKind {
    Command {
        argv: Vec<Template>,
        output: Output,
    },
    Worker {
        argv: Vec<Template>,
        idle: Duration,
        heartbeat: Option<Duration>,
    },
    Mcp(Server),
    Model {
        model: String,
        instructions: Option<Template>,
        max_turns: u32,
    },
    Harness(CodingAgent),
    Bridge(Box<Bridge>),
    /// The child's position in the [`Bundle`](crate::Bundle).
    Swarm(usize),
}

#[derive(Debug, Clone)]
pub struct CodingAgent {
    /// The harness's name, and then flags of its own.
    pub argv: Vec<Template>,
    pub instructions: Option<Template>,
    pub folder: Option<Template>,
    pub worktree: bool,
    pub allow_edits: bool,
}

/// How an MCP server is reached.
#[derive(Debug, Clone)]
pub enum Server {
    Stdio { argv: Vec<Template> },
    Http { url: Template, headers: IndexMap<String, Template> },
}

/// A chat model. Its templates read only the environment.
#[derive(Debug, Clone)]
pub struct Model {
    pub provider: Backend,
    /// Only a harness may have none.
    pub name: Option<Template>,
    pub base_url: Option<Template>,
    /// The variable that holds the key. A provider's usual one is used only for its own server.
    pub key_env: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
}
