//! Whether this machine has what a swarm's agents need.

use std::collections::HashSet;

use skep_swarm::{AgentKind, Bundle, Server};

use crate::Environment;

/// The first folder, program or variable that is missing here.
pub fn lacks(bundle: &Bundle, environment: &Environment) -> Option<String> {
    let mut seen = HashSet::new();
    for swarm in bundle.swarms() {
        if let Some(name) = swarm.variables.iter().find(|it| environment.get(it).is_none()) {
            return Some(format!("the variable {name}"));
        }
        for agent in swarm.agents.values() {
            let program = match &agent.kind {
                AgentKind::Command { argv, .. }
                | AgentKind::Worker { argv, .. }
                | AgentKind::Mcp(Server::Stdio { argv }) => argv.first(),
                _ => continue,
            };
            // One that depends on the task is not known yet.
            let program = program.and_then(|it| {
                environment.render(it, None).ok().filter(|_| it.as_literal().is_some())
            });
            let path = agent.env.get("PATH").and_then(|it| environment.render(it, None).ok());
            let (path, folder) =
                (path.or(environment.get("PATH").map(Into::into)), swarm.folder_of(agent));
            if !seen.insert((program.clone(), path.clone(), folder)) {
                continue;
            }
            if !folder.is_dir() {
                return Some(format!("the folder {} of `{}`", folder.display(), agent.name));
            }
            if let Some(program) = program.filter(|it| which::which_in(it, path, folder).is_err()) {
                return Some(format!("the program `{program}` of `{}`", agent.name));
            }
        }
    }
    None
}
