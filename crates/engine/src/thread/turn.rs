//! What one run adds to its thread.

use serde_json::Value;
use skep_agents::history::{self, Speaker};
use skep_protocol::{Call, text, value};
use skep_store::Status;
use skep_swarm::{Agent, AgentKind, Name};

use crate::Run;
use crate::journal::{Ending, ScopeId, TaskId};
use crate::scheduler::state::State;

const MAX_PART_BYTES: usize = 64 << 10;

/// So many of a turn's tool calls are kept, unless their arguments or results are longer than this.
/// None is cut, since forgetting finds a passage only if it is whole.
const MAX_CALLS: usize = 8;
const MAX_CALL_BYTES: usize = 8000;

/// A value as a message: one field's value alone, or a line for each of several.
fn in_words(value: &Value) -> String {
    match value.as_object() {
        Some(fields) if fields.len() == 1 && fields.values().all(Value::is_string) => {
            fields.values().map(value::as_text).collect()
        }
        Some(fields) => Vec::from_iter(
            fields.iter().map(|(name, field)| format!("{name}: {}", value::as_text(field))),
        )
        .join("\n"),
        None => value::as_text(value),
    }
}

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
        let (mut told, mut hidden) = (String::new(), Vec::new());
        for (agent, call) in tasks.filter_map(|task| self.agent(task).zip(self[task].call())) {
            let shown = agent.shown_call(call);
            hidden.extend(
                call.args
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| shown.args.get(name).is_none())
                    .map(|(_, arg)| arg),
            );
            told += &value::json(shown).to_string();
        }
        let main = self.swarm(ScopeId::MAIN);
        let calls = main.plan.steps.iter().flat_map(|step| step.calls());
        let calls = calls.filter(|call| main.agents.get(&call.agent.agent).is_some_and(is_model));
        let reads = calls.flat_map(|call| call.templates()).flat_map(|template| template.reads());
        let read = Vec::from_iter(
            reads.filter(|read| read.name == Name::Inputs).filter_map(|read| read.field.as_ref()),
        );
        let shared = |(name, input): (&String, &Value)| {
            let is_plain = !input.is_object() && !input.is_array();
            let is_whole = is_plain && read.contains(&name) && !hidden.contains(&input);
            Some((name.clone(), if is_whole { input.clone() } else { parts_in(&told, input)? }))
        };
        inputs.as_object().into_iter().flatten().filter_map(shared).collect()
    }

    /// What the run was asked, and how far it came.
    pub(super) fn turn(&self) -> String {
        let report = self.shown_report();
        let answer = match report.status {
            Status::Cancelled => vec!["(This was cancelled, and has no answer.)".into()],
            Status::Waiting | Status::Running | Status::Interrupted => {
                let why = if self.asking.is_empty() { "" } else { ": this waits for a person" };
                match self.last_words() {
                    Some(words) => vec![words, format!("(The work on this is not over yet{why}.)")],
                    None => vec![format!("(There is no answer yet{why}.)")],
                }
            }
            _ if self.privacy().is_some() => {
                vec!["(The answer was private, and is left out.)".into()]
            }
            _ => {
                let result = Some(in_words(&report.result)).filter(|_| !report.result.is_null());
                let failure = report.error.map(|error| format!("It failed: {error}"));
                Vec::from_iter([report.summary, result, failure].into_iter().flatten())
            }
        };
        self.turn_with(answer)
    }

    /// An unfinished turn, without the remarks that only a model needs.
    pub(super) fn turn_so_far(&self) -> String {
        self.turn_with(Vec::from_iter(self.last_words()))
    }

    fn turn_with(&self, answer: Vec<String>) -> String {
        let inputs = Some(in_words(&self.redactor().value(&self.shared_inputs())))
            .filter(|words| !words.is_empty());
        let asked = Vec::from_iter(
            self.redactor().optional_text(self.opening.goal.as_ref()).into_iter().chain(inputs),
        );
        let [asked, answer] =
            [asked, answer].map(|parts| text::head(&parts.join("\n"), MAX_PART_BYTES));
        let entries = [(Speaker::User, asked)]
            .into_iter()
            .chain(self.tool_calls())
            .chain([(Speaker::Swarm, answer)]);
        Vec::from_iter(entries.map(|(speaker, text)| history::entry(speaker, &text))).join("\n")
    }

    /// The tasks that have succeeded with nothing private, newest first.
    fn open_results(&self) -> impl Iterator<Item = TaskId> {
        let tasks = (0..self.tasks.len() as u32).rev().map(TaskId);
        tasks.filter(|task| {
            self[*task].state == State::Ended(Ending::Succeeded) && self[*task].private.is_none()
        })
    }

    /// What a model of the main swarm has last answered.
    fn last_words(&self) -> Option<String> {
        let is_own = |task: &TaskId| {
            self[*task].scope == ScopeId::MAIN
                && self[*task].own_step().is_some()
                && self.calls_model(*task)
        };
        let task = self.open_results().find(is_own).filter(|task| !self.is_result_listed(*task))?;
        Some(in_words(&self.redactor().value(&self[task].value)))
    }

    /// The last calls that its models made and that succeeded, as the models made them.
    fn tool_calls(&self) -> Vec<(Speaker, String)> {
        let entries = |task: TaskId| {
            let caller = self.caller(task).filter(|caller| {
                self[*caller].scope == ScopeId::MAIN && self.calls_model(*caller)
            })?;
            let Call { agent: tool, args, .. } = self.shown_call(self[task].call()?);
            let mut args = args.as_object()?.clone();
            for (name, _) in self.agent(caller)?.bound(&tool) {
                args.shift_remove(name);
            }
            let (args, result) = (
                Value::from(args).to_string(),
                value::as_text(&self.redactor().value(&self[task].value)),
            );
            (args.len() <= MAX_CALL_BYTES).then(|| {
                [
                    (Speaker::Called, format!("{tool} {args}")),
                    (
                        Speaker::Got,
                        if result.len() <= MAX_CALL_BYTES {
                            result
                        } else {
                            "(This was too long to keep.)".into()
                        },
                    ),
                ]
            })
        };
        Vec::from_iter(self.open_results().filter_map(entries).take(MAX_CALLS))
            .into_iter()
            .rev()
            .flatten()
            .collect()
    }
}
