//! OpenAI's Responses API, with nothing stored on its side.
//!
//! A [`Part::Opaque`] of this wire is a whole item, such as reasoning. One without a `type` has the
//! other fields, such as `id` and `phase`, of the message or the call that follows it.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Draft, Ending, Flow, Reader, Request, Wire, parse, put};
use crate::{Attachment, ModelError, Part, Tokens, Turn, refusal, schema};

pub(super) fn body(request: &Request<'_>) -> Value {
    let Request { settings, prompt, quirks, .. } = request;
    let input = Value::from_iter(request.turns().flat_map(|(at, turn)| items(request, at, turn)));
    let mut body = json!({ "model": settings.name, "input": input, "stream": quirks.takes("stream"), "store": false });
    // OpenAI sends this unasked, but Azure's older versions do not.
    put(
        &mut body,
        "include",
        quirks.takes("encrypted").then(|| vec!["reasoning.encrypted_content"]),
    );
    put(&mut body, "instructions", prompt.system.clone());
    let tools = Vec::from_iter(request.tools.0.iter().map(|tool| {
        // Without `strict: false`, the API makes every argument required, and models fill them with blanks.
        let mut function = json!({ "type": "function", "name": tool.name, "parameters": tool.schema, "strict": false });
        put(&mut function, "description", tool.own.description.clone());
        function
    }));
    put(&mut body, "tools", Some(tools).filter(|tools| !tools.is_empty()));
    if let Some(schema) = request.schema() {
        body["text"]["format"] = schema::for_openai(schema);
        body["text"]["format"]["type"] = "json_schema".into();
    }
    put(&mut body, "temperature", request.temperature());
    put(&mut body, "reasoning", settings.effort.map(|effort| json!({ "effort": effort })));
    put(&mut body, "max_output_tokens", settings.max_tokens);
    body
}

fn items(request: &Request<'_>, at: usize, turn: &Turn) -> Vec<Value> {
    match turn {
        Turn::User(text) => vec![json!({ "role": "user", "content": text })],
        Turn::Model(reply) => output(request.parts(at, reply)),
        Turn::Results(results) => results
            .iter()
            .map(|(call, result)| json!({ "type": "function_call_output", "call_id": call.id, "output": result }))
            .collect(),
        Turn::Shown(files) => {
            vec![json!({ "role": "user", "content": Value::from_iter(files.iter().flat_map(attachment)) })]
        }
    }
}

fn attachment(file: &Attachment) -> [Value; 2] {
    let shown = match file.is_image() {
        true => json!({ "type": "input_image", "image_url": file.data_url(), "detail": "auto" }),
        false => {
            json!({ "type": "input_file", "filename": file.name, "file_data": file.data_url() })
        }
    };
    [json!({ "type": "input_text", "text": file.caption() }), shown]
}

fn output(parts: Vec<Part>) -> Vec<Value> {
    let (mut items, mut fields) = (Vec::new(), None);
    for part in parts {
        let mut item = match part {
            Part::Opaque { value, .. } if value.get("type").is_none() => {
                fields = Some(value);
                continue;
            }
            Part::Opaque { value, .. } => value,
            Part::Call(call) => {
                json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.args.to_string() })
            }
            Part::Text(text) | Part::Commentary(text) if fields.is_some() => {
                let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
                json!({ "type": "message", "role": "assistant", "content": content })
            }
            Part::Text(text) => json!({ "role": "assistant", "content": text }),
            Part::Commentary(text) => {
                json!({ "role": "assistant", "content": text, "phase": "commentary" })
            }
            Part::Reasoning(_) | Part::Signature(_) => continue,
        };
        if let Some(fields) = fields.take() {
            json_patch::merge(&mut item, &fields);
        }
        items.push(item);
    }
    items
}

/// An event, or a whole response.
#[derive(Deserialize)]
struct Piece {
    #[serde(rename = "type")]
    kind: Option<String>,
    item: Option<Item>,
    response: Option<Response>,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Item>>,
    error: Option<Value>,
    incomplete_details: Option<Incomplete>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: u64,
    input_tokens_details: Option<super::InputDetails>,
    output_tokens: u64,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message {
        content: Vec<Content>,
        #[serde(flatten)]
        fields: Map<String, Value>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        #[serde(default)]
        arguments: Value,
        #[serde(flatten)]
        fields: Map<String, Value>,
    },
    #[serde(untagged)]
    Other(Value),
}

#[derive(Deserialize)]
struct Content {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Default)]
pub(super) struct Assembly {
    has_begun: bool,
    items: Vec<Item>,
    tokens: Tokens,
    ending: Option<Ending>,
}

impl Assembly {
    fn update(&mut self, response: Response) -> Result<Flow, ModelError> {
        if let Some(error) = response.error {
            return Err(refusal::of_error(&error));
        }
        let Some(status) = response.status else { return Ok(Flow::More) };
        self.has_begun = true;
        let reason = response.incomplete_details.and_then(|details| details.reason);
        self.ending = Some(match (status.as_str(), reason.as_deref()) {
            ("queued" | "in_progress", _) => return Ok(Flow::More),
            ("completed", _) => Ending::Good,
            (_, Some("max_output_tokens")) => Ending::CutOff,
            (_, Some(reason @ "content_filter")) => Ending::filtered(reason),
            (status, reason) => Ending::Unknown(reason.unwrap_or(status).into()),
        });
        if let Some(usage) = response.usage {
            self.tokens = usage
                .input_tokens_details
                .unwrap_or_default()
                .tokens(usage.input_tokens, usage.output_tokens);
        }
        // Some servers leave out here what they have streamed.
        if let Some(items) = response.output.filter(|items| items.len() >= self.items.len()) {
            self.items = items;
        }
        Ok(Flow::End)
    }
}

impl Reader for Assembly {
    fn take(&mut self, piece: Value) -> Result<Flow, ModelError> {
        let Piece { kind, item, response } =
            Piece::deserialize(&piece).map_err(ModelError::not_a_reply)?;
        match (kind.as_deref(), response) {
            (None, _) => return self.update(parse(piece)?),
            (Some("error"), _) => return Err(refusal::of_error(&piece)),
            (Some("response.output_item.done"), _) => self.items.extend(item),
            (_, Some(response)) => return self.update(response),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(self: Box<Self>) -> Option<Draft> {
        let Self { has_begun, items, tokens, ending } = *self;
        let mut draft = Draft { tokens, ending, ..Draft::default() };
        let opaque = |value| Part::Opaque { wire: Wire::Responses, value };
        for item in items {
            match item {
                Item::Message { content, fields } => {
                    if let Some(words) = content.iter().find_map(|content| content.refusal.as_ref())
                    {
                        draft.ending = Some(Ending::refused(words));
                    }
                    let is_commentary =
                        fields.get("phase").is_some_and(|phase| phase == "commentary");
                    let text = content.into_iter().filter_map(|content| content.text).collect();
                    let said =
                        if is_commentary { Part::Commentary(text) } else { Part::Text(text) };
                    draft.parts.extend([opaque(fields.into()), said]);
                }
                Item::FunctionCall { call_id, name, arguments, fields } => {
                    draft.parts.push(opaque(fields.into()));
                    draft.call(call_id, name, arguments);
                }
                Item::Other(item) => draft.parts.push(opaque(item)),
            }
        }
        has_begun.then_some(draft)
    }
}
