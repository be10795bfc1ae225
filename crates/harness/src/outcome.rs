//! What a headless run came to, as read from its output.

use std::collections::HashMap;

use serde_json::Value;
use skep_models::Tokens;
use skep_protocol::scp::clean;

use crate::call::Call;
use crate::record::{Files, Folders};
use crate::{Harness, Launch, Usage};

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
    /// What the harness itself said went wrong.
    pub error: Option<String>,
    /// Whether the harness said that its turn ended in a way that is known to be good.
    pub is_complete: bool,
    pub usage: Usage,
}

impl Outcome {
    /// Why its text is no answer, whatever its exit code.
    pub fn flaw(&self) -> Option<&str> {
        match &self.error {
            Some(error) => Some(error),
            None if !self.is_complete => Some("its output stops before the end of its turn"),
            None if self.text.trim().is_empty() => Some("it ended its turn without an answer"),
            None => None,
        }
    }
}

/// Reads a run's standard output as it comes, and keeps only the [`Outcome`].
#[derive(Debug)]
pub struct Transcript {
    harness: &'static Harness,
    outcome: Outcome,
    line: Vec<u8>,
    /// The end of what was not JSON, which may say why it did not start.
    plain: String,
    /// The calls that have not returned, by their ids.
    open: HashMap<String, String>,
    unescapes: bool,
    resumed_session: Option<String>,
    /// Tells this launch from the conversation's others.
    pub(crate) launch_id: String,
    pub(crate) files: Files,
    /// The sum of the model calls that have been read from the harness's record.
    pub(crate) recorded_tokens: Tokens,
    /// Set if the record says that the provider ended the main agent's latest reply early.
    pub(crate) early_end: Option<&'static str>,
}

impl Transcript {
    /// `session` and `usage` are those of the conversation's earlier runs.
    pub fn new(harness: &'static Harness, session: Option<String>, usage: Usage) -> Self {
        Self {
            harness,
            outcome: Outcome { usage, ..Outcome::default() },
            resumed_session: session,
            line: Vec::new(),
            plain: String::new(),
            open: HashMap::new(),
            unescapes: false,
            launch_id: uuid::Uuid::new_v4().to_string(),
            files: Files::default(),
            recorded_tokens: Tokens::default(),
            early_end: None,
        }
    }

    /// Has a launch keep a record that [`Self::read_record`] finds.
    pub fn prepare(&mut self, launch: &mut Launch, folders: Folders<'_>) {
        if let Some(record) = &self.harness.headless.record {
            (record.prepare)(self, launch, folders);
        }
    }

    /// Takes in what the harness has recorded since the last call.
    pub fn read_record(&mut self) {
        if let Some(record) = &self.harness.headless.record {
            (record.read)(self);
        }
    }

    /// One that takes the escapes of this [input](Harness::input) out of the answer.
    pub fn answering(self, input: &str) -> Self {
        Self { unescapes: crate::input::has_only_added_escapes(input), ..self }
    }

    /// What the conversation has spent so far.
    pub fn tokens(&self) -> Tokens {
        self.outcome.usage.tokens()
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
        self.read_record();
        if let Some(why) = self.early_end.filter(|_| self.outcome.is_complete) {
            self.fails(&[&why.into()]);
        }
        if !self.outcome.is_complete && self.outcome.text.is_empty() {
            self.outcome.text = self.plain.trim().into();
        }
        if self.unescapes {
            self.outcome.text = self.outcome.text.replace(r"\@", "@");
        }
        self.outcome
    }

    pub(crate) fn session(&mut self, id: &Value) {
        self.outcome.session = self.outcome.session.take().or(id.as_str().map(Into::into));
    }

    pub(crate) fn session_id(&self) -> Option<String> {
        self.outcome.session.clone().or_else(|| self.resumed_session.clone())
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

    /// It goes on working, so whatever it has said or ended so far is not its answer.
    pub(crate) fn continues(&mut self) {
        self.outcome.text.clear();
        self.outcome.is_complete = false;
    }

    pub(crate) fn completes(&mut self) {
        self.outcome.is_complete = true;
    }

    /// The cause is the first of `reasons` that is text. Failing that, an earlier one stands.
    pub(crate) fn fails(&mut self, reasons: &[&Value]) {
        let mut texts = reasons.iter().filter_map(|reason| reason.as_str());
        let cause = texts.find(|text| !text.trim().is_empty()).map(Into::into);
        let cause = cause.or(self.outcome.error.take());
        self.outcome.error = Some(cause.unwrap_or("it reported an error, and no reason".into()));
    }

    pub(crate) fn usage(&mut self) -> &mut Usage {
        &mut self.outcome.usage
    }

    pub(crate) fn calls(&mut self, id: &Value, tool: &Value, input: &Value) {
        self.continues();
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
