//! What the names in an expression stand for.

use serde_json::Value;
use skep_protocol::{Data, Entry, Taint, value};
use skep_swarm::{Lookup, Name, Template};

use super::Run;
use super::state::StepRun;
use crate::journal::{ScopeId, TaskId};

/// The names of a scope and, with a task, that task's own, such as `item`.
pub(super) struct Names<'a> {
    run: &'a Run,
    scope: ScopeId,
    task: Option<TaskId>,
    shared: &'a [Entry],
}

impl Run {
    pub(super) fn scope_names<'a>(&'a self, scope: ScopeId, shared: &'a [Entry]) -> Names<'a> {
        Names { run: self, scope, task: None, shared }
    }

    pub(super) fn task_names<'a>(&'a self, task: TaskId, shared: &'a [Entry]) -> Names<'a> {
        Names { run: self, scope: self[task].scope, task: Some(task), shared }
    }
}

impl Names<'_> {
    fn own_step(&self) -> Option<&StepRun> {
        Some(&self.run[self.run[self.task?].step?])
    }

    /// An undo reads its own step even if a later plan has reused the name.
    fn step(&self, name: &str) -> Option<&StepRun> {
        let own = self.own_step().filter(|step| step.def.name == name);
        let step = own.or_else(|| Some(&self.run[*self.run[self.scope].steps.get(name)?]))?;
        step.closed.as_ref().map(|_| step)
    }

    /// How the first private one among these names derives from a private agent.
    pub(super) fn taint<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Option<Taint> {
        let (scope, task) = (&self.run[self.scope], self.task.map(|task| &self.run[task]));
        names.into_iter().find_map(|name| {
            let taint = match name {
                Name::Inputs => &scope.given,
                Name::Step(name) | Name::Error(name) => &self.step(name)?.private,
                Name::Context(key) => &scope.context.cell(key)?.private,
                Name::Shared(key) => {
                    &self.shared.iter().find(|entry| entry.key.key == *key)?.private
                }
                Name::Change => &task?.change.as_ref()?.private,
                Name::Previous => {
                    &self.run[self.own_step()?.tasks[task?.index.checked_sub(1)?]].private
                }
                Name::Result => &task?.private,
                // These are as private as all that the step gives its tasks.
                Name::Item | Name::Index | Name::Run | Name::Now => &None,
                Name::Args
                | Name::Task
                | Name::Env(_)
                | Name::Secret(_)
                | Name::Event
                | Name::Events => &None,
            };
            Some(taint.as_ref()?.via(name))
        })
    }

    /// How what these templates read, or else the step as a whole, derives from a private agent.
    pub(super) fn taint_of<'t>(
        &self,
        templates: impl IntoIterator<Item = &'t Template>,
    ) -> Option<Taint> {
        let reads = templates.into_iter().flat_map(Template::reads);
        self.taint(reads.map(|read| &read.name)).or_else(|| self.own_step()?.given.clone())
    }

    /// A name as a capsule's `refs` give it: a key with the version that was read.
    pub(super) fn reference(&self, name: &Name) -> String {
        let version = match name {
            Name::Context(key) => {
                self.run[self.scope].context.cell(key).map_or(0, |cell| cell.version)
            }
            Name::Shared(key) => {
                self.shared.iter().find(|e| e.key.key == *key).map_or(0, |e| e.version)
            }
            _ => return name.to_string(),
        };
        format!("{name}@{version}")
    }
}

impl Lookup for Names<'_> {
    /// The whole of `change` is a copy of its key's value, which may be a list that grows with each change.
    fn field(&self, name: &Name, field: &str) -> Option<Data> {
        let change = self.run[self.task?].change.as_ref().filter(|_| *name == Name::Change)?;
        match field {
            "key" => Some(value::json(&change.key).into()),
            "value" => Some(change.value.clone()),
            "version" => Some(Value::from(change.version).into()),
            _ => None,
        }
    }

    fn get(&self, name: &Name) -> Option<Data> {
        let scope = &self.run[self.scope];
        let task = self.task.map(|task| &self.run[task]);
        Some(match name {
            Name::Inputs => scope.inputs.clone(),
            Name::Step(name) => self.step(name)?.value.clone(),
            Name::Error(name) => Value::from(self.step(name)?.error.clone()).into(),
            Name::Context(key) => scope.context.cell(key)?.value.clone(),
            Name::Shared(key) => self
                .shared
                .iter()
                .find(|entry| entry.key.key == *key && entry.version > 0)?
                .value
                .clone(),
            Name::Item => self.own_step()?.items().get(task?.index)?.clone().into(),
            Name::Index => Value::from(task?.index).into(),
            Name::Change => value::json(task?.change.as_ref()?).into(),
            Name::Previous => match task?.index.checked_sub(1) {
                Some(before) => self.run[self.own_step()?.tasks[before]].value.clone(),
                None => Data::default(),
            },
            Name::Result => task?.value.clone(),
            Name::Run => serde_json::json!({ "id": self.run.id }).into(),
            Name::Now => Value::from(format!(
                "{:.3}",
                task.and_then(|task| task.prepared).unwrap_or(self.run.clock.now)
            ))
            .into(),
            Name::Args
            | Name::Task
            | Name::Env(_)
            | Name::Secret(_)
            | Name::Event
            | Name::Events => return None,
        })
    }
}
