//! Each provider's wire: a tool call, its result, the key and the token counts.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Request, Server, calls, says};

/// Runs one tool loop, and returns the two requests.
fn converse(provider: &str, script: [Answer; 2]) -> Vec<Request> {
    let server = Server::playing(script);
    let base = if provider == "openai" { format!("{}/v1", server.url) } else { server.url.clone() };
    let project = Project::new(&format!(
        "
        models: {{ default: {{ provider: {provider}, name: m, base_url: '{base}', key_env: KEY }} }}
        agents:
          sky: {{ command: [echo, drizzle], output: text, description: The weather. }}
          writer: {{ model: default, instructions: Be brief., tools: [sky] }}
        steps: {{ s: {{ agent: writer, task: 'Pack what?' }} }}"
    ))
    .with("KEY", "test-key");
    let outcome = project.run(&[], 0);
    assert_eq!(
        json!([outcome["result"]["s"], outcome["tokens"]]),
        json!(["A coat.", { "input": 20, "output": 10 }])
    );
    server.requests()
}

#[test]
fn openai_and_ollama() {
    for provider in ["openai", "ollama"] {
        let requests = converse(provider, [calls("sky", r#"{"city":"Oslo"}"#), says("A coat.")]);
        assert_has(
            &requests[0].head,
            &["post /v1/chat/completions ", "authorization: bearer test-key"],
        );
        insta::allow_duplicates!(insta::assert_snapshot!(
            "openai",
            format!("{:#}", requests[1].body)
        ));
    }
}

#[test]
fn anthropic() {
    let reply = |content: Value, stop| {
        let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
        Answer::Body(
            json!({ "type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage }),
        )
    };
    let call = json!([{ "type": "tool_use", "id": "toolu_1", "name": "sky", "input": { "city": "Oslo" } }]);
    let requests = converse(
        "anthropic",
        [
            reply(call, "tool_use"),
            reply(json!([{ "type": "text", "text": "A coat." }]), "end_turn"),
        ],
    );
    assert_has(
        &requests[0].head,
        &["post /v1/messages ", "x-api-key: test-key", "anthropic-version: "],
    );
    insta::assert_snapshot!(format!("{:#}", requests[1].body));
}

#[test]
fn gemini() {
    let reply = |part: Value| {
        let usage =
            json!({ "promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15 });
        let candidate =
            json!({ "finishReason": "STOP", "content": { "role": "model", "parts": [part] } });
        Answer::Body(json!({ "candidates": [candidate], "usageMetadata": usage }))
    };
    let call = json!({ "functionCall": { "name": "sky", "args": { "city": "Oslo" } }, "thoughtSignature": "c2ln" });
    let requests = converse("gemini", [reply(call), reply(json!({ "text": "A coat." }))]);
    assert_has(
        &requests[0].head,
        &["post /v1beta/models/m:generatecontent ", "x-goog-api-key: test-key"],
    );
    insta::assert_snapshot!(format!("{:#}", requests[1].body));
}

#[test]
fn the_model_flag_overrides_the_file_and_leaves_its_key_behind() {
    let server = Server::playing([says("Hi.")]);
    let project = Project::new(
        "
        models: { default: { provider: anthropic, name: big, key_env: KEY } }
        agents: { writer: { model: default } }
        steps: { s: { agent: writer, task: Greet } }",
    )
    .with("KEY", "test-key");
    project.run(&["--model", "ollama/small", "--base-url", &server.url], 0);
    let request = &server.requests()[0];
    assert!(request.body["model"] == "small" && !request.head.contains("test-key"), "{request:?}");
}
