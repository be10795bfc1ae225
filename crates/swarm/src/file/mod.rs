//! The swarm file as it is written. These types, with their comments, are also its JSON Schema.

mod bridges;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use skep_protocol::HARNESSES;

pub use self::bridges::Method;
pub(crate) use self::bridges::{HttpFields, OpenApiFields, QueryFields, RouteFields, SqlFields};
use crate::Period;

/// As a provider, `gemini` is the API.
const GEMINI_CLI: &str = "gemini-cli";

/// The JSON Schema of a swarm file, for editors.
pub fn json_schema() -> Value {
    schemars::schema_for!(SwarmFile).to_value()
}

/// A skep swarm: agents, and the steps that they carry out.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "skep swarm file")]
pub(crate) struct SwarmFile {
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The version of the file format. There is one: 1.
    pub(crate) version: Option<u32>,
    /// Identifies the swarm for its shared space and caches. Default: the file's path.
    pub(crate) name: Option<String>,
    /// What the swarm does.
    pub(crate) description: Option<String>,
    /// Where agents start and child swarms are found. Default: the file's own folder.
    pub(crate) folder: Option<String>,
    /// A JSON Schema for each input. One without a `default` is required.
    pub(crate) inputs: IndexMap<String, Value>,
    /// Models by name. `default` plans and sums up.
    #[schemars(with = "IndexMap<String, ModelFields>")]
    pub(crate) models: IndexMap<String, Value>,
    /// Agents by name.
    #[schemars(with = "IndexMap<String, AgentFields>")]
    pub(crate) agents: IndexMap<String, Value>,
    /// Steps by name. Each starts when the values that it reads exist.
    #[schemars(with = "IndexMap<String, StepFields>")]
    pub(crate) steps: IndexMap<String, Value>,
    /// The run's output. Default: an object of all step results.
    #[serde(deserialize_with = "even_null")]
    pub(crate) result: Option<Value>,
    /// Has the default model sum the results up, with these instructions.
    pub(crate) summary: Option<String>,
    #[schemars(with = "Option<Limits>")]
    pub(crate) limits: Limits,
}

/// What a model may write when it plans.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanFields {
    pub(crate) steps: IndexMap<String, Value>,
    pub(crate) result: Option<Value>,
}

/// Bounds on a run, with its retries, replans and child runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How deep reactions may chain. Default: 100.
    pub hops: u32,
    /// How many tasks may start, retries included. Default: 1,000,000.
    pub tasks: u64,
    /// How often a model may be called. Default: 10,000.
    pub model_calls: u64,
    /// No model is called once this many tokens are spent.
    pub tokens: Option<u64>,
    /// How long the run may work. Time spent interrupted or waiting for a person is free.
    pub time: Option<Period>,
    /// How often a goal may be planned again. Default: 1.
    pub replans: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            hops: 100,
            tasks: 1_000_000,
            model_calls: 10_000,
            tokens: None,
            time: None,
            replans: 1,
        }
    }
}

/// The API that a model is reached through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// OpenAI, or any server that is compatible with it.
    Openai,
    Anthropic,
    Gemini,
    Ollama,
}

impl Provider {
    /// The variable in which its users keep the key to its own server.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::Openai => Some("OPENAI_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::Gemini => Some("GEMINI_API_KEY"),
            Self::Ollama => None,
        }
    }
}

/// What answers for a model: an API, or a coding harness that is logged in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Api(Provider),
    Harness(&'static str),
}

impl Backend {
    fn names() -> Vec<&'static str> {
        let apis = ["openai", "anthropic", "ollama"];
        apis.into_iter().chain(HARNESSES).chain([GEMINI_CLI]).collect()
    }
}

impl<'de> Deserialize<'de> for Backend {
    fn deserialize<D: Deserializer<'de>>(name: D) -> Result<Self, D::Error> {
        String::deserialize(name)?.parse().map_err(serde::de::Error::custom)
    }
}

impl std::str::FromStr for Backend {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let plain = if name == GEMINI_CLI { "gemini" } else { name };
        let harness = HARNESSES.into_iter().find(|it| *it == plain).map(Self::Harness);
        let api = serde_json::from_value(name.into()).ok().map(Self::Api);
        api.or(harness).ok_or_else(|| crate::unknown("provider", name, Self::names()))
    }
}

/// A chat model.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelFields {
    /// An API (`openai` is any compatible server), or a coding harness that is logged in.
    #[schemars(with = "String", extend("enum" = Backend::names()))]
    pub(crate) provider: Backend,
    /// The provider's name for the model. A harness has a default.
    pub(crate) name: Option<String>,
    /// The server, if it is not the provider's own.
    pub(crate) base_url: Option<String>,
    /// The environment variable that holds the key.
    pub(crate) key_env: Option<String>,
    pub(crate) temperature: Option<f64>,
    /// The longest reply, in tokens.
    pub(crate) max_tokens: Option<u32>,
}

/// How a command's standard output is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    /// One JSON value; nothing means null.
    #[default]
    Json,
    /// Text, without its last line break.
    Text,
}

/// An agent's manifest, with one of `command`, `worker`, `mcp`, `model`, `harness`, `http`, `openapi`,
/// `sql` and `swarm`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentFields {
    /// What the agent does. The planner chooses by it.
    pub(crate) description: Option<String>,
    pub(crate) tags: Vec<String>,
    /// A JSON Schema that `args` must fit.
    pub(crate) input_schema: Option<Value>,
    /// A JSON Schema that the result must fit.
    pub(crate) output_schema: Option<Value>,
    /// How many tasks it takes at once. Default: 16.
    pub(crate) concurrency: Option<u32>,
    /// Variables for its process.
    pub(crate) env: IndexMap<String, Value>,
    /// The other agents that it may call: `name`, `server` or `server.tool`.
    pub(crate) tools: Vec<String>,
    /// A question that a person must approve before every call, or `true` for a plain one.
    pub(crate) approval: Option<Value>,
    /// Confines its process's files and network: `true`, or what it may use besides the usual.
    #[schemars(with = "Option<SandboxSetting>")]
    pub(crate) sandbox: Option<Value>,
    /// A program and its arguments, started once for each task.
    pub(crate) command: Option<Vec<Value>>,
    /// How a command's standard output is read. Default: `json`.
    pub(crate) output: Option<Output>,
    /// A long-lived program that speaks stable-context/1 on standard input and output.
    pub(crate) worker: Option<Vec<Value>>,
    /// How long a worker may have no task before it is ended. Default: 1m.
    pub(crate) idle: Option<Period>,
    /// How long a busy worker may ignore `PING` before it is restarted.
    pub(crate) heartbeat: Option<Period>,
    pub(crate) mcp: Option<McpFields>,
    /// The name of one of the `models`.
    pub(crate) model: Option<String>,
    /// A model's system prompt, or what a coding agent is told before each task.
    pub(crate) instructions: Option<String>,
    /// How often one task may call its model. Default: 200.
    pub(crate) max_turns: Option<u32>,
    /// A coding agent: claude, codex, gemini, opencode, qwen or copilot. A list adds its flags.
    pub(crate) harness: Option<Value>,
    /// Where a coding agent works. Default: the swarm's folder.
    pub(crate) folder: Option<String>,
    /// Gives each of a coding agent's tasks a git worktree of its own.
    pub(crate) worktree: bool,
    /// Lets a coding agent edit the files in its folder.
    pub(crate) allow_edits: bool,
    pub(crate) http: Option<HttpFields>,
    pub(crate) openapi: Option<OpenApiFields>,
    pub(crate) sql: Option<SqlFields>,
    /// The path of another swarm, to run as a child.
    pub(crate) swarm: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the field")]
enum SandboxSetting {
    Switch(bool),
    Fields(SandboxFields),
}

/// A confined process reads the system's programs and the swarm's folder, and writes its own TMPDIR.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxFields {
    /// More files and folders that it may read and run.
    pub(crate) read: Vec<String>,
    /// Files and folders that it may also change.
    pub(crate) write: Vec<String>,
    /// The TCP ports that it may connect to, on any host.
    pub(crate) connect: Vec<u16>,
}

/// An MCP server, with either `command` or `url`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpFields {
    /// The program to start, which speaks MCP on standard input and output.
    pub(crate) command: Option<Vec<Value>>,
    /// The address of a streamable HTTP server.
    pub(crate) url: Option<String>,
    /// Headers for every request to `url`.
    pub(crate) headers: IndexMap<String, Value>,
}

/// A step, with one of `agent`, `value` and `ask`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StepFields {
    /// The agent to call, or `server.tool`.
    pub(crate) agent: Option<String>,
    /// An expression or a literal, which is the result.
    #[serde(deserialize_with = "even_null")]
    pub(crate) value: Option<Value>,
    /// A question for a person. The result is `{approved, note}`.
    pub(crate) ask: Option<String>,
    /// The agent's arguments.
    pub(crate) args: Option<Value>,
    /// The task in words.
    pub(crate) task: Option<String>,
    /// Steps that must end first.
    pub(crate) needs: Vec<String>,
    /// A boolean. False skips the task.
    pub(crate) when: Option<Value>,
    /// A list. Each element is one task, with `item` and `index`.
    pub(crate) for_each: Option<Value>,
    /// A glob. Each new version of a matching context key is one task, with `change`.
    pub(crate) watch: Option<String>,
    pub(crate) repeat: Option<RepeatFields>,
    /// Also write the result to this key; `shared:KEY` for the lasting space.
    pub(crate) save: Option<String>,
    /// Globs of the keys that the agent may read while it works.
    pub(crate) reads: Vec<String>,
    /// Globs of the keys that the agent may write while it works.
    pub(crate) writes: Vec<String>,
    /// For one attempt. Default: 10m, and none for a coding agent or a child swarm.
    pub(crate) timeout: Option<Period>,
    /// How many more attempts a failure gets.
    pub(crate) retry: u32,
    /// Tried in order after the last attempt.
    pub(crate) fallback: Vec<FallbackFields>,
    /// A failure makes the run partial instead of failed.
    pub(crate) optional: bool,
    /// A person must approve this before the task starts.
    pub(crate) approval: Option<String>,
    pub(crate) undo: Option<UndoFields>,
    /// Never start a task twice, even after a crash.
    pub(crate) once: bool,
    /// Higher goes first when the agent is busy. Default: 0.
    pub(crate) priority: i32,
    /// For how long equal arguments reuse a result.
    pub(crate) cache: Option<Period>,
}

/// Runs the step again, with `previous`, until `until` holds.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepeatFields {
    /// A boolean, which may read this round's `result`.
    pub(crate) until: Value,
    /// The most rounds. Reaching it is a failure.
    pub(crate) max: u32,
}

/// One of `agent`, `cached` and `value`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FallbackFields {
    /// Another agent. It gets the step's `args` and `task` unless others are given.
    pub(crate) agent: Option<String>,
    pub(crate) args: Option<Value>,
    pub(crate) task: Option<String>,
    /// This step's last good result in an earlier run.
    pub(crate) cached: bool,
    /// An expression or a literal.
    #[serde(deserialize_with = "even_null")]
    pub(crate) value: Option<Value>,
}

/// Runs for each task that succeeded, newest first, if the run later fails or is cancelled.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UndoFields {
    pub(crate) agent: String,
    /// May read the task's own `result`.
    pub(crate) args: Option<Value>,
    pub(crate) task: Option<String>,
}

/// Tells `value: null` from no `value` at all.
fn even_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}
