//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Draft, Ending, Flow, Reader, Request, Wire, parse, put};
use crate::{Attachment, ModelError, Part, Tokens, Turn, schema};

/// The API needs a limit. Every current model takes the first, and some other servers only the second.
const MAX_TOKENS: [u32; 2] = [64_000, 8192];

pub(super) fn body(request: &Request<'_>) -> Value {
    let Request { settings, prompt, quirks, .. } = request;
    let cache = quirks.takes("cache_control").then(|| json!({ "type": "ephemeral" }));
    let mut messages = Vec::from_iter(request.turns().map(|(at, turn)| message(request, at, turn)));
    let last_block =
        messages.last_mut().and_then(|last| last["content"].as_array_mut()?.last_mut());
    if let Some(block) = last_block.filter(|_| request.may_continue()) {
        put(block, "cache_control", cache.clone());
    }
    let usual = MAX_TOKENS[usize::from(!quirks.takes("max_tokens"))];
    let max_tokens = settings.max_tokens.unwrap_or(usual);
    let mut body = json!({ "model": settings.name, "max_tokens": max_tokens, "stream": true, "messages": messages });
    // The tools stand before the system prompt, so a mark on the later of them caches both for other tasks.
    let mut tools = Vec::from_iter(request.tools.0.iter().map(|tool| {
        let mut offered = json!({ "name": tool.name, "input_schema": tool.schema });
        put(&mut offered, "description", tool.own.description.clone());
        offered
    }));
    let mut system = prompt.system.as_deref().filter(|system| !system.trim().is_empty()).map(text);
    if let Some(shared) = system.as_mut().or(tools.last_mut()) {
        put(shared, "cache_control", cache);
    }
    put(&mut body, "system", system.map(|block| vec![block]));
    put(&mut body, "tools", Some(tools).filter(|tools| !tools.is_empty()));
    put(&mut body, "temperature", request.temperature());
    if let Some(effort) = settings.effort {
        body["output_config"]["effort"] = json!(effort);
    }
    if let Some(schema) = request.schema() {
        body["output_config"]["format"] =
            json!({ "type": "json_schema", "schema": schema::for_anthropic(schema) });
    }
    body
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn message(request: &Request<'_>, at: usize, turn: &Turn) -> Value {
    let content: Vec<Value> = match turn {
        Turn::User(words) => vec![text(words)],
        Turn::Model(reply) => return json!({ "role": "assistant", "content": blocks(request.parts(at, reply)) }),
        Turn::Results(results) => results
            .iter()
            .map(|(call, result)| json!({ "type": "tool_result", "tool_use_id": call.id, "content": result }))
            .collect(),
        Turn::Shown(files) => files.iter().flat_map(attachment).collect(),
    };
    json!({ "role": "user", "content": content })
}

fn attachment(file: &Attachment) -> [Value; 2] {
    let kind = if file.is_image() { "image" } else { "document" };
    let source = json!({ "type": "base64", "media_type": file.media_type, "data": file.base64 });
    [text(&file.caption()), json!({ "type": kind, "source": source })]
}

fn blocks(parts: Vec<Part>) -> Vec<Value> {
    let (mut blocks, mut signature) = (Vec::new(), None);
    for part in parts {
        match part {
            Part::Signature(next) => signature = Some(next),
            Part::Reasoning(thinking) => blocks.extend(signature.take().map(
                |signature| json!({ "type": "thinking", "thinking": thinking, "signature": signature }),
            )),
            // The API refuses a block of nothing but white space, though its models write them.
            Part::Text(words) | Part::Commentary(words) => {
                blocks.extend((!words.trim().is_empty()).then(|| text(&words)));
            }
            Part::Call(call) => {
                blocks.push(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.args }));
            }
            Part::Opaque { value, .. } => blocks.push(value),
        }
    }
    blocks
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Message(Message),
    MessageStart {
        message: Message,
    },
    ContentBlockStart {
        index: usize,
        content_block: Block,
    },
    ContentBlockDelta {
        index: usize,
        delta: Delta,
    },
    MessageDelta {
        delta: Message,
        usage: Option<Usage>,
    },
    MessageStop,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    content: Vec<Block>,
    stop_reason: Option<String>,
    stop_details: Option<StopDetails>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct StopDetails {
    explanation: Option<String>,
    category: Option<String>,
}

/// Each count is a total so far, and those of the cache are not part of `input_tokens`.
#[derive(Default, Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
        #[serde(default)]
        signature: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Value,
    },
    /// Redacted thinking is one of these.
    #[serde(untagged)]
    Other(Map<String, Value>),
}

#[derive(Deserialize)]
struct Delta {
    #[serde(alias = "thinking")]
    text: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
}

#[derive(Default)]
pub(super) struct Assembly {
    has_begun: bool,
    /// Each block has the text of its input, if that came in pieces.
    blocks: BTreeMap<usize, (Block, String)>,
    usage: Usage,
    ending: Option<Ending>,
}

impl Assembly {
    fn update(&mut self, Message { content, stop_reason, stop_details, usage }: Message) {
        self.has_begun = true;
        self.blocks.extend(content.into_iter().map(|block| (block, String::new())).enumerate());
        let (new, known) = (usage.unwrap_or_default(), &self.usage);
        self.usage = Usage {
            input_tokens: new.input_tokens.max(known.input_tokens),
            cache_creation_input_tokens: new
                .cache_creation_input_tokens
                .max(known.cache_creation_input_tokens),
            cache_read_input_tokens: new.cache_read_input_tokens.max(known.cache_read_input_tokens),
            output_tokens: new.output_tokens.max(known.output_tokens),
        };
        let Some(reason) = stop_reason else { return };
        self.ending = Some(match reason.as_str() {
            "end_turn" | "tool_use" | "stop_sequence" => Ending::Good,
            "max_tokens" => Ending::CutOff,
            "refusal" => {
                let words =
                    stop_details.and_then(|details| details.explanation.or(details.category));
                Ending::refused(words.as_deref().unwrap_or("it gave no reason"))
            }
            "pause_turn" | "model_context_window_exceeded" | "schema_enforcement_failed" => {
                Ending::Flawed(format!("the reply stopped before its end (`{reason}`)"))
            }
            _ => Ending::Unknown(reason),
        });
    }

    fn extend(&mut self, index: usize, delta: Delta) -> Option<()> {
        let (block, input) = self.blocks.get_mut(&index)?;
        input.extend(delta.partial_json);
        match block {
            Block::Text { text } => text.extend(delta.text),
            Block::Thinking { thinking, signature } => {
                thinking.extend(delta.text);
                signature.extend(delta.signature);
            }
            Block::ToolUse { .. } | Block::Other(_) => {}
        }
        Some(())
    }
}

impl Reader for Assembly {
    fn take(&mut self, piece: Value) -> Result<Flow, ModelError> {
        match parse(piece)? {
            Event::Message(message) | Event::MessageStart { message } => self.update(message),
            Event::MessageDelta { delta, usage } => self.update(Message { usage, ..delta }),
            Event::ContentBlockStart { index, content_block } => {
                self.blocks.insert(index, (content_block, String::new()));
            }
            Event::ContentBlockDelta { index, delta } => self
                .extend(index, delta)
                .ok_or_else(|| ModelError::broken_off("a block went on that had not begun"))?,
            Event::MessageStop => return Ok(Flow::End),
            Event::Other => {}
        }
        Ok(Flow::More)
    }

    fn finish(self: Box<Self>) -> Option<Draft> {
        let Self { has_begun, blocks, usage, ending } = *self;
        let input =
            [usage.input_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens];
        let tokens = Tokens {
            input: input.into_iter().flatten().sum(),
            output: usage.output_tokens.unwrap_or(0),
            cached: usage.cache_read_input_tokens.unwrap_or(0),
            cache_written: usage.cache_creation_input_tokens.unwrap_or(0),
        };
        let mut draft = Draft { tokens, ending, ..Draft::default() };
        for (block, streamed) in blocks.into_values() {
            match block {
                Block::Text { text } => draft.text(text),
                Block::Thinking { thinking, signature } => {
                    draft.parts.extend([Part::Signature(signature), Part::Reasoning(thinking)]);
                }
                Block::ToolUse { id, name, input } => {
                    draft.call(id, name, if streamed.is_empty() { input } else { streamed.into() });
                }
                Block::Other(block) => {
                    let mut value = Value::from(block);
                    put(&mut value, "input", skep_protocol::json::read::<Value>(streamed).ok());
                    draft.parts.push(Part::Opaque { wire: Wire::Messages, value });
                }
            }
        }
        has_begun.then_some(draft)
    }
}
