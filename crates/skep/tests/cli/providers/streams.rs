//! The same two replies on each wire, streamed. The first thinks, remarks and calls `sky` for Oslo,
//! and the second says "A coat." Each takes 10 tokens in and 5 out. The official SDKs check them.

use serde_json::{Value, json};

use super::Wire;

const ARGUMENTS: [&str; 2] = [r#"{"city":"#, r#""Oslo"}"#];
const ANSWER: [&str; 2] = ["A co", "at."];
const REMARK: &str = "Let me look.";

impl Wire {
    pub(super) fn streams(self) -> [Vec<Value>; 2] {
        match self {
            Self::Messages => messages(),
            Self::ChatCompletions => chat_completions(),
            Self::Responses => responses(),
            Self::Gemini => gemini(),
        }
    }
}

fn messages() -> [Vec<Value>; 2] {
    let reply = |blocks: Vec<(Value, Vec<Value>)>, stop: &str| {
        let usage = json!({ "input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 1 });
        let message = json!({ "id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage });
        let mut events =
            vec![json!({ "type": "message_start", "message": message }), json!({ "type": "ping" })];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(
                json!({ "type": "content_block_start", "index": index, "content_block": block }),
            );
            events.extend(deltas.iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ));
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": 5 } }));
        events.push(json!({ "type": "message_stop" }));
        events
    };
    let text = |pieces: &[&str]| {
        let deltas = pieces.iter().map(|text| json!({ "type": "text_delta", "text": text }));
        (json!({ "type": "text", "text": "" }), deltas.collect())
    };
    let thinking = vec![
        json!({ "type": "thinking_delta", "thinking": "Hm." }),
        json!({ "type": "signature_delta", "signature": "c2ln" }),
    ];
    let input = ARGUMENTS.map(|piece| json!({ "type": "input_json_delta", "partial_json": piece }));
    let blocks = vec![
        (json!({ "type": "thinking", "thinking": "", "signature": "" }), thinking),
        (json!({ "type": "redacted_thinking", "data": "aGlkZGVu" }), Vec::new()),
        text(&[REMARK]),
        (json!({ "type": "tool_use", "id": "toolu_1", "name": "sky", "input": {} }), input.into()),
    ];
    [reply(blocks, "tool_use"), reply(vec![text(&ANSWER)], "end_turn")]
}

fn chat_completions() -> [Vec<Value>; 2] {
    let reply = |deltas: Vec<Value>, finish: &str| {
        let chunk = |choices: Value, usage: Value| json!({ "id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, "usage": usage });
        let piece = |delta: Value, finish: Option<&str>| {
            chunk(json!([{ "index": 0, "delta": delta, "finish_reason": finish }]), Value::Null)
        };
        let mut events = vec![piece(json!({ "role": "assistant" }), None)];
        events.extend(deltas.into_iter().map(|delta| piece(delta, None)));
        events.push(piece(json!({}), Some(finish)));
        events.push(chunk(
            json!([]),
            json!({ "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "prompt_tokens_details": { "cached_tokens": 7 } }),
        ));
        events
    };
    let opening = json!({ "index": 0, "id": "call_1", "type": "function", "function": { "name": "sky", "arguments": "" } });
    let mut calling = vec![json!({ "content": REMARK }), json!({ "tool_calls": [opening] })];
    calling.extend(ARGUMENTS.map(
        |piece| json!({ "tool_calls": [{ "index": 0, "function": { "arguments": piece } }] }),
    ));
    [
        reply(calling, "tool_calls"),
        reply(ANSWER.map(|text| json!({ "content": text })).into(), "stop"),
    ]
}

fn responses() -> [Vec<Value>; 2] {
    let reply = |items: Vec<Value>| {
        let mut response = json!({
            "id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "in_progress",
            "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        });
        let mut events = vec![json!({ "type": "response.created", "response": response })];
        for (index, item) in items.iter().enumerate() {
            events.extend(["added", "done"].map(|stage| json!({ "type": format!("response.output_item.{stage}"), "output_index": index, "item": item })));
        }
        (response["status"], response["output"]) = ("completed".into(), items.into());
        response["usage"] = json!({
            "input_tokens": 10, "output_tokens": 5, "total_tokens": 15,
            "input_tokens_details": { "cached_tokens": 7, "cache_write_tokens": 0 }, "output_tokens_details": { "reasoning_tokens": 1 },
        });
        events.push(json!({ "type": "response.completed", "response": response }));
        for (number, event) in events.iter_mut().enumerate() {
            event["sequence_number"] = number.into();
        }
        events
    };
    let message = |text: &str, phase: &str| {
        let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
        json!({ "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": phase, "content": content })
    };
    let calling = vec![
        json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln" }),
        message(REMARK, "commentary"),
        json!({ "type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "sky", "arguments": ARGUMENTS.concat() }),
    ];
    [reply(calling), reply(vec![message(&ANSWER.concat(), "final_answer")])]
}

fn gemini() -> [Vec<Value>; 2] {
    let reply = |parts: [Value; 2]| {
        let mut events = parts.map(
            |part| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] } }] }),
        );
        events[1]["candidates"][0]["finishReason"] = "STOP".into();
        events[1]["usageMetadata"] = json!({ "promptTokenCount": 10, "cachedContentTokenCount": 7, "candidatesTokenCount": 3, "thoughtsTokenCount": 2 });
        events.into()
    };
    let call = json!({ "functionCall": { "name": "sky", "args": { "city": "Oslo" } }, "thoughtSignature": "c2ln" });
    [reply([json!({ "text": REMARK }), call]), reply(ANSWER.map(|text| json!({ "text": text })))]
}
