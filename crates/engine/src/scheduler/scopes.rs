//! Decides what follows when a scope is quiet: the end of its reactors, its result, or its undos.

use serde_json::Value;
use skep_protocol::Data;
use skep_swarm::{Graph, Template, Wait};

use super::state::Phase;
use super::{Run, Subject};
use crate::journal::{Ending, Holder, Job, Origin, Record, ScopeId, StepId, Work};

impl Run {
    /// Stops a scope that is still working. Without an error, it is cancelled.
    pub(super) fn stop(&mut self, scope: ScopeId, error: Option<String>) {
        if self[scope].phase == Phase::Working {
            self.emit(Record::Stopping { scope, error });
        }
    }

    /// A failure stops its scope at once, unless a new plan may follow when the rest is done, or a
    /// batch's elements still go on.
    pub(super) fn face_fault(&mut self, scope: ScopeId) {
        if let Some(fault) = self[scope]
            .fault
            .clone()
            .filter(|_| !self.may_recover(scope) && !self.has_batch_fan_out_at_work(scope))
        {
            self.stop(scope, Some(fault));
        }
    }

    pub(super) fn advance_scope(&mut self, id: ScopeId) {
        self.withdraw_cap_question(id);
        let scope = &self[id];
        if !scope.live.is_empty() || scope.io_requests > 0 {
            return;
        }
        match (scope.phase, scope.model_task, scope.fault.clone()) {
            (Phase::Finished(_), ..) => {}
            (Phase::Stopping, ..) => match scope.undos.last() {
                Some(&of) => {
                    self.emit(Record::Created {
                        origin: Origin::Undo { scope: id, of },
                        job: None,
                    });
                }
                None => self.emit(Record::Finished { scope: id }),
            },
            (Phase::Working, Some(model_task), _) => self.take_model_result(id, model_task),
            (Phase::Working, None, Some(fault)) => self.recover(id, fault),
            _ if self.goal(id).is_some() && self.plans.is_empty() => {
                self.think(Origin::Plan { fault: None });
            }
            _ if scope.unclosed > 0 => self.resolve_missing_values(id),
            _ if scope.result.is_none() => self.conclude(id),
            _ => self.sum_up(id),
        }
    }

    pub(super) fn think(&mut self, origin: Origin) {
        self.emit(Record::Created { origin, job: Some(Job::new(Work::Think, None)) });
    }

    /// Does one thing, after which something may be able to start: ends a reactor, or else lets
    /// `default`s stand in, or else fails a step that waits in vain.
    fn resolve_missing_values(&mut self, id: ScopeId) {
        if self[id].order.is_empty() {
            let steps: Vec<StepId> = self[id].steps.values().copied().collect();
            let order = Graph::new(steps.iter().map(|step| &*self[*step].def)).order();
            self[id].order = order.into_iter().map(|at| steps[at]).collect();
        }
        let mut order = std::mem::take(&mut self[id].order);
        order.retain(|step| self[*step].closed.is_none());
        let missing = |wanted: bool| {
            order.iter().find_map(|&step| match self.unmet(step) {
                Some(Wait::Key { key, optional }) if *optional == wanted => Some((step, key)),
                _ => None,
            })
        };
        if let Some(&step) = order.iter().find(|step| self[**step].opened.is_some()) {
            self.emit(Record::Closed { step, ending: Ending::Succeeded });
        } else if let Some((step, _)) = missing(true) {
            self.stop_waiting(step);
        } else if let Some((step, key)) = missing(false) {
            let why = format!(
                "it waits for the context key `{key}`, and nothing is left that could write it"
            );
            self.emit(Record::Closed { step, ending: Ending::Failed(why) });
        }
        self[id].order = order;
    }

    /// What `result` or `summary` comes to, once the shared keys that it reads have been fetched.
    fn evaluate(
        &mut self,
        id: ScopeId,
        field: &str,
        template: &Template,
    ) -> Option<Result<Data, String>> {
        let reads = template.reads();
        let shared =
            self.read_shared(Subject::Scope(id), id, reads.iter().map(|read| &read.name))?;
        self.taint(Holder::Scope(id), self.scope_names(id, &shared).taint_of([template]));
        let value = template.render(&self.scope_names(id, &shared));
        Some(value.map_err(|why| format!("`{}`: {why}", self.address(id, field))))
    }

    fn conclude(&mut self, id: ScopeId) {
        let result = match self[id].result_template.clone() {
            Some(template) => {
                // A plan that was made with private data may have it in its `result`.
                self.taint(
                    Holder::Scope(id),
                    self.private_plan.clone().filter(|_| id == ScopeId::MAIN),
                );
                self.evaluate(id, "result", &template)
            }
            None => {
                self.taint(Holder::Scope(id), self.taint_within(id));
                let results = self[id]
                    .steps
                    .iter()
                    .map(|(name, step)| (name, Value::clone(&self[*step].value)));
                Some(Ok(results.collect::<Value>().into()))
            }
        };
        match result {
            None => {}
            Some(Ok(result)) => self.emit(Record::Concluded { scope: id, result }),
            Some(Err(why)) => self.recover(id, why),
        }
    }

    fn sum_up(&mut self, scope: ScopeId) {
        let has_goal = self.goal(scope).is_some();
        let instructions = match self.swarm(scope).summary.clone() {
            // A child's summary would be shown to nobody.
            Some(template) if scope == ScopeId::MAIN => {
                match self.evaluate(scope, "summary", &template) {
                    None => return,
                    Some(Ok(text)) => Some(skep_protocol::value::as_text(&text)),
                    // It reads the file's steps, which a goal ignores.
                    Some(Err(_)) if has_goal => None,
                    Some(Err(why)) => return self.stop(scope, Some(why)),
                }
            }
            _ if has_goal => None,
            _ => return self.emit(Record::Finished { scope }),
        };
        self.think(Origin::Summary { instructions });
    }
}
