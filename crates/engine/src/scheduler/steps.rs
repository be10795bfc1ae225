//! Decides when a step opens, which tasks it gets, and when it closes.

use skep_protocol::value::{self, MAX_BYTES, Oversize};
use skep_swarm::{Mode, Template, Wait};

use super::prepare::condition;
use super::state::{Phase, State};
use super::{Run, Subject};
use crate::journal::{Ending, Holder, Origin, Record, StepId, TaskId};

/// What an open step needs now.
enum Next {
    Task(Origin),
    Close(Ending),
    Wait,
}

impl Run {
    pub(super) fn advance_step(&mut self, id: StepId) {
        let step = &self[id];
        let working = self[step.scope].phase == Phase::Working;
        if step.closed.is_some() {
            return;
        }
        if step.opened.is_none() {
            if working && self.has_what_it_needs(id) {
                self.open(id);
            }
            return;
        }
        match self.next(id) {
            Next::Close(ending) => self.emit(Record::Closed { step: id, ending }),
            Next::Task(origin) if working => {
                let scope = self[id].scope;
                if self.may_add_tasks(scope, &self.address(scope, &self[id].def.name), 1) {
                    self.emit(Record::Created { origin, job: None });
                }
            }
            _ if !working && self[id].live == 0 => {
                self.emit(Record::Closed { step: id, ending: Ending::Cancelled });
            }
            Next::Task(_) | Next::Wait => {}
        }
    }

    /// The first thing that the step still waits for, as of its last turn on the agenda.
    pub(crate) fn unmet(&self, id: StepId) -> Option<&Wait> {
        self[id].def.waits.get(self[id].met)
    }

    /// If it does not, it is put down to be woken by the first thing that it lacks.
    fn has_what_it_needs(&mut self, id: StepId) -> bool {
        let scope = self[id].scope;
        while let Some(wait) = self.unmet(id).cloned() {
            let waiters = match wait {
                Wait::Step(name) => {
                    let other = self[scope].steps[&name];
                    (!self[other].is_finished()).then(|| &mut self[other].waiters)
                }
                Wait::Key { key, .. } => {
                    let context = &mut self[scope].context;
                    context.cell(&key).is_none().then(|| context.waiters.entry(key).or_default())
                }
            };
            if let Some(waiters) = waiters {
                waiters.push(id);
                return false;
            }
            self[id].met += 1;
        }
        true
    }

    /// Lets a step go ahead without the keys for which it has a `default`.
    pub(super) fn stop_waiting(&mut self, id: StepId) {
        self[id].met = self[id].def.waits.len();
        self.agenda.insert(Subject::Step(id));
    }

    fn open(&mut self, step: StepId) {
        let (scope, def) = (self[step].scope, self[step].def.clone());
        let Mode::Each(list) = &def.mode else {
            return self.emit(Record::Opened { step, items: None });
        };
        let Some(shared) = self.read_shared(Subject::Step(step), scope, &def.sources) else {
            return;
        };
        self.taint(Holder::Step(step), self.scope_names(scope, &shared).taint_of([list]));
        let error = match list.render(&self.scope_names(scope, &shared)) {
            Ok(items) if items.is_array() => {
                let list = items.as_array().map_or(&[][..], Vec::as_slice);
                if let Err(why) = self.check_once_elements(step, list) {
                    self.emit(Record::Closed { step, ending: Ending::Failed(why) });
                } else if self.may_add_tasks(
                    scope,
                    &self.address(scope, &def.name),
                    list.len() as u64,
                ) {
                    self.emit(Record::Opened { step, items: Some(items) });
                }
                return;
            }
            Ok(other) => format!("`for_each` must be a list, but is {}", value::kind(&other)),
            Err(why) => format!("`for_each`: {why}"),
        };
        self.emit(Record::Closed { step, ending: Ending::Failed(error) });
    }

    fn next(&mut self, id: StepId) -> Next {
        let (step, def) = (&self[id], self[id].def.clone());
        let when_idle = |ending| if step.live == 0 { Next::Close(ending) } else { Next::Wait };
        let carries_on = (def.optional && matches!(def.mode, Mode::Each(_) | Mode::Watch(_)))
            || self.is_batch_fan_out(id);
        if let Some(error) = step.error.as_ref().filter(|_| !carries_on) {
            return when_idle(Ending::Failed(error.clone()));
        }
        match (&def.mode, step.tasks.last()) {
            (Mode::Watch(_), _) => match step.reactor.due.first() {
                Some(&write) => Next::Task(Origin::Reaction { step: id, write }),
                None => Next::Wait,
            },
            (Mode::Each(_), _) if step.tasks.len() < step.items().len() => {
                Next::Task(Origin::Step(id))
            }
            (Mode::Single | Mode::Repeat { .. }, None) => Next::Task(Origin::Step(id)),
            _ if step.live > 0 => Next::Wait,
            (Mode::Each(_), _) => Next::Close(self.fan_out_ending(id)),
            (mode, Some(&last)) => match (&self[last].state, mode) {
                (State::Ended(Ending::Succeeded), Mode::Repeat { until, max }) => {
                    self.next_round(id, last, until, *max)
                }
                (State::Ended(Ending::Skipped), _) if step.tasks.len() > 1 => {
                    Next::Close(Ending::Succeeded)
                }
                (State::Ended(ending), _) => Next::Close(ending.clone()),
                _ => Next::Wait,
            },
        }
    }

    fn fan_out_ending(&self, id: StepId) -> Ending {
        if let Some(error) = self[id].error.as_ref().filter(|_| !self[id].def.optional) {
            return Ending::Failed(error.clone());
        }
        let mut bytes = 0;
        for task in self[id].tasks.iter().map(|task| &self[*task]) {
            bytes += value::size(&task.value) + 1;
            if task.state == State::Ended(Ending::Cancelled) {
                return Ending::Cancelled;
            } else if bytes > MAX_BYTES {
                return Ending::Failed(format!("the list of its results: {}", Oversize::Bytes));
            }
        }
        Ending::Succeeded
    }

    fn next_round(&mut self, id: StepId, last: TaskId, until: &Template, max: u32) -> Next {
        let (scope, def) = (self[id].scope, self[id].def.clone());
        let Some(shared) = self.read_shared(Subject::Step(id), scope, &def.sources) else {
            return Next::Wait;
        };
        match condition("until", until, &self.task_names(last, &shared)) {
            Ok(true) => Next::Close(Ending::Succeeded),
            Ok(false) if self[id].tasks.len() < max as usize => Next::Task(Origin::Step(id)),
            Ok(false) => Next::Close(Ending::Failed(format!(
                "`until` did not hold within `repeat.max`, which is {max}"
            ))),
            Err(why) => {
                self.taint(Holder::Step(id), self.task_names(last, &shared).taint_of([until]));
                Next::Close(Ending::Failed(why))
            }
        }
    }
}
