//! What a headless run came to, as read from its output.

use std::collections::HashMap;

use serde_json::Value;
use skep_protocol::scp::clean;

use crate::Harness;
use crate::call::Call;

/// No answer is longer than a value may be.
const MAX_BYTES: usize = skep_protocol::value::MAX_BYTES;
const MAX_DENIALS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    /// Its last message.
    pub text: String,
    pub session: Option<String>,
    /// The calls that it had no permission for.
    pub denied: Vec<String>,
    pub error: Option<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// Reads a run's standard output as it comes, and keeps only the [`Outcome`].
#[derive(Debug)]
pub struct Transcript {
    harness: &'static Harness,
    outcome: Outcome,
    line: Vec<u8>,
    /// The end of what was not JSON, as when a user's flag chose another format.
    plain: String,
    /// The calls that have not returned, by their ids.
    open: HashMap<String, String>,
}

impl Transcript {
    pub fn new(harness: &'static Harness) -> Self {
        let (outcome, line, plain, open) = Default::default();
        Self { harness, outcome, line, plain, open }
    }

    pub fn take(&mut self, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() < MAX_BYTES {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        match serde_json::from_slice(&line) {
            Ok(json @ Value::Object(_)) => (self.harness.headless.read)(self, &json),
            _ => self.plain += &String::from_utf8_lossy(&line),
        }
        if self.plain.len() > 256 << 10 {
            self.plain = clean::tail(&self.plain, 128 << 10);
        }
    }

    pub fn finish(mut self) -> Outcome {
        self.end_line();
        if self.outcome.text.is_empty() {
            self.outcome.text = self.plain.trim().into();
        }
        self.outcome
    }

    pub(crate) fn session(&mut self, id: &Value) {
        self.outcome.session = self.outcome.session.take().or(id.as_str().map(Into::into));
    }

    pub(crate) fn says(&mut self, text: &Value) {
        if let Some(text) = text.as_str().filter(|text| !text.trim().is_empty()) {
            self.outcome.text = text.into();
        }
    }

    /// More of the message that it is writing.
    pub(crate) fn goes_on(&mut self, text: &Value) {
        if self.outcome.text.len() < MAX_BYTES {
            self.outcome.text += text.as_str().unwrap_or_default();
        }
    }

    pub(crate) fn fails(&mut self, why: &Value) {
        self.outcome.error = why.as_str().map(Into::into).or(self.outcome.error.take());
    }

    pub(crate) fn count(&mut self, input: &Value, output: &Value) {
        let add = |sum: u64, more: &Value| sum.saturating_add(more.as_u64().unwrap_or(0));
        self.outcome.input_tokens = add(self.outcome.input_tokens, input);
        self.outcome.output_tokens = add(self.outcome.output_tokens, output);
    }

    /// What it said before a call is not its answer.
    pub(crate) fn calls(&mut self, id: &Value, tool: &Value, input: &Value) {
        self.outcome.text.clear();
        self.open.insert(id.to_string(), describe(tool, input));
    }

    pub(crate) fn returns(&mut self, id: &Value, is_denied: bool) {
        if let Some(call) = self.open.remove(&id.to_string()).filter(|_| is_denied) {
            self.note_denial(call);
        }
    }

    pub(crate) fn denied(&mut self, tool: &Value, input: &Value) {
        self.note_denial(describe(tool, input));
    }

    fn note_denial(&mut self, call: String) {
        if self.outcome.denied.len() < MAX_DENIALS && !self.outcome.denied.contains(&call) {
            self.outcome.denied.push(call);
        }
    }
}

fn describe(tool: &Value, input: &Value) -> String {
    Call { tool: tool.as_str().unwrap_or_default().into(), input: input.clone() }.to_string()
}
