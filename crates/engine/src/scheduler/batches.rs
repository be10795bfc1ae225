//! Keeps one bad event from taking the others of its batch with it.
//!
//! A fan-out in a batch's run goes on to its end before a failure stops the run. Each event
//! then gets a run of its own, which inherits what the batch did for that event. That happens at
//! once if it is sure to repeat no effect, and otherwise only when the event is sent again.

use std::collections::HashSet;

use skep_protocol::Space;
use skep_store::{BatchRetry, RunId, Status};
use skep_swarm::{AgentKind, Mode};

use super::Run;
use super::state::State;
use crate::inheritance::batch::Shares;
use crate::inheritance::capture::Capture;
use crate::journal::{Ending, ScopeId, StepId, TaskId};

const MAIN: ScopeId = ScopeId::MAIN;

/// A run that has failed for one event or a batch of them, with what each of those inherits.
pub struct FailedRun {
    pub(crate) run: Run,
    /// Set if its events can go on alone without repeating an effect.
    shares: Option<Shares>,
}

impl FailedRun {
    pub fn new(run: Run) -> Self {
        Self { shares: run.split_batch().map(|(_, shares)| shares), run }
    }

    pub(crate) fn can_split(&self) -> bool {
        self.shares.is_some()
    }

    pub(crate) fn id(&self) -> &RunId {
        &self.run.id
    }
}

impl Run {
    /// Whether the step's other elements go on after a failure.
    pub(super) fn is_batch_fan_out(&self, step: StepId) -> bool {
        self.opening.batch.len() > 1
            && self[step].scope == MAIN
            && matches!(self[step].def.mode, Mode::Each(_))
    }

    /// Cutting an element off would leave it unknown whether its event has had its effect.
    pub(super) fn has_batch_fan_out_at_work(&self, scope: ScopeId) -> bool {
        let is_open = |step: StepId| self[step].opened.is_some() && self[step].closed.is_none();
        self.opening.batch.len() > 1
            && self[scope].steps.values().any(|step| self.is_batch_fan_out(*step) && is_open(*step))
    }

    /// Takes over what a failed batch did for this run's one event. That stands even if the file has
    /// been edited since: the event has had it.
    pub(crate) fn inherit_from_batch(&mut self, FailedRun { run, shares }: &FailedRun) {
        let position = run.opening.batch.iter().position(|id| self.opening.batch.contains(id));
        if let Some((position, shares)) =
            position.filter(|_| self.opening.goal.is_none()).zip(shares.as_ref())
        {
            let is_edited = self.bundle.stored().0 != run.bundle.stored().0;
            self.take_over_from(run, shares.for_event(position, is_edited));
        }
    }

    /// When the events of this run are to run again, if it is a batch that has failed.
    pub fn batch_retry(&self) -> Option<BatchRetry> {
        self.split_batch().map(|(retry, _)| retry)
    }

    fn split_batch(&self) -> Option<(BatchRetry, Shares)> {
        if self.status() != Status::Failed || self.opening.batch.len() < 2 {
            return None;
        }
        let (undone, shares) = (Capture::new(self).undone, Shares::of(self));
        let inherited =
            HashSet::<_>::from_iter(shares.tasks().map(|(step, task)| (step, task.index)));
        if self[MAIN].vetoed && !shares.tasks().any(|(_, task)| task.has_failed()) {
            return None;
        }
        let mut retry = BatchRetry::Now;
        for id in (0..self.tasks.len() as u32).map(TaskId).filter(|id| self.had_effect(*id)) {
            let top = self.ancestors(id).last().unwrap_or(id);
            let Some(step) = self.rules(top) else { continue };
            let is_undone = self.ancestors(id).chain([id]).any(|task| undone.contains(&task));
            if is_undone || inherited.contains(&(&step.name, self[top].index)) {
                continue;
            }
            // Sending an event again asks for its share of the batch's work, and never for a second
            // go at what was done for that event alone.
            if self.is_once(id) || matches!(step.mode, Mode::Each(_)) {
                return None;
            }
            retry = BatchRetry::WhenSentAgain;
        }
        drop(inherited);
        Some((retry, shares))
    }

    /// Whether the task may have changed something outside its run. A failed task counts only if it
    /// is `once`, since any other may be tried again.
    fn had_effect(&self, id: TaskId) -> bool {
        let task = &self[id];
        let has_failed = matches!(task.state, State::Ended(Ending::Failed(_)));
        let may_act = self.agent(id).zip(task.call()).is_some_and(|(agent, call)| {
            let is_cached = self.own_rules(id).is_some_and(|step| step.cache.is_some());
            let is_harmless = is_cached || agent.only_reads(call.agent.tool.as_deref());
            !is_harmless && !matches!(agent.kind, AgentKind::Swarm(_))
        });
        let has_acted = task.attempts > 0 && (self.is_once(id) || (may_act && !has_failed));
        let has_saved = task.via.is_some()
            && task.save.as_ref().is_some_and(|place| place.space == Space::Shared);
        !task.undoing && (has_acted || has_saved)
    }
}
