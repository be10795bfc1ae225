//! Each provider's wire: a tool call, its result, the key and the token counts.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Request, Server, calls, says};

/// Runs one tool loop, and returns its requests.
fn converse(provider: &str, script: impl Into<Vec<Answer>>) -> Vec<Request> {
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

fn claude(content: Value, stop: &str) -> Answer {
    let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
    Answer::Body(
        json!({ "type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage }),
    )
}

#[test]
fn anthropic() {
    let call = json!([{ "type": "tool_use", "id": "toolu_1", "name": "sky", "input": { "city": "Oslo" } }]);
    let requests = converse(
        "anthropic",
        [
            claude(call, "tool_use"),
            claude(json!([{ "type": "text", "text": "A coat." }]), "end_turn"),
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

fn refuses(words: &str) -> Answer {
    Answer::Error(400, json!({ "message": words }))
}

#[test]
fn a_model_that_takes_tools_only_at_responses_is_called_there() {
    let reply = |output: Value| {
        let usage = json!({ "input_tokens": 10, "output_tokens": 5, "total_tokens": 15 });
        Answer::Body(
            json!({ "id": "r", "status": "completed", "model": "m", "output": [output], "usage": usage }),
        )
    };
    let elsewhere = || refuses("To use function tools, use /v1/responses");
    let call =
        json!({ "type": "function_call", "call_id": "c1", "name": "sky", "arguments": "{}" });
    let text =
        json!({ "type": "message", "content": [{ "type": "output_text", "text": "A coat." }] });
    let requests = converse("openai", [elsewhere(), reply(call), elsewhere(), reply(text)]);
    assert_has(&requests[3].head, &["post /v1/responses "]);
    assert_has(&requests[3].body, &["function_call_output", "drizzle"]);
}

#[test]
fn thinking_that_is_refused_is_left_out() {
    let thought = json!({ "type": "thinking", "thinking": "Hm.", "signature": "c2ln" });
    let call = json!({ "type": "tool_use", "id": "toolu_1", "name": "sky", "input": {} });
    let script = [
        claude(json!([thought, call]), "tool_use"),
        refuses("messages.1.content.0: Invalid `signature` in `thinking` block"),
        claude(json!([{ "type": "text", "text": "A coat." }]), "end_turn"),
    ];
    let requests = converse("anthropic", script);
    assert_eq!([1, 2].map(|at| requests[at].body.to_string().contains("c2ln")), [true, false]);
}

#[test]
fn a_schema_that_is_refused_is_left_out_and_a_long_delay_in_the_body_is_not_waited_for() {
    let quota = json!({ "message": "quota", "details": [{ "retryDelay": "3600.5s" }] });
    let server = Server::playing([
        refuses("`minimum` is not supported"),
        says(r#"{"n":2}"#),
        Answer::Error(429, quota),
    ]);
    let project = Project::new(&format!(
        "{}\nagents: {{ w: {{ model: default, output_schema: {{ type: object, properties: {{ n: {{ minimum: 1 }} }} }} }} }}\n\
         steps: {{ s: {{ agent: w, task: Count }} }}",
        server.models()
    ));
    assert_eq!(project.run(&[], 0)["result"]["s"], json!({ "n": 2 }));
    let has_schema = |it: &Request| it.body.get("response_format").is_some();
    assert_eq!(Vec::from_iter(server.requests().iter().map(has_schema)), [true, false]);
    assert_has(project.skep(&["run"]).expect(1).stderr, &["asks to wait 3600 s"]);
}
