//! Keeps the fields that a swarm lists under `redact` out of what is shown of a run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use skep_protocol::{Kind, Message, Space, text};
use skep_swarm::{Bundle, Swarm};

use crate::Run;
use crate::journal::{Line, Record, Work};

const MASKED: &str = "***";
/// A shorter value is masked only in its own field. Anywhere else, that would garble ordinary text.
const SHORTEST: usize = 4;

/// Masks the listed fields, and each of their values wherever it comes up from then on.
#[derive(Default)]
pub struct Redactor {
    values: HashSet<String>,
    /// The lengths of the values, by their first bytes. So a text is read once, however many there are.
    lengths: HashMap<[u8; SHORTEST], BTreeSet<usize>>,
}

fn is_listed(bundle: &Bundle, field: &str) -> bool {
    bundle.swarms().iter().any(|swarm| swarm.redacts(field))
}

/// A key is a field too, by its last segment.
fn is_listed_key(bundle: &Bundle, key: &str) -> bool {
    Space::split(key).1.rsplit('/').next().is_some_and(|name| is_listed(bundle, name))
}

impl Redactor {
    /// A value with its own listed fields masked, for where it will lose its structure.
    pub(crate) fn alone(bundle: &Bundle, value: &Value) -> Value {
        let mut it = Self::default();
        it.learn(bundle, value, false);
        it.mask(bundle, value)
    }

    /// The messages for the line that the run took in last.
    pub fn trace(&mut self, run: &Run, line: &Line) -> Vec<Message> {
        let (bundle, mut messages) = (run.bundle(), run.trace(line));
        if !bundle.swarms().iter().any(Swarm::redacts_any) {
            return messages;
        }
        // A question is asked before its call is shown, and may quote it.
        if let Record::Created { job: Some(job), .. } | Record::Prepared { job, .. } = &line.1
            && let Work::Call(call) = &job.work
        {
            self.learn(bundle, &call.args, false);
        }
        for message in &mut messages {
            let key =
                message.payload["key"].as_str().filter(|_| message.kind == Kind::MemoryUpdate);
            if key.is_some_and(|key| is_listed_key(bundle, key)) {
                let fields =
                    Arc::make_mut(&mut message.payload).as_object_mut().into_iter().flatten();
                for (_, change) in
                    fields.filter(|(name, _)| ["value", "merge", "append"].contains(&name.as_str()))
                {
                    self.learn(bundle, &std::mem::replace(change, MASKED.into()), true);
                }
            }
            self.learn(bundle, &message.payload, false);
        }
        for message in &mut messages {
            message.payload = self.mask(bundle, &message.payload).into();
            if let Some(capsule) = &mut message.context_capsule {
                capsule.task_description =
                    capsule.task_description.as_deref().map(|it| self.text(it));
                capsule.thread = capsule.thread.as_ref().map(|_| MASKED.into());
                let lists = [
                    &mut capsule.refs,
                    &mut capsule.constraints.reads,
                    &mut capsule.constraints.writes,
                ];
                lists.into_iter().flatten().for_each(|it| *it = self.text(it));
            }
        }
        messages
    }

    /// Takes note of what the listed fields hold. All of `value` is within one if it `is_hidden`.
    fn learn(&mut self, bundle: &Bundle, value: &Value, is_hidden: bool) {
        match value {
            Value::Array(items) => items.iter().for_each(|it| self.learn(bundle, it, is_hidden)),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, it)| {
                    self.learn(bundle, it, is_hidden || is_listed(bundle, name));
                });
            }
            Value::Number(number) if is_hidden => self.note(number.to_string()),
            Value::String(text) if is_hidden => {
                // An error or a model's reply may hold it as JSON, even within JSON.
                let once = text::json_spellings(text);
                once.iter().flat_map(|it| text::json_spellings(it)).for_each(|it| self.note(it));
            }
            _ => {}
        }
    }

    fn note(&mut self, value: String) {
        if let Some(start) = value.as_bytes().first_chunk() {
            self.lengths.entry(*start).or_default().insert(value.len());
            self.values.insert(value);
        }
    }

    pub(super) fn mask(&self, bundle: &Bundle, value: &Value) -> Value {
        let field = |(name, value): (&String, _)| match is_listed(bundle, name) {
            true => (name.clone(), MASKED.into()),
            false => (self.text(name), self.mask(bundle, value)),
        };
        match value {
            Value::Array(items) => items.iter().map(|item| self.mask(bundle, item)).collect(),
            Value::Object(fields) => fields.iter().map(field).collect(),
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if self.values.contains(&number.to_string()) => MASKED.into(),
            _ => value.clone(),
        }
    }

    pub(super) fn text(&self, mut text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        while let Some(next) = text.chars().next() {
            let lengths = text.as_bytes().first_chunk().and_then(|start| self.lengths.get(start));
            let is_value =
                |length: &&usize| text.get(..**length).is_some_and(|it| self.values.contains(it));
            let found = lengths.and_then(|lengths| lengths.iter().rev().find(is_value));
            let (head, rest) = text.split_at(found.copied().unwrap_or(next.len_utf8()));
            masked.push_str(if found.is_some() { MASKED } else { head });
            text = rest;
        }
        masked
    }
}
