//! A new run that starts from what an earlier one finished.

use std::collections::{HashMap, HashSet};

use skep_swarm::{Graph, Problems, unknown};

use super::Run;
use crate::journal::{Holder, Origin, Record, ScopeId, StepId};

const MAIN: ScopeId = ScopeId::MAIN;

/// Why a run cannot be forked as asked.
#[derive(Debug, thiserror::Error)]
pub enum ForkError {
    #[error("{0}")]
    NoSuchStep(String),
    #[error("the run's plan does not fit the file as it is now:\n{0}")]
    Plan(#[from] Problems),
}

impl Run {
    /// Takes over the steps of `old` that need not run again, with what they wrote. A step runs
    /// again if it is `from`, was edited, reads an input that changed, did not finish or was
    /// undone, or depends on such a step.
    pub fn inherit(&mut self, old: &Self, from: Option<&str>) -> Result<(), ForkError> {
        self.taint(Holder::Inputs, old[MAIN].given.clone());
        if let Some(plan) = old.plan().map(Into::into) {
            self.check_plan(&plan)?;
            self.emit(Record::Planned { plan });
            self.taint(Holder::Plan, old.private_plan.clone());
        }
        let steps: Vec<StepId> = self[MAIN].steps.values().copied().collect();
        for &step in steps.iter().filter(|_| old.opening.goal.is_some()) {
            let twin = old[MAIN].steps.get(&self[step].def.name);
            self.taint(Holder::Step(step), twin.and_then(|twin| old[*twin].given.clone()));
        }
        let named = &self[MAIN].steps;
        let find = |name| {
            named
                .get_index_of(name)
                .ok_or_else(|| ForkError::NoSuchStep(unknown("step", name, named.keys())))
        };
        let start = from.map(find).transpose()?;
        let undone = old.undone_steps();
        let inputs = self.opening.inputs.as_object().into_iter().flatten();
        let changed: Vec<_> = inputs
            .filter(|(name, now)| old.opening.inputs.get(name) != Some(now))
            .map(|(name, _)| name)
            .collect();
        let twin = |step: StepId| {
            let (def, twin) = (&self[step].def, *old[MAIN].steps.get(&self[step].def.name)?);
            let same = old.written(twin) == def.source
                && !changed.iter().any(|input| def.reads_input(input));
            (same && old[twin].is_finished() && !undone.contains(&twin)).then_some(twin)
        };
        let twins: Vec<_> = steps.iter().map(|step| twin(*step)).collect();
        let stale = (0..steps.len()).filter(|at| twins[*at].is_none()).chain(start);
        let stale = Graph::new(steps.iter().map(|step| &*self[*step].def)).downstream(stale);

        let mut heirs = HashMap::new();
        for (at, twin) in twins.into_iter().enumerate().filter(|(at, _)| !stale.contains(at)) {
            let Some((twin, ending)) =
                twin.and_then(|twin| Some((twin, old[twin].ending()?.clone())))
            else {
                continue;
            };
            let (value, error) = (old[twin].value.clone(), old[twin].error.clone());
            self.taint(Holder::Step(steps[at]), old[twin].private.clone());
            self.emit(Record::Kept { step: steps[at], ending, value, error });
            heirs.insert(twin, steps[at]);
        }
        for write in &old[MAIN].context.history {
            if let Some(&step) = write.by.step.and_then(|step| heirs.get(&step)) {
                let (key, change, writer) =
                    (write.key.clone(), write.change.clone(), write.by.writer.clone());
                self.emit(Record::Seeded {
                    step,
                    key,
                    change,
                    writer,
                    private: write.by.private.clone(),
                });
            }
        }
        Ok(())
    }

    /// The main scope's steps for which an undo ran, be it deep in a child swarm.
    fn undone_steps(&self) -> HashSet<StepId> {
        let undone = self[MAIN].chores.iter().filter_map(|chore| match self[*chore].origin {
            Origin::Undo { of, .. } => self[self.ancestors(of).last().unwrap_or(of)].step,
            _ => None,
        });
        undone.collect()
    }
}
