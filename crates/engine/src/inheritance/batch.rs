//! Shares out what a failed batch has done among its events.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use skep_swarm::Graph;

use super::capture::Capture;
use super::{OldScope, OldStep, OldTask, digests_of_parts};
use crate::journal::ScopeId;
use crate::{Run, RunOrder};

/// What each event of a batch inherits. A goal is planned afresh, so its events inherit nothing.
pub(crate) struct Shares {
    /// The results that do not depend on which events the batch had. Only the steps that are kept
    /// whole have their tasks here.
    common: OldScope,
    /// The elements of the other steps, each with its step's name, by the position of their event.
    own: Vec<Vec<(String, OldTask)>>,
}

/// The tasks of `step` that were for the event at `position`, which is known by these digests.
/// Where several are alike and their places do not tell them apart, a failure comes first.
fn tasks_for<'a>(
    step: &'a OldStep,
    by_key: &HashMap<&str, Vec<&'a OldTask>>,
    (position, count): (usize, usize),
    digests: &HashSet<String>,
) -> Vec<&'a OldTask> {
    let in_place = step.tasks.get(position).filter(|_| step.tasks.len() == count);
    if let Some(task) = in_place.filter(|task| digests.contains(&task.key)) {
        return vec![task];
    }
    let found = digests.iter().filter_map(|digest| by_key.get(digest.as_str()));
    let mut tasks = Vec::from_iter(found.flatten().copied());
    tasks.sort_by_key(|task| (!task.has_failed(), task.index));
    tasks
}

impl Shares {
    pub(crate) fn of(batch: &Run) -> Self {
        let count = batch.opening.batch.len();
        let mut shares = Self { common: OldScope::default(), own: vec![Vec::new(); count] };
        if batch.opening.goal.is_some() {
            return shares;
        }
        let done = Capture::new(batch).keeping_failures().scope(ScopeId::MAIN);
        shares.common = done.clone();
        let given = RunOrder::inherited_inputs(batch, &batch.bundle);
        shares.common.sift(batch, ScopeId::MAIN, &Vec::from_iter(given.keys()));

        // An element is an event's if it is a part of that event, or of a result for that event.
        let mut digests = vec![HashSet::new(); count];
        for list in given.values().filter_map(Value::as_array).filter(|list| list.len() == count) {
            for (known, event) in digests.iter_mut().zip(list) {
                digests_of_parts(event, known);
            }
        }
        let steps = Vec::from_iter(batch[ScopeId::MAIN].steps.values().map(|id| &*batch[*id].def));
        for name in Graph::new(steps.iter().copied()).order().into_iter().map(|at| &steps[at].name)
        {
            if shares.common.steps[name].outcome.is_some() {
                continue;
            }
            shares.common.steps[name].tasks = Vec::new();
            // What was done for one event stands, even if a step before it runs again.
            let step = &done.steps[name];
            let mut by_key = HashMap::<_, Vec<_>>::new();
            for task in &step.tasks {
                by_key.entry(task.key.as_str()).or_default().push(task);
            }
            for (position, (known, own)) in digests.iter_mut().zip(&mut shares.own).enumerate() {
                for task in tasks_for(step, &by_key, (position, count), known) {
                    if let Some(result) = &task.result {
                        digests_of_parts(&result.value, known);
                        own.push((name.clone(), task.clone()));
                    }
                }
            }
        }
        let OldScope { inputs, steps, writes } = &mut shares.common;
        writes.retain(|write| steps[&write.step].outcome.is_some());
        *inputs = Default::default();
        shares
    }

    /// Each task that some event inherits, with its step's name.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = (&String, &OldTask)> {
        let steps = self.common.steps.iter();
        let common = steps.flat_map(|(name, step)| step.tasks.iter().map(move |task| (name, task)));
        common.chain(self.own.iter().flatten().map(|(name, task)| (name, task)))
    }

    /// What the event at this position inherits. After an edit of the file, its failure is tried
    /// again, unless that was a `once` task's.
    pub(crate) fn for_event(&self, position: usize, is_edited: bool) -> OldScope {
        let mut share = self.common.clone();
        for (name, task) in &self.own[position] {
            let is_once = task.result.as_ref().is_some_and(|result| result.is_once);
            if !(is_edited && task.has_failed() && !is_once) {
                share.steps[name].tasks.push(task.clone());
            }
        }
        share
    }
}
