//! To and from genai's types.

use genai::chat::{
    self, Binary, ChatMessage, ChatRequest, ChatResponse, ContentPart, MessageContent, StopReason,
    ToolResponse,
};
use serde_json::Value;
use skep_protocol::text;

use crate::{Attachment, Part, Prompt, Reply, Tokens, ToolCall, Turn, digits, schema};

pub(crate) fn request(prompt: &Prompt) -> ChatRequest {
    let mut request = ChatRequest::new(prompt.turns.iter().filter_map(message).collect());
    request.system = prompt.system.clone();
    let tools = prompt.tools.iter().map(|tool| {
        let mut offered =
            chat::Tool::new(tool.name.clone()).with_schema(schema::for_a_tool(&tool.schema));
        offered.description = tool.description.clone();
        offered
    });
    if prompt.tools.is_empty() { request } else { request.with_tools(tools) }
}

/// Removes the model's thinking from a request, and says whether there was any.
pub(crate) fn drop_thinking(request: &mut ChatRequest) -> bool {
    let mut had_any = false;
    for message in &mut request.messages {
        let (thinking, rest): (Vec<_>, Vec<_>) =
            message.content.parts().iter().cloned().partition(|part| {
                matches!(part, ContentPart::ReasoningContent(_) | ContentPart::ThoughtSignature(_))
            });
        had_any |= !thinking.is_empty();
        message.content = MessageContent::from_parts(rest);
    }
    had_any
}

fn message(turn: &Turn) -> Option<ChatMessage> {
    Some(match turn {
        Turn::User(text) => ChatMessage::user(text.as_str()),
        // Providers refuse an empty turn.
        Turn::Model(reply) if reply.calls().next().is_none() && reply.text().is_empty() => {
            return None;
        }
        Turn::Model(reply) => {
            let parts: Vec<_> = reply.parts.iter().cloned().map(content).collect();
            ChatMessage::assistant(MessageContent::from_parts(parts))
        }
        Turn::Shown(attachments) => {
            let parts =
                attachments.iter().cloned().flat_map(|Attachment { name, media_type, base64 }| {
                    let caption = ContentPart::Text(format!("{name}:"));
                    [
                        caption,
                        ContentPart::Binary(Binary::from_base64(media_type, base64, Some(name))),
                    ]
                });
            ChatMessage::user(MessageContent::from_parts(Vec::from_iter(parts)))
        }
        Turn::Results(results) => {
            let response = |(call, result): &(ToolCall, String)| {
                ToolResponse::new(&call.id, result).with_fn_name(&call.name)
            };
            ChatMessage::tool(MessageContent::from_tool_responses(
                results.iter().map(response).collect(),
            ))
        }
    })
}

fn content(part: Part) -> ContentPart {
    match part {
        Part::Text(text) => ContentPart::Text(text),
        Part::Reasoning(text) => ContentPart::ReasoningContent(text),
        Part::Signature(text) => ContentPart::ThoughtSignature(text),
        Part::Call(ToolCall { id, name, args }) => ContentPart::ToolCall(chat::ToolCall {
            call_id: id,
            fn_name: name,
            fn_arguments: args,
            thought_signatures: None,
        }),
    }
}

pub(crate) fn reply(response: ChatResponse, prompt: &Prompt) -> Reply {
    let count = |tokens: Option<i32>| tokens.and_then(|n| n.try_into().ok()).unwrap_or(0);
    let usage = &response.usage;
    let tokens =
        Tokens { input: count(usage.prompt_tokens), output: count(usage.completion_tokens) };
    let reasoning = response.reasoning_content.filter(|_| {
        response.content.contains_tool_call() && !response.content.contains_reasoning_content()
    });
    let parts = response.content.into_parts().into_iter().filter_map(|part| match part {
        ContentPart::Text(text) => Some(Part::Text(text)),
        ContentPart::ReasoningContent(text) => Some(Part::Reasoning(text)),
        ContentPart::ThoughtSignature(text) => Some(Part::Signature(text)),
        ContentPart::ToolCall(call) => Some(Part::Call(ToolCall {
            id: call.call_id,
            name: call.fn_name,
            args: call.fn_arguments,
        })),
        _ => None,
    });
    let parts = reasoning.map(Part::Reasoning).into_iter().chain(parts).collect();
    let mut reply = Reply { parts, tokens, ..Reply::default() };
    let body = response.captured_raw_body.unwrap_or_default();
    let refusal = body["choices"][0]["message"]["refusal"].as_str().filter(|why| !why.is_empty());
    let refusal = refusal.map(|why| format!("the model refused: {}", text::head(why, 500)));
    let rounded = digits::restore(&mut reply.parts, &body, prompt);
    let flaw = match response.stop_reason {
        _ if refusal.is_some() => refusal.as_deref(),
        Some(StopReason::MaxTokens(_)) => {
            Some("the reply was cut off at the token limit (`max_tokens`)")
        }
        Some(StopReason::ContentFilter(_)) => Some("the provider's filter withheld the reply"),
        _ if reply.calls().next().is_none() && reply.text().trim().is_empty() => {
            Some("the reply was empty")
        }
        _ => rounded.as_deref(),
    };
    if let Some(flaw) = flaw {
        // A call that is never made must not stand in the conversation.
        reply.parts.retain(|part| matches!(part, Part::Text(_)));
        reply.flaw = Some(flaw.to_owned());
    }
    reply
}

/// genai rejects a whole OpenAI reply for one call whose arguments are not JSON. That is the
/// model's slip, which it can mend, so it is read here as a flawed reply.
pub(crate) fn malformed_call(body: &Value) -> Option<Reply> {
    let calls = body["choices"][0]["message"]["tool_calls"].as_array()?;
    let flaw = calls.iter().map(|call| &call["function"]).find_map(|function| {
        let arguments = function["arguments"].as_str().unwrap_or_default();
        let why = serde_json::from_str::<Value>(arguments).err()?;
        let (name, arguments) = (&function["name"], text::head(arguments, 500));
        Some(format!(
            "no tool was called: the arguments for {name} are not JSON ({why}): {arguments}"
        ))
    })?;
    let count = |name: &str| body["usage"][name].as_u64().unwrap_or(0);
    let tokens = Tokens { input: count("prompt_tokens"), output: count("completion_tokens") };
    Some(Reply { tokens, flaw: Some(flaw), ..Reply::default() })
}
