//! Swarms, runs and answers in the terms of A2A.

use a2a::{
    A2AError, Artifact, Message, Part, PartContent, Role, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use skep_engine::Run;
use skep_engine::view::Report;
use skep_protocol::{Key, value};
use skep_store::Status;
use skep_swarm::Inputs;

use crate::Served;
use crate::api::guard::Caller;
use crate::api::questions::Reply;
use crate::api::submit::{OWNED_MARK, Submission};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) fn card(served: &Served, origin: &str) -> Value {
    let (name, about, inputs) =
        (&served.handle, served.description(), served.swarm().inputs.json_schema());
    let goal = if served.takes_goal() { "Send the goal as text. " } else { "" };
    let usage = format!(
        "{about}\n{goal}Send the inputs as a data part that fits this JSON Schema: {inputs}"
    );
    let modes = ["application/json", "text/plain"];
    json!({
        "name": name,
        "description": about,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{
            "url": format!("{origin}/a2a/{}", utf8_percent_encode(name, SEGMENT)),
            "protocolBinding": a2a::TRANSPORT_PROTOCOL_JSONRPC,
            "protocolVersion": a2a::VERSION,
        }],
        "capabilities": { "streaming": true, "pushNotifications": false },
        "securitySchemes": { "token": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
        "securityRequirements": [{ "schemes": { "token": { "list": [] } } }],
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [{ "id": name, "name": name, "description": usage, "tags": ["swarm"] }],
    })
}

pub(super) fn invalid(why: impl ToString) -> A2AError {
    A2AError::invalid_params(why.to_string())
}

/// A message's text, and its one data part.
fn contents(message: &Message) -> Result<(String, Option<Value>), A2AError> {
    let (mut texts, mut data) = (Vec::new(), None);
    for part in &message.parts {
        match &part.content {
            PartContent::Text(text) => texts.push(text.as_str()),
            PartContent::Data(given) if data.is_none() => {
                data = Some(value::with_integers(given.clone()));
            }
            PartContent::Data(_) => {
                return Err(invalid("a message has one data part"));
            }
            _ => return Err(A2AError::content_type_not_supported()),
        }
    }
    Ok((texts.join("\n"), data))
}

/// Text is the inputs as JSON, or else the one input that there is to give.
fn inputs_in(text: &str, inputs: &Inputs) -> Result<Value, A2AError> {
    let schema = inputs.json_schema();
    let required = schema["required"].as_array().into_iter().flatten();
    let required = Vec::from_iter(required.filter_map(Value::as_str));
    match (skep_protocol::json::read(text), &required[..], &Vec::from_iter(inputs.names())[..]) {
        (Ok(given @ Value::Object(_)), ..) => Ok(given),
        (_, [only], _) | (_, _, [only]) if !text.is_empty() => {
            let given = inputs.read(only, text).map_err(invalid)?;
            Ok(json!({ *only: given }))
        }
        _ => Ok(json!({})),
    }
}

/// The same message starts no second run. A context is a thread of the caller's own.
pub(super) fn submission(
    served: &Served,
    caller: &Caller,
    message: Message,
) -> Result<Submission, A2AError> {
    let (text, data) = contents(&message)?;
    if message.message_id.is_empty() {
        return Err(invalid("a message needs a `messageId`"));
    }
    let id = caller.run_id(&json!([served.handle, message.message_id]).to_string());
    let inputs = match data {
        Some(inputs) => inputs,
        None if served.takes_goal() => json!({}),
        None => inputs_in(&text, &served.swarm().inputs)?,
    };
    let context = message.context_id.filter(|context| !context.is_empty());
    let context =
        context.or_else(|| served.takes_goal().then(|| id.to_string())).map(Key::try_from);
    let context = context.transpose().map_err(|why| invalid(format!("`contextId`: {why}")))?;
    let thread = context.map(|context| format!("{}{context}", caller.mark()));
    Ok(Submission { id, inputs, goal: served.takes_goal().then_some(text), thread })
}

/// Nothing but a plain yes approves.
pub(super) fn reply(message: &Message) -> Result<Reply, A2AError> {
    let (text, data) = contents(message)?;
    if let Some(data) = data {
        return serde_json::from_value(data).map_err(invalid);
    }
    let is_gap = |c: char| c.is_whitespace() || ",.:;!".contains(c);
    let (word, note) = text.trim().split_once(is_gap).unwrap_or((text.trim(), ""));
    let note = Some(note.trim_start_matches(is_gap).to_owned()).filter(|note| !note.is_empty());
    match word.to_lowercase().as_str() {
        word @ ("yes" | "no") => {
            Ok(Reply { task: None, id: None, approved: word == "yes", note, value: None })
        }
        _ => {
            Err(invalid("begin an answer with yes or no, or send {approved, note, value} as data"))
        }
    }
}

pub(super) fn task(run: &Run, report: Report) -> Task {
    let Report { status, result, summary, error, questions, .. } = run.for_agents(report);
    let thread = run.opening().thread.as_ref();
    let thread = thread.and_then(|thread| thread.name.strip_prefix(OWNED_MARK)?.split_once(':'));
    let id = run.id().to_string();
    let context_id = thread.map_or_else(|| id.clone(), |(_, context)| context.into());
    let (state, said) = match (status, &questions[..]) {
        (Status::Cancelled, _) => (TaskState::Canceled, None),
        (ended, _) if ended.is_final() && error.is_some() => (TaskState::Failed, error),
        (ended, _) if ended.is_final() => (TaskState::Completed, summary),
        (Status::Waiting, [only]) => (TaskState::InputRequired, Some(only.question.clone())),
        (Status::Waiting, [_, ..]) => {
            let lines = questions.iter().map(|open| format!("{}: {}", open.task, open.question));
            (TaskState::InputRequired, Some(Vec::from_iter(lines).join("\n")))
        }
        _ => (TaskState::Working, None),
    };
    let askers = Vec::from_iter(questions.iter().map(|question| &question.task));
    let message = said.map(|text| Message {
        message_id: value::digest((&id, &text, askers)),
        task_id: Some(id.clone()),
        context_id: Some(context_id.clone()),
        ..Message::new(Role::Agent, vec![Part::text(text)])
    });
    let artifact = Artifact {
        artifact_id: "result".into(),
        name: Some("result".into()),
        description: None,
        // A2A's data is Protocol Buffers', whose numbers are all doubles.
        parts: vec![result.as_str().map_or_else(
            || Part::data(value::with_integers_in(Value::clone(&result), &value::DOUBLE_INTEGERS)),
            Part::text,
        )],
        metadata: None,
        extensions: None,
    };
    let artifacts = (!result.is_null()).then(|| vec![artifact]);
    let status = TaskStatus { state, message, timestamp: None };
    Task { id, context_id, status, artifacts, history: None, metadata: None }
}

/// What a stream says of a task that has settled.
pub(super) fn updates(task: Task) -> Vec<StreamResponse> {
    let Task { id: task_id, context_id, status, artifacts, .. } = task;
    let made = |artifact| TaskArtifactUpdateEvent {
        task_id: task_id.clone(),
        context_id: context_id.clone(),
        artifact,
        append: None,
        last_chunk: Some(true),
        metadata: None,
    };
    let mut updates = Vec::from_iter(
        artifacts.into_iter().flatten().map(made).map(StreamResponse::ArtifactUpdate),
    );
    let last = TaskStatusUpdateEvent { task_id, context_id, status, metadata: None };
    updates.push(StreamResponse::StatusUpdate(last));
    updates
}
