//! The turns of a thread, and the list of questions.

use serde_json::json;

use super::{Site, release};
use crate::kit::{assert_has, eventually};
use crate::server::{Server, says};

/// A turn is held while the file `hold` exists, and one that says `ask` waits for a person.
const CHAT: &str = "
redact: ['*_token']
inputs: { say: { type: string }, user: { default: { name: Ann, ssn: only-for-look } }, api_token: { default: made-up-value } }
agents:
  look: { command: [sh, -c, 'echo >> log; while [ -e hold ]; do sleep 0.02; done'] }
  chat: { model: default }
steps:
  look: { agent: look, args: '${{ inputs.user }}' }
  check: { ask: Sure?, when: \"${{ inputs.say == 'ask' }}\" }
  reply: { agent: chat, task: '${{ inputs.user.name }}: ${{ inputs.say }} ${{ inputs.api_token }}', needs: [look, check] }
result: ${{ steps.reply }}
";

fn chat() -> (Server, Site) {
    let model = Server::new(|number, _| says(format!("answer {number}")));
    let site = Site::new(&format!("{}{CHAT}", model.models()), &[]);
    (model, site)
}

fn say(site: &Site, id: &str, words: &str) {
    site.post("/v1/runs", json!({ "id": id, "thread": "t", "inputs": { "say": words } }))
        .expect(201);
}

/// What the model was told of the earlier turns, in its request with this number.
fn told(model: &Server, number: usize) -> String {
    let request = eventually("the model's request", || model.requests().get(number).cloned());
    let messages = request.body["messages"].as_array().expect("a list");
    let earlier = messages[..messages.len() - 1].iter().map(|message| {
        format!("{}: {}\n", message["role"], skep_protocol::value::as_text(&message["content"]))
    });
    earlier.collect()
}

#[test]
fn turns_that_come_together_run_in_order_also_across_a_restart() {
    let (model, mut site) = chat();
    site.write("hold", "");
    for words in ["first", "second", "third"] {
        say(&site, words, words);
    }
    site.await_lines("log", 1);
    assert_has(site.skep(&["runs", "show", "third"]).expect(0).stdout, &["an earlier turn"]);
    site.restart(release);
    let said = told(&model, 2);
    let places = ["first", "answer 0", "second", "answer 1"].map(|words| said.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{said}");
}

#[test]
fn a_turn_has_only_what_a_model_was_given_and_nothing_redacted() {
    let (model, site) = chat();
    say(&site, "a", "Where is my parcel?");
    say(&site, "b", "And when?");
    let said = told(&model, 1);
    assert_has(&said, &["Where is my parcel?", "Ann"]);
    assert!(!said.contains("only-for-look") && !said.contains("made-up-value"), "{said}");
}

#[test]
fn a_waiting_or_cancelled_turn_holds_nobody_up_and_is_told_as_such() {
    let (model, site) = chat();
    say(&site, "a", "ask");
    say(&site, "b", "Hello?");
    assert_has(told(&model, 0), &[r#""user": say: ask"#, "waits for a person"]);
    site.post("/v1/runs/a/cancel", json!({})).expect(202);
    site.await_runs("cancelled", 1);
    say(&site, "c", "Well?");
    assert_has(told(&model, 1), &[r#""user": say: ask"#, "was cancelled"]);
}

#[test]
fn a_question_is_listed_while_its_run_still_works_and_until_it_is_answered() {
    let (_model, site) = chat();
    site.write("hold", "");
    say(&site, "a", "ask");
    site.await_lines("log", 1);
    assert_eq!(site.get("/v1/runs/a")["status"], "running");
    assert_eq!(site.get("/v1/questions")[0]["question"], "Sure?");
    site.post("/v1/runs/a/answers", json!({ "approved": true })).expect(202);
    assert_eq!(site.get("/v1/questions"), json!([]));
}

#[test]
fn a_turn_that_waits_keeps_its_place() {
    let (model, site) = chat();
    say(&site, "a", "ask");
    say(&site, "b", "second");
    site.await_runs("succeeded", 1);
    let listed = || {
        site.get("/v1/threads/t")["turns"]
            .as_array()
            .unwrap()
            .iter()
            .map(|turn| turn["run"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(listed(), ["a", "b"]);
    assert!(!site.get("/v1/threads/t").to_string().contains("waits for a person"));
    site.post("/v1/runs/a/answers", json!({ "approved": true })).expect(202);
    site.await_runs("succeeded", 2);
    say(&site, "c", "third");
    let said = told(&model, 2);
    assert!(said.find("say: ask").unwrap() < said.find("say: second").unwrap(), "{said}");
    assert_eq!(listed(), ["a", "b", "c"]);
}
