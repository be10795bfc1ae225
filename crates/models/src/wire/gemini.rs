//! Gemini's `generateContent`. A signature belongs to the part that follows it.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Draft, Ending, Flow, Reader, Request, Wire, parse, put};
use crate::{ModelError, Part, Tokens, ToolCall, Turn};

pub(super) fn body(request: &Request<'_>) -> Value {
    let Request { settings, prompt, .. } = request;
    let contents = Value::from_iter(request.turns().map(|(at, turn)| content(request, at, turn)));
    let mut body = json!({ "contents": contents });
    let system = prompt.system.as_ref().map(|system| json!({ "parts": [{ "text": system }] }));
    put(&mut body, "systemInstruction", system);
    let tools = Vec::from_iter(request.tools.0.iter().map(|tool| {
        let mut function = json!({ "name": tool.name, "parametersJsonSchema": tool.schema });
        put(&mut function, "description", tool.own.description.clone());
        function
    }));
    put(
        &mut body,
        "tools",
        (!tools.is_empty()).then(|| json!([{ "functionDeclarations": tools }])),
    );
    let mut config = Value::Null;
    put(&mut config, "temperature", request.temperature());
    put(&mut config, "maxOutputTokens", settings.max_tokens);
    let thinking =
        settings.effort.map(|effort| json!({ "thinkingLevel": effort.to_string().to_uppercase() }));
    put(&mut config, "thinkingConfig", thinking);
    put(&mut config, "responseMimeType", request.schema().and(Some("application/json")));
    put(&mut config, "responseJsonSchema", request.schema().cloned());
    put(&mut body, "generationConfig", Some(config).filter(Value::is_object));
    body
}

/// A call has an id only if Gemini gave it one.
fn naming(call: &ToolCall, field: &str, value: Value) -> Value {
    let mut named = json!({ "name": call.name, field: value });
    put(&mut named, "id", Some(call.id.as_str()).filter(|id| !id.is_empty()));
    named
}

fn content(request: &Request<'_>, at: usize, turn: &Turn) -> Value {
    let parts: Vec<Value> = match turn {
        Turn::User(text) => vec![json!({ "text": text })],
        Turn::Model(reply) => {
            return json!({ "role": "model", "parts": output(request.parts(at, reply)) });
        }
        Turn::Results(results) => results
            .iter()
            .map(|(call, result)| {
                naming(&request.tools.outward(call), "response", json!({ "output": result }))
            })
            .map(|response| json!({ "functionResponse": response }))
            .collect(),
        Turn::Shown(files) => files
            .iter()
            .flat_map(|file| {
                let data = json!({ "mimeType": file.media_type, "data": file.base64 });
                [json!({ "text": file.caption() }), json!({ "inlineData": data })]
            })
            .collect(),
    };
    json!({ "role": "user", "parts": parts })
}

fn output(parts: Vec<Part>) -> Vec<Value> {
    let (mut written, mut signature) = (Vec::new(), None);
    for part in parts {
        let mut next = match part {
            Part::Signature(own) => {
                signature = Some(own);
                continue;
            }
            Part::Text(text) | Part::Commentary(text) => json!({ "text": text }),
            Part::Reasoning(text) => json!({ "text": text, "thought": true }),
            Part::Call(call) => json!({ "functionCall": naming(&call, "args", call.args.clone()) }),
            Part::Opaque { value, .. } => value,
        };
        put(&mut next, "thoughtSignature", signature.take());
        written.push(next);
    }
    written
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk {
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
    block_reason_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    prompt_token_count: u64,
    tool_use_prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
    cached_content_token_count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    index: u64,
    content: Content,
    finish_reason: Option<String>,
    finish_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: Vec<Piece>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Piece {
    text: Option<String>,
    #[serde(default)]
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<FunctionCall>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall {
    id: String,
    name: String,
    args: Value,
}

#[derive(Default)]
pub(super) struct Assembly(Option<Draft>);

fn ending(reason: String, message: Option<String>) -> Ending {
    let told = message.map_or_else(|| reason.clone(), |message| format!("{reason}: {message}"));
    match reason.as_str() {
        "STOP" => Ending::Good,
        "MAX_TOKENS" | "CONTINUATION" => Ending::CutOff,
        "SAFETY" | "RECITATION" | "LANGUAGE" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII"
        | "ESCALATION" | "MODEL_ARMOR" => Ending::filtered(&told),
        "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" => {
            Ending::Flawed(format!(
                "no tool was called ({})",
                skep_protocol::text::head(&told, 500)
            ))
        }
        _ => Ending::Unknown(told),
    }
}

impl Reader for Assembly {
    fn take(&mut self, piece: Value) -> Result<Flow, ModelError> {
        let Chunk { candidates, prompt_feedback, usage_metadata } = parse(piece)?;
        if candidates.is_none() && prompt_feedback.is_none() && usage_metadata.is_none() {
            return Ok(Flow::More);
        }
        let draft = self.0.get_or_insert_default();
        if let Some(usage) = usage_metadata {
            let input = usage.prompt_token_count + usage.tool_use_prompt_token_count;
            let output = usage.candidates_token_count + usage.thoughts_token_count;
            draft.tokens = Tokens {
                input,
                output,
                cached: usage.cached_content_token_count,
                cache_written: 0,
            };
        }
        if let Some(Feedback { block_reason: Some(reason), block_reason_message }) = prompt_feedback
        {
            draft.ending = Some(Ending::Blocked(block_reason_message.unwrap_or(reason)));
        }
        for candidate in candidates.into_iter().flatten().filter(|candidate| candidate.index == 0) {
            for piece in candidate.content.parts {
                let is_signed = piece.thought_signature.is_some();
                draft.parts.extend(piece.thought_signature.map(Part::Signature));
                match (piece.function_call, piece.text) {
                    (Some(FunctionCall { id, name, args }), _) => draft.call(id, name, args),
                    (_, Some(text)) if piece.thought => draft.parts.push(Part::Reasoning(text)),
                    // A signature may come on a text that is empty.
                    (_, Some(text)) if is_signed => draft.parts.push(Part::Text(text)),
                    (_, Some(text)) => draft.text(text),
                    _ if piece.other.is_empty() && !is_signed => {}
                    _ => draft
                        .parts
                        .push(Part::Opaque { wire: Wire::Gemini, value: piece.other.into() }),
                }
            }
            if let Some(reason) = candidate.finish_reason {
                draft.ending = Some(ending(reason, candidate.finish_message));
            }
        }
        Ok(Flow::More)
    }

    fn finish(self: Box<Self>) -> Option<Draft> {
        self.0
    }
}
