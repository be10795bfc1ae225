//! What the user wrote of a model is what goes out.

use serde_json::json;

use super::Wire;
use crate::kit::{Project, assert_has};
use crate::server::{Answer, Server, calls, says};

const GREETER: &str =
    "agents: { writer: { model: default } }\nsteps: { s: { agent: writer, task: Greet } }";

#[test]
fn effort_has_each_wires_own_spelling() {
    let places = [
        "/output_config/effort",
        "/reasoning_effort",
        "/reasoning/effort",
        "/generationConfig/thinkingConfig/thinkingLevel",
    ];
    for (wire, place) in Wire::ALL.into_iter().zip(places) {
        let body = wire.converse("effort: high", wire.script()).remove(0).body;
        let sent = body.pointer(place).and_then(|effort| effort.as_str());
        assert_eq!(sent.map(str::to_lowercase).as_deref(), Some("high"), "{body}");
    }
}

#[test]
fn an_address_of_azure_keeps_its_query_and_a_name_goes_out_as_it_is() {
    let server = Server::playing([says("Hi.")]);
    let model = json!({
        "provider": "openai",
        "name": "team::gpt-high",
        "base_url": format!("{}/openai/deployments/d?api-version=2025-04-01", server.url),
        "headers": { "api-key": "${{ secrets.KEY }}" },
        "params": { "top_k": 3, "stream_options": null },
    });
    Project::new(&format!("models: {{ default: {model} }}\n{GREETER}"))
        .with("KEY", "test-key")
        .run(&[], 0);
    let request = server.requests().remove(0);
    assert_has(
        &request.head,
        &[
            "post /openai/deployments/d/chat/completions?api-version=2025-04-01 ",
            "api-key: test-key",
        ],
    );
    let messages = json!([{ "role": "user", "content": "Greet" }]);
    assert_eq!(
        request.body,
        json!({ "model": "team::gpt-high", "messages": messages, "stream": true, "top_k": 3 })
    );
}

#[test]
fn the_model_flag_overrides_the_file_and_leaves_its_key_behind() {
    let server = Server::playing([says("Hi.")]);
    let models = "models: { default: { provider: anthropic, name: big, key_env: KEY } }";
    let project = Project::new(&format!("{models}\n{GREETER}")).with("KEY", "test-key");
    project.run(&["--model", "ollama/small", "--base-url", &server.url], 0);
    let request = &server.requests()[0];
    assert_has(&request.head, &["post /v1/chat/completions "]);
    assert!(request.body["model"] == "small" && !request.head.contains("test-key"), "{request:?}");
}

#[test]
fn instructions_and_variables_come_from_files() {
    let server = Server::new(|_, _| says("Hi."));
    let agents =
        GREETER.replace("model: default", "model: default, instructions: { file: prompt.md }");
    let project = Project::new(&format!("{}\n{agents}", server.models_with("key_env: KEY")));
    assert_has(project.skep(&["check"]).expect(2).stderr, &["prompt.md"]);
    project.write("prompt.md", "\u{feff}Be brief.\r\n");
    project.write("keys", "\u{feff}# Keys\r\nexport KEY='from$file'\r\n");
    project.skep(&["run", "--env-file", "keys"]).expect(0);
    assert!(!project.stores("from$file"));
    let project = project.with("KEY", "already-set");
    project.skep(&["--env-file", "keys", "run"]).expect(0);

    let requests = server.requests();
    assert_eq!(
        requests[0].body["messages"][0]["content"].as_str().map(str::trim_end),
        Some("Be brief.")
    );
    assert_has(&requests[0].head, &["bearer from$file"]);
    assert_has(&requests[1].head, &["bearer already-set"]);
    project.write("keys", "KEY=\"sesame\n");
    let refusal = project.skep(&["run", "--env-file", "keys"]).expect(2).stderr;
    assert!(refusal.contains("line 1") && !refusal.contains("sesame"), "{refusal}");
}

#[test]
fn doctor_says_what_works_of_a_model() {
    let examine = |script: Vec<Answer>, code| {
        let server = Server::playing(script);
        Project::new(&server.models()).skep(&["doctor", "--model", "default"]).expect(code).stdout
    };
    let start = vec![says("ready"), says(r#"{"sum": 5}"#)];
    let able =
        [start.clone(), vec![calls("count_stock", r#"{"item":"lamp"}"#), says("731")]].concat();
    assert_has(
        examine(able, 0),
        &["✓ A plain reply", "✓ A schema", "✓ A tool loop", "Chat Completions"],
    );
    assert_has(
        examine([start, vec![says("Many.")]].concat(), 1),
        &["✓ A schema", "✗ A tool loop: it called no tool"],
    );
    assert_has(
        examine(vec![Answer::Status(401)], 1),
        &["✗ A plain reply", "401", "scripted refusal"],
    );
}
