//! Decides which of an earlier run's results still hold.

use std::collections::HashSet;

use skep_protocol::Key;
use skep_swarm::{Action, Graph, Mode, Name, Read, Step, Template};

use super::{OldScope, OldStep, OldTask, digests_of_parts};
use crate::Run;
use crate::journal::{ScopeId, StepId};

fn reads_step<'a>(mut reads: impl Iterator<Item = &'a Read>, step: &Step) -> bool {
    reads.any(
        |read| matches!(&read.name, Name::Step(name) | Name::Error(name) if *name == step.name),
    )
}

/// Whether `step` has nothing from `earlier` but the elements of its `for_each`.
fn takes_only_elements(step: &Step, earlier: &Step) -> bool {
    let Mode::Each(list) = &step.mode else { return false };
    let is_needed = step.source["needs"]
        .as_array()
        .is_some_and(|names| names.contains(&earlier.name.as_str().into()));
    let other_reads = step.task_reads().chain(step.when.iter().flat_map(Template::reads));
    reads_step(list.reads().into_iter(), earlier) && !reads_step(other_reads, earlier) && !is_needed
}

impl OldStep {
    fn drop_tasks(&mut self, is_meant: impl Fn(&OldTask) -> bool, drop: fn(&mut OldTask)) {
        for task in self.tasks.iter_mut().filter(|task| is_meant(task)) {
            drop(task);
            self.outcome = None;
        }
    }

    fn drop_everything(&mut self) {
        self.drop_tasks(|_| true, OldTask::drop_all);
        self.outcome = None;
    }

    /// Drops what the step's own definition and inputs have made stale.
    fn compare(&mut self, run: &Run, id: StepId, changed_inputs: &[&String]) {
        let (step, digests, variables) =
            (&run[id].def, run.step_digests(id), run.model_variables(id));
        let is_changed = |read: &Read| {
            let is_read = |input: &&String| read.field.as_ref().is_none_or(|field| field == *input);
            read.name == Name::Inputs && changed_inputs.iter().any(is_read)
        };
        let has_changed = |(name, old)| variables.get(name).is_some_and(|new| new != old);
        let has_other_model = self.variables.iter().any(has_changed);
        if digests.work != self.digests.work || has_other_model || step.task_reads().any(is_changed)
        {
            self.drop_tasks(|_| true, OldTask::drop_result);
            self.outcome = None;
        }
        if digests.fallback != self.digests.fallback {
            let fell_back =
                |task: &OldTask| task.result.as_ref().is_some_and(|result| result.is_from_fallback);
            self.drop_tasks(fell_back, OldTask::drop_result);
        }
        if digests.shape != self.digests.shape
            || changed_inputs.iter().any(|input| step.reads_input(input))
        {
            self.outcome = None;
        }
    }

    /// Each round is made from the one before it.
    fn drop_later_rounds(&mut self) {
        let first_gap =
            self.tasks.iter().filter(|task| task.result.is_none()).map(|task| task.index).min();
        self.drop_tasks(|task| first_gap.is_some_and(|gap| task.index > gap), OldTask::drop_all);
    }
}

/// What the steps after a step have to do about it. A later variant asks for more.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Renewal {
    /// It is kept whole.
    None,
    /// Its result may change, but none of its finished work is done again.
    Additions,
    /// It does some of its finished work again.
    Work,
}

impl OldScope {
    /// Drops each result that does not hold for the steps of `scope`, as they are in `run`.
    pub(crate) fn sift(&mut self, run: &Run, scope: ScopeId, changed_inputs: &[&String]) {
        let ids = Vec::from_iter(run[scope].steps.values().copied());
        let steps = Vec::from_iter(ids.iter().map(|id| &*run[*id].def));
        for (name, old) in &mut self.steps {
            if let Some(&step) = run[scope].steps.get(name) {
                old.compare(run, step, changed_inputs);
            }
        }
        self.drop_readers_of_lost_keys(run, scope);
        let graph = Graph::new(steps.iter().copied());
        let (order, mut renewals) = (graph.order(), vec![Renewal::None; steps.len()]);
        // Steps may depend on each other through the context, so this goes round until it is stable.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &at in &order {
                let is_renewed =
                    |earlier: &usize| *earlier != at && renewals[*earlier] != Renewal::None;
                let mut renewed = Vec::from_iter(graph.before(at).filter(is_renewed));
                renewed.sort_unstable();
                let is_work_before =
                    renewed.iter().any(|&earlier| renewals[earlier] == Renewal::Work);
                for edges in renewed.chunk_by(usize::eq) {
                    // A second edge from one step goes through the context.
                    let (earlier, is_direct) = (steps[edges[0]], edges.len() == 1);
                    let has_only_elements = is_direct && takes_only_elements(steps[at], earlier);
                    let Some(old) = self.steps.get_mut(&steps[at].name) else { break };
                    old.outcome = None;
                    if !has_only_elements {
                        old.drop_everything();
                    } else if renewals[edges[0]] == Renewal::Work {
                        self.drop_stale_elements(steps[at], earlier);
                    }
                }
                let renewal = self.renewal(steps[at], is_work_before);
                has_changed |= renewal > renewals[at];
                renewals[at] = renewal;
            }
        }
    }

    /// Drops what `step` made of an `earlier` step that does some of its work again, and from which
    /// it has only its elements.
    fn drop_stale_elements(&mut self, step: &Step, earlier: &Step) {
        let source =
            self.steps.get(&earlier.name).filter(|_| matches!(earlier.mode, Mode::Each(_)));
        let (mut of_stale, mut of_kept, mut stale_places) =
            (HashSet::new(), HashSet::new(), HashSet::new());
        for task in source.into_iter().flat_map(|source| &source.tasks) {
            if let Some(value) = task.stale.first() {
                digests_of_parts(value, &mut of_stale);
                stale_places.insert(task.index);
            } else if let Some(result) = &task.result {
                digests_of_parts(&result.value, &mut of_kept);
            }
        }
        let list = step.source["for_each"].as_str().unwrap_or_default().replace(' ', "");
        let keeps_places = source.is_some() && list == format!("${{{{steps.{}}}}}", earlier.name);
        // An element is traced by its value. Where that leaves doubt, only its place can clear it.
        let is_stale =
            |task: &OldTask| match (of_stale.contains(&task.key), of_kept.contains(&task.key)) {
                (true, false) => true,
                (false, true) => false,
                _ => !keeps_places || stale_places.contains(&task.index),
            };
        if let Some(old) = self.steps.get_mut(&step.name) {
            old.drop_tasks(is_stale, OldTask::drop_all);
        }
    }

    /// Drops the steps that may have read a key which its earlier writer may no longer write.
    fn drop_readers_of_lost_keys(&mut self, run: &Run, scope: ScopeId) {
        let is_lost = |name: &&String| {
            let (old, new) = (self.steps.get(*name), run[scope].steps.get(*name));
            new.is_none_or(|new| {
                old.is_some_and(|old| old.digests.work != run.step_digests(*new).work)
            })
        };
        let mut writers =
            HashSet::<&String>::from_iter(self.writes.iter().map(|write| &write.step));
        writers.retain(is_lost);
        let lost = self.writes.iter().filter(|write| writers.contains(&write.step));
        let lost = HashSet::<Key>::from_iter(lost.map(|write| write.key.clone()));
        for (name, id) in run[scope].steps.iter().filter(|_| !lost.is_empty()) {
            if let Some(old) = self.steps.get_mut(name).filter(|_| run[*id].def.may_read_any(&lost))
            {
                old.drop_everything();
            }
        }
    }

    fn renewal(&mut self, step: &Step, is_work_before: bool) -> Renewal {
        let Some(old) = self.steps.get_mut(&step.name) else { return Renewal::Work };
        if matches!(step.mode, Mode::Repeat { .. }) {
            old.drop_later_rounds();
        }
        match (&step.action, &step.mode) {
            _ if old.outcome.is_some() => Renewal::None,
            (Action::Value(_), _) if !is_work_before => Renewal::Additions,
            (Action::Call(_) | Action::Ask(_), Mode::Each(_))
                if !old.tasks.iter().any(OldTask::is_stale) =>
            {
                Renewal::Additions
            }
            _ => Renewal::Work,
        }
    }
}
