//! Checks which agents may call which.

use indexmap::IndexMap;
use serde_json::{Value, json};
use skep_protocol::Target;

use super::agents::{Compiler, Moment};
use super::permissions::leak;
use crate::agent::Binding;
use crate::file::ToolFields;
use crate::graph::find_cycle;
use crate::manifest::EVERY_TOOL;
use crate::problem::Trail;
use crate::{Agent, unknown};

/// Puts in the place of `*` every agent that calls no other, and that the caller may exchange data with.
pub(super) fn expand(agents: &mut IndexMap<String, Agent>) {
    for at in 0..agents.len() {
        let caller = &agents[at];
        if caller.tools.iter().any(|tool| tool.agent == EVERY_TOOL) {
            let named = caller.tools.iter().filter(|tool| tool.agent != EVERY_TOOL).cloned();
            let fits = |agent: &&Agent| {
                agent.tools.is_empty()
                    && agent.is_nameable()
                    && agent.name != caller.name
                    && leak(caller, agent).is_none()
            };
            let others = agents.values().filter(fits).map(|agent| Target::from(agent.name.clone()));
            agents[at].tools = named.chain(others).collect();
        }
    }
}

impl Compiler<'_> {
    /// Reads an agent's `tools`, of which each is a name or `{tool, with}`.
    pub(super) fn tools(
        &mut self,
        written: &[Value],
        trail: &Trail,
    ) -> (Vec<Target>, Vec<Binding>) {
        let (mut tools, mut bindings) = (Vec::new(), Vec::new());
        for (at, json) in written.iter().enumerate() {
            let (trail, spelled) =
                (trail.to(at), json.as_str().map(|name| json!({ "tool": name })));
            let Some(ToolFields { tool, with }) =
                self.checker.fields(spelled.as_ref().unwrap_or(json), &trail)
            else {
                continue;
            };
            self.checker.forbid(
                &trail,
                "for `*`; name each tool",
                &[("with", tool == EVERY_TOOL && !with.is_empty())],
            );
            let bind = |(name, json): (String, Value)| {
                self.template(&json, &trail.to("with").to(&name), Moment::Question)
                    .map(|template| (name, template))
            };
            let binding =
                Binding { tool: tool.into(), args: with.into_iter().filter_map(bind).collect() };
            tools.push(binding.tool.clone());
            bindings.extend((!binding.args.is_empty()).then_some(binding));
        }
        (tools, bindings)
    }

    /// A caller counts towards its `concurrency` while it waits, so agents that called each other could deadlock.
    pub(super) fn check_tools(&mut self, agents: &IndexMap<String, Agent>) {
        let trail = |name: &str| Trail::of("agents").to(name).to("tools");
        let mut edges = Vec::new();
        for (caller, agent) in agents.values().enumerate() {
            for (at, tool) in agent.tools.iter().enumerate() {
                let fault = match agents.get_full(&tool.agent) {
                    Some((callee, _, declared)) => {
                        edges.push((caller, callee));
                        tool.tool.as_ref().and_then(|name| declared.tool_schema(name).err())
                    }
                    None if self.file.agents.contains_key(&tool.agent) => None,
                    None => Some(unknown("agent", &tool.agent, agents.keys())),
                };
                let Some(fault) = fault else { continue };
                self.checker.report(&trail(&agent.name).to(at), fault);
            }
        }
        if let Some(cycle) = find_cycle(agents.len(), edges) {
            let names: Vec<_> = cycle.iter().map(|&at| agents[at].name.as_str()).collect();
            let why = format!("these agents' `tools` form a cycle: {}", names.join(", "));
            self.checker.report(&trail(names[0]), why);
        }
    }
}
