//! Digests of the parts of a file that decide a result, by which an old result is known to be stale.

use std::collections::HashSet;

use serde_json::Value;
use skep_protocol::value;

use crate::{Action, Agent, AgentKind, Bundle, Step};

/// The fields of an agent or a model that say when and whether it is called, and not what it answers.
const AGENT_POLICIES: [&str; 10] = [
    "price",
    "description",
    "tags",
    "concurrency",
    "idle",
    "pool",
    "heartbeat",
    "external",
    "approval",
    "key_env",
];
/// The fields of a step that decide what one task does.
const TASK_FIELDS: [&str; 10] =
    ["agent", "value", "ask", "args", "task", "files", "save", "reads", "writes", "memory"];
/// These decide it too, for a step that has them.
const WAIT_FIELDS: [&str; 3] = ["sleep", "wait", "schema"];
/// The fields of a step that decide which tasks it has.
const SHAPE_FIELDS: [&str; 5] = ["for_each", "watch", "repeat", "when", "needs"];

/// The digests of a step's parts. Fields such as `retry` and `timeout` are in none of them.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StepDigests {
    /// What each task does, with the agent that does it.
    pub work: String,
    /// The step's fallbacks, with their agents.
    pub fallback: String,
    /// Which tasks there are.
    pub shape: String,
}

fn without_policies(declaration: &Value) -> Value {
    let mut fields = declaration.as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !AGENT_POLICIES.contains(&name.as_str()));
    fields.into()
}

impl Bundle {
    /// The digest of all in the files that decides what an agent of the swarm at `swarm` answers:
    /// its declaration, its model, its child swarm, and the same for the agents that it may call.
    pub fn agent_digest(&self, swarm: usize, name: &str) -> &str {
        let Some(agent) = self.swarms[swarm].agents.get(name) else { return "" };
        agent.digest.get_or_init(|| {
            let behind = match &agent.kind {
                AgentKind::Model { model, .. } => {
                    without_policies(&self.source.files[swarm].document["models"][model])
                }
                AgentKind::Swarm(child) => self.swarm_digest(*child).into(),
                _ => Value::Null,
            };
            let tools = agent.tools.iter().map(|tool| {
                let description = &self.declaration(swarm, &tool.agent)["description"];
                (self.agent_digest(swarm, &tool.agent), description)
            });
            let (own, folder) =
                (self.declaration(swarm, name), self.swarms[swarm].folder_of(agent));
            value::digest((without_policies(own), behind, Vec::from_iter(tools), folder))
        })
    }

    /// The agent, and each one that may work for it: its tools, and the agents of its child swarm.
    pub fn agents_behind<'a>(&'a self, swarm: usize, name: &'a str) -> Vec<&'a Agent> {
        let (mut found, mut seen, mut rest) = (Vec::new(), HashSet::new(), vec![(swarm, name)]);
        while let Some((swarm, name)) = rest.pop() {
            let Some(agent) =
                self.swarms[swarm].agents.get(name).filter(|_| seen.insert((swarm, name)))
            else {
                continue;
            };
            rest.extend(agent.tools.iter().map(|tool| (swarm, tool.agent.as_str())));
            if let AgentKind::Swarm(child) = agent.kind {
                rest.extend(self.swarms[child].agents.keys().map(|name| (child, name.as_str())));
            }
            found.push(agent);
        }
        found
    }

    fn swarm_digest(&self, swarm: usize) -> &str {
        self.swarms[swarm].digest.get_or_init(|| {
            let file = &self.source.files[swarm];
            let children = file.children.values().map(|child| self.swarm_digest(*child));
            value::digest((&file.document, Vec::from_iter(children), &file.imports))
        })
    }

    /// `source` is the step as it is written in a file, or would be in a saved plan.
    pub fn step_digests(&self, swarm: usize, step: &Step, source: &Value) -> StepDigests {
        let mut agents = step.attempts().map(|call| self.agent_digest(swarm, &call.agent.agent));
        let own = if let Action::Call(_) = step.action { agents.next() } else { Some("") };
        let waits = WAIT_FIELDS.map(|field| source.get(field)).into_iter().filter(Option::is_some);
        StepDigests {
            work: value::digest((
                Vec::from_iter(TASK_FIELDS.map(|field| source.get(field)).into_iter().chain(waits)),
                own,
            )),
            fallback: value::digest((&source["fallback"], Vec::from_iter(agents))),
            shape: value::digest(SHAPE_FIELDS.map(|field| source.get(field))),
        }
    }
}
