//! A reply is an answer only if it ended in a way that is known to be good.

use serde_json::{Value, json};

use super::Wire;
use crate::kit::{assert_has, eventually};
use crate::server::{Answer, Server, calls, says};

/// The error of a run whose model always answers so.
fn error_after(wire: Wire, answer: Answer) -> Value {
    let server = Server::new(move |_, _| answer.clone());
    wire.project(&server, "idle: 1s").run(&[], 1)["error"].clone()
}

/// The stream of the wire's answer, with another word for how it ended.
fn ending(wire: Wire, good: &str, other: &str) -> (Wire, Answer) {
    let [_, events] = wire.streams();
    let text =
        Value::from(events).to_string().replace(&format!(":\"{good}\""), &format!(":\"{other}\""));
    (wire, Answer::Events(serde_json::from_str(&text).expect("it is still JSON")))
}

#[test]
fn a_reply_that_ended_badly_fails_with_the_providers_word() {
    let blocked = json!({ "promptFeedback": { "blockReason": "PROHIBITED_CONTENT" } });
    let cases = [
        (ending(Wire::Messages, "end_turn", "pause_turn"), "pause_turn"),
        (ending(Wire::Messages, "end_turn", "max_tokens"), "cut off"),
        (ending(Wire::Messages, "end_turn", "refusal"), "refused"),
        (ending(Wire::Messages, "end_turn", "a_new_reason"), "a_new_reason"),
        (ending(Wire::ChatCompletions, "stop", "length"), "cut off"),
        (ending(Wire::ChatCompletions, "stop", "content_filter"), "content_filter"),
        (ending(Wire::ChatCompletions, "stop", "error"), "`error`"),
        (ending(Wire::Responses, "completed", "incomplete"), "incomplete"),
        (ending(Wire::Gemini, "STOP", "CONTINUATION"), "cut off"),
        (ending(Wire::Gemini, "STOP", "MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        (ending(Wire::Gemini, "STOP", "OTHER"), "`OTHER`"),
        ((Wire::Gemini, Answer::Body(blocked)), "blocked the prompt: PROHIBITED_CONTENT"),
        (
            (Wire::ChatCompletions, says(r#"<tool_call>{"name":"sky"}</tool_call>"#)),
            "written as text",
        ),
    ];
    std::thread::scope(|scope| {
        for ((wire, answer), word) in cases {
            scope.spawn(move || assert_has(error_after(wire, answer), &[word]));
        }
    });
}

#[test]
fn half_a_reply_is_no_answer_and_is_asked_for_again() {
    let broken = |wire: Wire| {
        let [calling, answering] = wire.streams();
        let has_end = |event: &&Value| {
            ["end_turn", "\"stop\"", "STOP", "response.completed"]
                .iter()
                .any(|end| event.to_string().contains(end))
        };
        let half = Vec::from_iter(answering.iter().take_while(|event| !has_end(event)).cloned());
        let script = [
            Answer::Events(calling),
            Answer::Events(half.clone()),
            Answer::Stall(half),
            Answer::Events(answering),
        ];
        let server = Server::playing(script);
        let outcome = wire.project(&server, "idle: 1s").run(&[], 0);
        assert_eq!(
            (&outcome["result"]["s"], server.requests().len()),
            (&"A coat.".into(), 4),
            "{wire:?}"
        );
    };
    std::thread::scope(|scope| {
        for wire in Wire::ALL {
            scope.spawn(move || broken(wire));
        }
    });
}

#[test]
fn an_error_inside_a_200_reaches_the_user_in_the_providers_words() {
    let error = json!({ "error": { "code": 403, "message": "your input was flagged" } });
    for wire in Wire::ALL {
        let [_, mut events] = wire.streams();
        events.splice(1.., [error.clone()]);
        for answer in [Answer::Body(error.clone()), Answer::Events(events)] {
            assert_has(error_after(wire, answer), &["403", "your input was flagged"]);
        }
    }
}

#[test]
fn a_spent_quota_is_not_waited_for() {
    let spent = json!({ "code": "insufficient_quota", "message": "Check your plan." });
    let server = Server::playing([Answer::Error(429, spent)]);
    let outcome = Wire::ChatCompletions.project(&server, "").run(&[], 1);
    assert_has(&outcome["error"], &["quota is spent", "Check your plan."]);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_back_off_shows_while_it_lasts() {
    let busy = json!({ "message": "Slow down.", "details": [{ "retryDelay": "200s" }] });
    let server = Server::playing([Answer::Error(429, busy)]);
    let project = Wire::Gemini.project(&server, "");
    let _run = project.start(&["run", "--id", "r"]);
    let show = || {
        Some(project.skep(&["runs", "show", "r"]).stdout)
            .filter(|shown| shown.contains("for its model"))
    };
    assert_has(eventually("the back-off", show), &["429", "Slow down."]);
}

#[test]
fn arguments_are_mapped_back_and_none_at_all_are_an_empty_object() {
    let server = Server::playing([
        calls("sky", r#"{"city":"Oslo","day":[1]}"#),
        calls("sky", ""),
        says("A coat."),
    ]);
    let project = Wire::ChatCompletions.project(&server, "");
    let swarm = project.lines("swarm.yaml").join("\n");
    project.write(
        "swarm.yaml",
        &swarm.replace("[echo, drizzle]", "[cat]").replace(", required: [city]", ""),
    );
    project.run(&[], 0);
    let messages = &server.requests()[2].body["messages"];
    assert_has(&messages[2], &[r#"\"day\":[1]"#]);
    assert_has(&messages[3], &["$day"]);
    assert_has(&messages[5]["content"], &["{}"]);
}
