//! What a server refuses is left out, and is not tried on it again.

use serde_json::json;

use super::Wire;
use crate::kit::{Project, assert_has};
use crate::server::{Answer, Request, Server, says};

fn refuses(words: &str) -> Answer {
    Answer::Error(400, json!({ "message": words }))
}

#[test]
fn a_model_that_is_only_at_responses_is_called_there_from_then_on() {
    for status in [400, 404] {
        let elsewhere = Answer::Error(
            status,
            json!({ "message": "This model is only supported in v1/responses" }),
        );
        let [calling, answering] = Wire::Responses.script();
        let requests = Wire::ChatCompletions.converse("", [elsewhere, calling, answering]);
        assert_has(&requests[2].head, &["post /v1/responses "]);
    }
}

#[test]
fn thinking_that_is_refused_is_left_out_and_later_thinking_is_kept() {
    let [calling, answering] = Wire::Messages.script();
    let refusal = refuses("messages.1.content.0: Invalid `signature` in `thinking` block");
    let server = Server::playing([calling.clone(), refusal, calling, answering]);
    Wire::Messages.project(&server, "").run(&[], 0);
    let signatures = |request: &Request| request.body.to_string().matches("c2ln").count();
    assert_eq!(Vec::from_iter(server.requests().iter().map(signatures)), [0, 1, 0, 1]);
}

#[test]
fn reasoning_goes_back_in_its_own_field_unless_that_is_refused() {
    for (field, reasoning) in [
        ("reasoning_content", json!("Hm.")),
        ("reasoning", json!("Hm.")),
        ("reasoning_details", json!([{ "type": "reasoning.encrypted", "data": "c2ln" }])),
    ] {
        let [mut calling, answering] = Wire::ChatCompletions.streams();
        calling[0]["choices"][0]["delta"][field] = reasoning.clone();
        let refusal = refuses(&format!("property '{field}' is unsupported"));
        let requests = Wire::ChatCompletions
            .converse("", [Answer::Events(calling), refusal, Answer::Events(answering)]);
        let returned = [1, 2].map(|at| requests[at].body["messages"][2].get(field));
        assert_eq!(returned, [Some(&reasoning), None]);
    }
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
