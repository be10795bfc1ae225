//! Follows what derives from a private agent, and keeps it from the external ones.
//!
//! A job is as private as the values in it, and a task as anything that it was given or has read.
//! What a task writes or returns carries the task's mark. Whether and when a task runs does not.

use skep_protocol::{Code, Entry, Refusal, Space, Taint};
use skep_swarm::{Agent, Name, Swarm};

use super::Run;
use crate::journal::{Holder, Job, Record, ScopeId, TaskId, Work};

/// What an external planner is told in the place of something private.
pub(super) const WITHHELD: &str = Taint::WITHHELD;

impl Run {
    /// Journals the first mark that a holder gets.
    pub(super) fn taint(&mut self, holder: Holder, taint: Option<Taint>) {
        let has_one = match holder {
            Holder::Task(task) => self[task].private.is_some(),
            Holder::Step(step) => self[step].given.is_some(),
            Holder::Scope(scope) => self[scope].private.is_some(),
            Holder::Plan => self.private_plan.is_some(),
            Holder::Inputs => self[ScopeId::MAIN].given.is_some(),
        };
        if let Some(taint) = taint.filter(|_| !has_one) {
            self.emit(Record::Tainted { holder, taint });
        }
    }

    /// The meaning of [`Record::Tainted`].
    pub(super) fn tainted(&mut self, holder: Holder, taint: &Taint) {
        let taint = Some(taint.clone());
        match holder {
            Holder::Task(task) => self[task].private = taint,
            Holder::Step(step) => (self[step].given, self[step].private) = (taint.clone(), taint),
            Holder::Scope(scope) => self[scope].private = taint,
            Holder::Plan => self.private_plan = taint,
            Holder::Inputs => self[ScopeId::MAIN].given = taint,
        }
    }

    /// The mark on the task's present job.
    pub(super) fn given(&self, task: TaskId) -> Option<&Taint> {
        self[task].job.as_ref()?.private.as_ref()
    }

    /// The mark on what a task passes on, with its agent as the last stop.
    pub(super) fn passed_on(&self, task: TaskId) -> Option<Taint> {
        let taint = self[task].private.as_ref()?;
        Some(self.agent(task).map_or_else(|| taint.clone(), |agent| taint.via(&agent.name)))
    }

    /// The mark on what a running task asks for. An external agent has been told nothing private,
    /// even if it stands in for one that was.
    pub(super) fn asked_with(&self, task: TaskId) -> Option<Taint> {
        self.passed_on(task)
            .filter(|_| self.agent(task).is_none_or(|agent| agent.private || !agent.external))
    }

    /// Refuses a private job for an external agent.
    pub(super) fn check_exposure(&self, scope: ScopeId, job: &Job) -> Result<(), String> {
        let is_external =
            |name: &String| self.swarm(scope).agents.get(name).is_some_and(|agent| agent.external);
        match (&job.work, &job.private) {
            (Work::Call(call), Some(taint)) if is_external(&call.agent.agent) => {
                Err(taint.refusal_with_remedy(&call.agent))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to hand something private to a running task's agent, if that is external.
    fn check_reader(&self, task: TaskId, taint: Option<&Taint>) -> Result<(), Refusal> {
        match (self.agent(task), taint) {
            (Some(Agent { external: true, name, .. }), Some(taint)) => {
                Err(Code::Forbidden.because(taint.refusal(name)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to hand a task's private outcome to the external agent that asked for it.
    pub(crate) fn check_return(&self, task: TaskId) -> Result<(), Refusal> {
        self.caller(task)
            .map_or(Ok(()), |caller| self.check_reader(caller, self.passed_on(task).as_ref()))
    }

    /// Lets a running task have these keys, and their mark with them.
    pub(super) fn disclose(&mut self, task: TaskId, entries: &[Entry]) -> Result<(), Refusal> {
        // Not the key's name, which may itself be made of private data.
        let stop =
            |entry: &Entry| if entry.key.space == Space::Run { "a key" } else { "a shared key" };
        let taint = entries.iter().find_map(|entry| Some(entry.private.as_ref()?.via(stop(entry))));
        self.check_reader(task, taint.as_ref())?;
        self.taint(Holder::Task(task), taint);
        self.conceal_entries(entries);
        self.notice_checkpoint(task, entries);
        Ok(())
    }

    /// The mark on any of a scope's steps, present or replaced, or on its result or its inputs.
    pub(crate) fn taint_within(&self, scope: ScopeId) -> Option<Taint> {
        let mut steps =
            self[scope].steps.values().chain(&self[scope].replaced).map(|step| &self[*step]);
        let of_step = steps
            .find_map(|step| Some(step.private.as_ref()?.via(Name::Step(step.def.name.clone()))));
        of_step.or_else(|| self[scope].private.clone()).or_else(|| self[scope].given.clone())
    }

    pub(super) fn has_external_planner(&self) -> bool {
        self.swarm(ScopeId::MAIN)
            .models
            .get(Swarm::DEFAULT_MODEL)
            .is_some_and(|model| model.external)
    }

    /// A planner that may see the private results is marked, and so will its plan be. For one that
    /// may not, the trace says what it is denied.
    pub(super) fn clear_planner(&mut self, task: TaskId) {
        match self.taint_within(ScopeId::MAIN) {
            Some(taint) if self.has_external_planner() => {
                let refusal = Code::Forbidden.because(taint.refusal("models.default"));
                self.emit(Record::Refused { task, refusal });
            }
            taint => self.taint(Holder::Task(task), taint.map(|taint| taint.via("the plan"))),
        }
    }

    /// How the run's result, summary or error may derive from a private agent.
    pub fn privacy(&self) -> Option<Taint> {
        let main = &self[ScopeId::MAIN];
        let is_only_result =
            main.result.is_some() && main.summary.is_none() && main.error.is_none();
        if is_only_result { main.private.clone() } else { self.taint_within(ScopeId::MAIN) }
    }

    /// Whether anything in the run, however deep, derives from a private agent.
    pub fn has_private_data(&self) -> bool {
        self.taint_within(ScopeId::MAIN).is_some()
            || self.tasks.iter().any(|task| task.private.is_some())
    }

    /// How its plans may derive from a private agent.
    pub fn plan_privacy(&self) -> Option<&Taint> {
        self.private_plan.as_ref()
    }
}
