//! `limits`. What a child swarm spends counts for it and for every scope around it.

use skep_swarm::Period;
use skep_swarm::file::Limits;

use super::Run;
use super::state::{Phase, Usage};
use crate::journal::{ScopeId, TaskId};

impl Run {
    pub(super) fn spend(&mut self, scope: ScopeId, spend: impl Fn(&mut Usage)) {
        let mut next = Some(scope);
        while let Some(scope) = next {
            spend(&mut self[scope].usage);
            next = self.enclosing(scope).nth(1);
        }
    }

    /// Stops the outermost scope in which `reached` names a limit, if there is one. A scope that
    /// is already stopping sets no limits, so that its undos can run.
    fn enforce(
        &mut self,
        scope: ScopeId,
        who: &str,
        reached: impl Fn(&Limits, &Usage) -> Option<(&'static str, u64)>,
    ) -> bool {
        let working =
            self.enclosing(scope).take_while(|scope| self[*scope].phase == Phase::Working);
        let limit =
            |scope: ScopeId| Some((scope, reached(&self[scope].limits, &self[scope].usage)?));
        let Some((scope, (name, limit))) = working.filter_map(limit).last() else { return true };
        self.stop(scope, Some(format!("`{who}` would pass `limits.{name}`, which is {limit}")));
        false
    }

    /// Whether `who` may have so many more tasks or retries. If not, its scope is now stopping.
    pub(super) fn may_add_tasks(&mut self, scope: ScopeId, who: &str, count: u64) -> bool {
        self.enforce(scope, who, |limits, used| {
            (used.tasks + count > limits.tasks).then_some(("tasks", limits.tasks))
        })
    }

    pub(super) fn may_call_model(&mut self, task: TaskId) -> bool {
        self.enforce(self[task].owner, &self[task].address.clone(), |limits, used| {
            let tokens = limits.tokens.filter(|limit| used.tokens.total() >= *limit);
            let calls = (used.model_calls >= limits.model_calls).then_some(limits.model_calls);
            calls.map(|limit| ("model_calls", limit)).or(tokens.map(|limit| ("tokens", limit)))
        })
    }

    pub(super) fn may_react(&mut self, task: TaskId) -> bool {
        let hops = self[task].hops;
        hops == 0
            || self.enforce(self[task].owner, &self[task].address.clone(), |limits, _| {
                (hops > limits.hops).then_some(("hops", limits.hops.into()))
            })
    }

    pub(super) fn stop_for_time(&mut self, scope: ScopeId) {
        let limit = self[scope].limits.time.unwrap_or(Period(Default::default()));
        let mut why = format!("the run passed `limits.time`, which is {limit}");
        if let Some(task) = self[scope].live.first() {
            why += &format!(", during `{}`", self[*task].address);
        }
        self.stop(scope, Some(why));
    }
}
