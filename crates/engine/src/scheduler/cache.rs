//! Results that outlive their run: a step's `cache`, and its last good result for a fallback.

use std::path::PathBuf;

use skep_protocol::{Data, value};
use skep_swarm::{Fallback, Lookup, Mode, Name, Step};

use super::{Effect, Run};
use crate::Program;
use crate::journal::{Record, TaskId, Via};

impl Run {
    /// The paths of the task's `files`.
    pub(crate) fn files(&self, id: TaskId) -> impl Iterator<Item = PathBuf> {
        let folder = &self.swarm(self[id].scope).folder;
        self[id].call().into_iter().flat_map(|call| &call.files).map(|name| folder.join(name))
    }

    /// Whether the digests of the task's files are known. If not, it waits for them. A cached task's
    /// program follows its files, so that editing a script empties the cache.
    pub(super) fn has_fingerprints(&mut self, id: TaskId) -> bool {
        let Some(step) = self.own_rules(id).filter(|_| self[id].fingerprints.is_none()) else {
            return true;
        };
        let (mut files, mut program) = (Vec::from_iter(self.files(id)), None);
        if let Some(agent) = self.agent(id).filter(|_| step.cache.is_some()) {
            let folder = self.swarm(self[id].scope).folder_of(agent);
            files.extend(agent.program_words().map(|word| folder.join(word)));
            program = agent.program_text().map(|text| Program { folder: folder.into(), text });
        }
        if files.is_empty() && program.is_none() {
            return true;
        }
        let Some(digests) = self.fingerprint(id, files, program) else { return false };
        self.emit(Record::Fingerprinted { task: id, digests });
        true
    }

    /// Whether the call has to be made. If not, the task has a result now or waits to hear of one.
    pub(super) fn needs_agent(&mut self, id: TaskId) -> bool {
        let Some(step) = self.own_rules(id).filter(|_| self[id].attempts == 0).cloned() else {
            return true;
        };
        if let Some((value, private)) = self.salvaged(id) {
            self.succeed(id, value, Via::Salvage, private);
            return false;
        }
        let Some(period) = step.cache else { return true };
        let Some(cached) = self.recall(id, self.cache_name(id)) else { return false };
        let age = |at| self.clock.now.duration_since(at).unsigned_abs();
        match cached.filter(|cached| age(cached.at) < period) {
            Some(cached) => {
                self.succeed(id, cached.value, Via::StandIn, cached.private);
                false
            }
            None => true,
        }
    }

    /// Keeps what an agent returned for the later runs that the step says will want it.
    pub(super) fn keep(&mut self, id: TaskId, value: &Data) {
        let Some(step) = self.own_rules(id).cloned() else { return };
        let cached = step.cache.map(|_| self.cache_name(id));
        let falls_back = step.fallback.iter().any(|fallback| matches!(fallback, Fallback::Cached));
        for name in cached.into_iter().chain(falls_back.then(|| self.last_good_name(id, &step))) {
            let space = self.swarm(self[id].scope).name.clone();
            let (value, private) = (value.clone(), self[id].private.clone());
            self.output.effects.push(Effect::Keep { space, name, value, private });
        }
    }

    /// The name covers all that the agent is given and all that makes the agent, so that no change
    /// to those brings an old result back.
    fn cache_name(&self, id: TaskId) -> String {
        let (task, swarm) = (&self[id], self[self[id].scope].swarm);
        let agent = self.agent(id).map(|agent| {
            let variables = self
                .bundle
                .agents_behind(swarm, &agent.name)
                .into_iter()
                .flat_map(|agent| &agent.variables)
                .map(|name| self.opening.variable_digests.get(name));
            (self.bundle.agent_digest(swarm, &agent.name), Vec::from_iter(variables))
        });
        format!("call/{}", value::digest((task.call(), agent, &task.fingerprints, &self.said)))
    }

    /// One for each element, round or watched key, and for each set of a child swarm's inputs.
    pub(super) fn last_good_name(&self, id: TaskId, step: &Step) -> String {
        let (task, scope) = (&self[id], &self[self[id].scope]);
        let item = self.task_names(id, &[]).get(&Name::Item);
        let round = matches!(step.mode, Mode::Repeat { .. }).then_some(task.index);
        let key = task.change.as_ref().map(|change| &change.key);
        let inputs = scope.parent.map(|_| &scope.inputs);
        format!("last/{}/{}", step.name, value::digest((item, round, key, inputs)))
    }
}
