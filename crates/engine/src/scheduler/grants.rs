//! What a task may have: what its step grants, within the caps of its agent and of each agent on
//! whose behalf it works.

use skep_agents::Clearance;
use skep_protocol::{Call, Code, Place, Refusal, Update, value};
use skep_swarm::file::MemoryScope;
use skep_swarm::{Agent, AgentKind, Glob};

use super::Run;
use crate::journal::{Origin, TaskId};

#[derive(Clone, Copy)]
pub(super) enum Access {
    Read,
    Write,
}

impl Run {
    pub(crate) fn caller(&self, task: TaskId) -> Option<TaskId> {
        if let Origin::Request { parent, .. } = self[task].origin { Some(parent) } else { None }
    }

    /// The task's agent, then its caller's, and so on up to the step's own.
    fn chain(&self, task: TaskId) -> impl Iterator<Item = &Agent> {
        std::iter::successors(Some(task), |task| self.caller(*task))
            .filter_map(|task| self.agent(task))
    }

    /// The task's agent, its callers' agents, and the agents that are the swarms around it.
    fn lineage(&self, task: TaskId) -> impl Iterator<Item = &Agent> {
        [task].into_iter().chain(self.ancestors(task)).filter_map(|task| self.agent(task))
    }

    pub(super) fn keys(&self, task: TaskId, access: Access) -> Vec<Glob> {
        let granted = self.rules(task).map_or_else(Vec::new, |step| match access {
            Access::Read => step.reads.clone(),
            Access::Write => step.writes.clone(),
        });
        let caps = self.chain(task).filter_map(|agent| match access {
            Access::Read => agent.caps.reads.as_ref(),
            Access::Write => agent.caps.writes.as_ref(),
        });
        caps.fold(granted, |granted, cap| Glob::within(&granted, cap))
    }

    pub(super) fn check_access(
        &self,
        task: TaskId,
        place: &Place,
        access: Access,
    ) -> Result<(), Refusal> {
        let allows = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(place));
        if allows(&self.keys(task, access)) {
            return Ok(());
        }
        let (field, granted) = match access {
            Access::Read => ("reads", self.rules(task).map(|step| &step.reads)),
            Access::Write => ("writes", self.rules(task).map(|step| &step.writes)),
        };
        let whose =
            if granted.is_some_and(|globs| allows(globs)) { "manifest's" } else { "step's" };
        Err(Code::Forbidden.because(format!("`{place}` is not among the {whose} `{field}`")))
    }

    pub(super) fn check_grant(&self, task: TaskId, update: &Update) -> Result<(), Refusal> {
        self.check_access(task, &update.key, Access::Write)?;
        Ok(value::measure(update.change.operand()).map(drop)?)
    }

    fn memory_scopes(&self, task: TaskId) -> Vec<MemoryScope> {
        use MemoryScope::{Agent, Project, Swarm, User};
        let usual = || match self.chain(task).last().map(|agent| (&agent.kind, &agent.caps.memory))
        {
            Some((AgentKind::Memory, _)) => vec![Swarm, Project, User],
            Some((_, Some(own))) => own.clone(),
            _ => vec![Swarm, Agent],
        };
        let mut scopes =
            self.rules(task).and_then(|step| step.memory.clone()).unwrap_or_else(usual);
        for cap in self.lineage(task).filter_map(|agent| agent.caps.memory.as_ref()) {
            scopes.retain(|scope| cap.contains(scope));
        }
        scopes
    }

    /// Refuses a call, by the task or for it, to memory that it has not been granted.
    pub(super) fn check_memory(&self, task: TaskId, call: &Call) -> Result<(), String> {
        let agent = self.swarm(self[task].scope).agents.get(&call.agent.agent);
        if !agent.is_some_and(|agent| matches!(agent.kind, AgentKind::Memory)) {
            return Ok(());
        }
        let (granted, asked) =
            (self.memory_scopes(task), serde_json::from_value(call.args["scope"].clone()));
        match asked {
            _ if granted.is_empty() => {
                Err("the step's or the manifest's `memory` allows none".into())
            }
            Ok(scope) if !granted.contains(&scope) => {
                Err(format!("`{scope}` is not among the step's or the manifest's `memory`"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn clearance(&self, task: TaskId) -> Clearance {
        let is_memory =
            self.agent(task).is_some_and(|agent| matches!(agent.kind, AgentKind::Memory));
        let args = self[task].call().map(|call| &call.args).filter(|_| is_memory);
        Clearance {
            has_redacted_values: args.is_some_and(|args| self.redactor.data(args) != *args),
            scopes: self.memory_scopes(task),
            caller: self.chain(task).nth(1).map(|agent| agent.name.clone()),
            private: self.given(task).cloned(),
            is_exposed: self.lineage(task).any(|agent| agent.external),
        }
    }
}
