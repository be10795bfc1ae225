//! A goal's plans: when one is asked for, and what a new one keeps of the old.

use std::sync::Arc;

use skep_protocol::{Data, Taint, value};
use skep_swarm::{Plan, Problems, Provenance, Step};

use super::privacy::WITHHELD;
use super::state::State;
use super::{PastStep, PlannerInput, Purpose, Run, Subject};
use crate::journal::{Ending, Origin, Record, ScopeId, StepId, TaskId};

const MAIN: ScopeId = ScopeId::MAIN;

impl Run {
    /// Only the main scope can have a goal.
    pub(super) fn goal(&self, scope: ScopeId) -> Option<&str> {
        self.opening.goal.as_deref().filter(|_| scope == MAIN)
    }

    fn has_replans_left(&self) -> bool {
        self.plans.len() <= self[MAIN].limits.replans as usize
    }

    /// Whether a failure in the scope gets a new plan.
    pub(super) fn may_recover(&self, scope: ScopeId) -> bool {
        self.goal(scope).is_some() && self.has_replans_left() && !self[scope].vetoed
    }

    pub(super) fn recover(&mut self, scope: ScopeId, fault: String) {
        if self.may_recover(scope) {
            self.think(Origin::Plan { fault: Some(fault) });
        } else {
            self.stop(scope, Some(fault));
        }
    }

    /// Acts on what the planner's task came to.
    pub(super) fn take_model_result(&mut self, scope: ScopeId, model_task: TaskId) {
        let task = &self[model_task];
        let error = match (&task.origin, &task.state) {
            (Origin::Plan { fault }, State::Ended(Ending::Failed(why))) => match fault {
                Some(fault) => format!("{fault}; no new plan was made: {why}"),
                None => format!("no plan was made: {why}"),
            },
            _ if !task.value.is_object() => return self.emit(Record::Finished { scope }),
            _ if !self.has_replans_left() => {
                let limit = self[MAIN].limits.replans;
                format!(
                    "the model asked for more steps, which would pass `limits.replans`, which is {limit}"
                )
            }
            _ => match self.check_plan(&task.value, Provenance::New) {
                Ok(_) => return self.emit(Record::Planned { plan: task.value.clone() }),
                Err(problems) => format!("no plan was made: {problems}"),
            },
        };
        self.stop(scope, Some(error));
    }

    pub(super) fn check_plan(
        &self,
        document: &Data,
        provenance: Provenance,
    ) -> Result<Plan, Problems> {
        let steps = self[MAIN].steps.values().map(|step| &self[*step]);
        let finished: Vec<Arc<Step>> =
            steps.filter(|step| step.is_finished()).map(|step| step.def.clone()).collect();
        self.bundle.plan(document, &finished, provenance)
    }

    /// The meaning of [`Record::Planned`].
    pub(super) fn adopt(&mut self, document: &Data) -> Result<(), Problems> {
        let plan = self.check_plan(document, Provenance::Stored)?;
        for (name, step) in std::mem::take(&mut self[MAIN].steps) {
            if self[step].is_finished() {
                self[MAIN].steps.insert(name, step);
            } else {
                self.replace(step);
            }
        }
        self.plans.push(document.clone());
        let (first, private) =
            (self.steps.len(), self[MAIN].model_task.and_then(|task| self[task].private.clone()));
        let main = &mut self[MAIN];
        (main.model_task, main.fault, main.result) = (None, None, None);
        self.add_plan(MAIN, &plan);
        // A model that has seen something private may have written it into any step.
        for step in &mut self.steps[first..] {
            (step.given, step.private) = (private.clone(), private.clone());
        }
        self.private_plan = self.private_plan.take().or(private);
        self.agenda.insert(Subject::Scope(MAIN));
        Ok(())
    }

    fn replace(&mut self, step: StepId) {
        if self[step].closed.is_none() {
            self.close(step, &Ending::Cancelled);
        }
        for task in
            self[step].tasks.iter().map(|task| &self.tasks[task.0 as usize]).collect::<Vec<_>>()
        {
            if let (State::Ended(Ending::Succeeded), Some(call)) = (&task.state, task.call()) {
                self.salvage
                    .entry(value::digest(call))
                    .or_default()
                    .push_back((task.value.clone(), task.private.clone()));
            }
        }
        self[MAIN].replaced.push(step);
    }

    /// The result of the same call under an earlier plan, such as one element of a failed fan-out.
    pub(super) fn salvaged(&self, task: TaskId) -> Option<(Data, Option<Taint>)> {
        let call =
            self[task].call().filter(|_| !self.salvage.is_empty() && self[task].scope == MAIN)?;
        self.salvage.get(&value::digest(call))?.front().cloned()
    }

    pub(super) fn brief(&self, task: TaskId) -> PlannerInput {
        let main = &self[MAIN];
        let withholds = |taint: &Option<Taint>| taint.is_some() && self.has_external_planner();
        let hides_result = withholds(&main.private);
        let mut faulty =
            main.steps.values().map(|step| &self[*step]).filter(|step| step.error.is_some());
        let hides_fault = hides_result || faulty.any(|step| withholds(&step.private));
        let purpose = match &self[task].origin {
            Origin::Summary { instructions } => Purpose::Summary {
                instructions: instructions.clone().filter(|_| !hides_result),
                result: if hides_result {
                    Data::new(WITHHELD.into())
                } else {
                    main.result.clone().unwrap_or_default()
                },
                may_replan: self.goal(MAIN).is_some() && self.has_replans_left(),
            },
            Origin::Plan { fault: Some(_) } if hides_fault => {
                Purpose::Plan { fault: Some(WITHHELD.into()) }
            }
            Origin::Plan { fault } => Purpose::Plan { fault: fault.clone() },
            _ => unreachable!("only a plan or a summary takes thinking"),
        };
        let past = |step: &StepId| {
            let step = &self[*step];
            let (ending, value) = match step.ending().cloned() {
                ending if !withholds(&step.private) => (ending, step.value.clone()),
                Some(Ending::Failed(_)) => (Some(Ending::Failed(WITHHELD.into())), Data::default()),
                ending => (ending, Data::new(WITHHELD.into())),
            };
            PastStep { step: step.def.clone(), ending, value, finished: step.is_finished() }
        };
        PlannerInput {
            run: Some(self.id.clone()),
            goal: self.opening.goal.clone(),
            thread: self.said.clone(),
            inputs: if withholds(&main.given) { Data::default() } else { main.inputs.clone() },
            purpose,
            steps: main.steps.values().map(past).collect(),
            replies: self[task].ledger.replies.clone(),
        }
    }
}
