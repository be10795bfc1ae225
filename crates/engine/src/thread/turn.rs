//! What one run adds to its thread.

use serde_json::Value;
use skep_protocol::{text, value};
use skep_store::Status;
use skep_swarm::{Agent, AgentKind, Name};

use crate::Run;
use crate::journal::{ScopeId, TaskId};

const MAX_PART_BYTES: usize = 64 << 10;

fn is_model(agent: &Agent) -> bool {
    matches!(agent.kind, AgentKind::Model { .. } | AgentKind::Harness(_))
}

/// The parts of a value that stand in `told`, or `None` if none does.
fn parts_in(told: &str, value: &Value) -> Option<Value> {
    let parts: Value = match value {
        Value::Array(items) => items.iter().filter_map(|item| parts_in(told, item)).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(name, field)| Some((name, parts_in(told, field)?))).collect()
        }
        leaf => {
            let spellings = text::json_spellings(&value::as_text(leaf));
            return spellings.iter().any(|spelling| told.contains(spelling)).then(|| leaf.clone());
        }
    };
    let is_empty = parts.as_array().is_some_and(Vec::is_empty)
        || parts.as_object().is_some_and(|fields| fields.is_empty());
    (!is_empty).then_some(parts)
}

impl Run {
    /// The inputs that later turns may be told of. Where there are models, those are the ones that a
    /// model was given, or was about to be: an input for a program alone may be a secret.
    fn shared_inputs(&self) -> Value {
        let inputs = &self.opening.inputs;
        if self.opening.goal.is_some() || !self.bundle.agents().any(is_model) {
            return Value::clone(inputs);
        }
        let tasks = (0..self.tasks.len() as u32)
            .map(TaskId)
            .filter(|task| self.agent(*task).is_some_and(is_model));
        let told = String::from_iter(tasks.map(|task| value::json(self[task].call()).to_string()));
        let main = self.swarm(ScopeId::MAIN);
        let calls = main.plan.steps.iter().flat_map(|step| step.calls());
        let calls = calls.filter(|call| main.agents.get(&call.agent.agent).is_some_and(is_model));
        let reads = calls.flat_map(|call| call.templates()).flat_map(|template| template.reads());
        let read = Vec::from_iter(
            reads.filter(|read| read.name == Name::Inputs).filter_map(|read| read.field.as_ref()),
        );
        let shared = |(name, input): (&String, &Value)| {
            let is_plain = !input.is_object() && !input.is_array();
            let is_whole = is_plain && read.contains(&name);
            Some((name.clone(), if is_whole { input.clone() } else { parts_in(&told, input)? }))
        };
        inputs.as_object().into_iter().flatten().filter_map(shared).collect()
    }

    /// What the run was asked, and how far it came.
    pub(super) fn turn(&self) -> String {
        let (redactor, report) = (self.redactor(), self.shown_report());
        let inputs = redactor.value(&self.shared_inputs());
        let inputs =
            inputs.as_object().filter(|fields| !fields.is_empty()).map(|_| inputs.to_string());
        let asked = Vec::from_iter(
            redactor.optional_text(self.opening.goal.as_ref()).into_iter().chain(inputs),
        );
        let answer = match report.status {
            Status::Cancelled => vec!["(This was cancelled, and has no answer.)".into()],
            Status::Waiting => vec!["(There is no answer yet: this waits for a person.)".into()],
            Status::Running | Status::Interrupted => vec!["(There is no answer yet.)".into()],
            _ if self.privacy().is_some() => {
                vec!["(The answer was private, and is left out.)".into()]
            }
            _ => {
                let result =
                    Some(value::as_text(&report.result)).filter(|_| !report.result.is_null());
                let failure = report.error.map(|error| format!("It failed: {error}"));
                Vec::from_iter([report.summary, result, failure].into_iter().flatten())
            }
        };
        let [asked, answer] =
            [asked, answer].map(|parts| text::head(&parts.join("\n"), MAX_PART_BYTES));
        format!("User: {asked}\nSwarm: {answer}")
    }
}
