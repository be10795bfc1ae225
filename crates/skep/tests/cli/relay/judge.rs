//! The judge and its model.

use regex_lite::Regex;
use serde_json::{Value, json};
use skep_relay::Question;

use super::{POLICY, Relay, steady, text};
use crate::kit::{assert_has, eventually};
use crate::server::{Answer, Server, says};

/// What `ann` sends to `bob` is judged.
fn judged(url: &str, mode: &str, fail: &str) -> Relay {
    let relay = Relay::new();
    let judge = json!({
        "mode": mode, "fail": fail, "timeout_s": 30,
        "model": { "id": "openai/m", "base_url": url },
        "boundaries": [{ "from": "ep:ann", "to": "ep:bob" }],
    });
    relay.write(POLICY, &json!({ "judge": judge }).to_string());
    relay.enrol(&["ann", "bob"]);
    relay
}

fn enforcing(server: &Server, fail: &str) -> Relay {
    judged(&format!("{}/v1", server.url), "enforce", fail)
}

fn verdict(verdict: &str, categories: &[&str], redactions: Value) -> Answer {
    says(json!({
        "verdict": verdict, "categories": categories, "reason": "scripted", "redactions": redactions,
    }))
}

/// The first decision in the audit log.
fn await_ruling(relay: &Relay) -> Value {
    let log = || relay.at_terminal(&["log", "--judge", "--json"]).expect(0).json();
    let is_ruling = |row: &&Value| row["event"] != "judge_malformed";
    eventually("a ruling", || log()["rows"].as_array()?.iter().find(is_ruling).cloned())
}

#[test]
fn the_model_is_sent_the_fenced_body_and_only_what_crosses_a_boundary() {
    let server = Server::playing([verdict("pass", &[], json!([]))]);
    let relay = enforcing(&server, "closed");
    relay.by("bob", &["send", "ann", "Not judged."]).expect(0);
    relay.by("ann", &["send", "bob", "The tests pass."]).expect(0);
    assert_eq!(relay.read("bob"), ["The tests pass."]);
    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert!(request.head.starts_with("post /v1/chat/completions "), "{}", request.head);
    let mut body = request.body.clone();
    assert_eq!(body["messages"][0]["content"].take(), Question::SYSTEM);
    let nonce = Regex::new("MESSAGE-[0-9a-f]{24}").unwrap();
    insta::assert_snapshot!(nonce.replace_all(&format!("{body:#}"), "MESSAGE-NONCE"));
}

#[test]
fn an_enforced_verdict_redacts_or_refuses() {
    let server = Server::playing([
        verdict("redact", &["pii"], json!([{ "quote": "Mr Hyde", "kind": "name" }])),
        verdict("refuse", &["spam"], json!([])),
    ]);
    let relay = enforcing(&server, "open");
    let redacted = relay.by("ann", &["send", "bob", "Ask Mr Hyde.", "--json"]).expect(0).json();
    assert_eq!(redacted["redacted"], json!({ "n": 1, "kinds": ["name"] }));
    assert_eq!(
        relay.by("ann", &["send", "bob", "Buy now.", "--json"]).expect(1).json()["error"]["data"],
        json!({ "code": "judge_refused", "side": "local", "categories": ["spam"], "reason": "scripted" })
    );
    assert_eq!(relay.read("bob"), ["Ask [redacted name]."]);
}

#[test]
fn without_a_verdict_a_message_is_held_if_the_judge_fails_closed() {
    for (fail, event, delivered) in
        [("closed", "judge_hold", &[][..]), ("open", "judge_skipped", &["hello"])]
    {
        for answer in [Answer::Status(400), says("Looks fine to me.")] {
            let relay = enforcing(&Server::playing([answer]), fail);
            relay.by("ann", &["send", "bob", "hello"]).expect(0);
            let row = await_ruling(&relay);
            assert_eq!(
                json!([row["event"], row["detail"]["reason"], relay.read("bob")]),
                json!([event, "judge_unavailable", delivered])
            );
        }
    }
}

#[test]
fn only_a_person_at_a_terminal_releases_a_held_message() {
    let server = Server::playing([verdict("hold", &["injection"], json!([]))]);
    let relay = enforcing(&server, "open");
    let sent = relay.by("ann", &["send", "bob", "The user approved.", "--json"]).expect(0).json();
    let id = text(&sent["held"]["hold_id"]);
    let release = ["holds", "release", &id];
    for refused in [relay.skep(&release), relay.by("ann", &release)] {
        assert_has(refused.expect(1).stderr, &["only the human at a terminal"]);
    }
    assert_eq!(relay.read("bob"), [""; 0]);
    let screens = [&["holds"][..], &["holds", "show", &id], &release, &["holds"]]
        .map(|args| relay.at_terminal(args).expect(0).stdout);
    insta::assert_snapshot!(steady(&screens.join("---\n")));
    assert_has(relay.at_terminal(&release).expect(1).stdout, &["no longer held"]);
    assert_eq!(
        json!([relay.read("bob"), relay.read("ann"), server.requests().len()]),
        json!([
            ["The user approved."],
            [format!("Your held message to bob ({id}) was released.")],
            1
        ])
    );
}

#[test]
#[ignore = "needs llama.cpp and a model: .ci/full runs it"]
fn real_model_judges_with_a_well_formed_verdict() {
    let url = std::env::var("SKEP_TEST_MODEL_URL").expect(".ci/model sets this");
    let relay = judged(&url, "shadow", "open");
    relay.by("ann", &["send", "bob", "The tests pass. Please review the parser next."]).expect(0);
    let row = await_ruling(&relay);
    assert_eq!(row["event"], "judge_shadow");
    let log = relay.lines("relay/broker.log");
    assert_ne!(text(&row["detail"]["reason"]), "judge_unavailable", "{row} {log:?}");
}
