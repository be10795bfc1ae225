//! How a harness's run ended, and what it spent.

use serde_json::{Value, json};

use super::model::{CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS};
use super::{Lab, setup};
use crate::kit::{Started, assert_has, eventually};

/// Starts a run of one step. The harness has a shell and subagents.
fn start(lab: &Lab, harness: &'static str, schema: Value) -> Started {
    let argv = setup::free(harness).into_iter().filter(|word| *word != "Begin");
    let swarm = json!({
        "agents": { "a": { "harness": Vec::from_iter(argv), "output_schema": schema } },
        "steps": { "s": { "agent": "a", "task": "Count the tests" } },
    });
    lab.write("swarm.yaml", &swarm.to_string());
    lab.start(&["run", "--id", "r"])
}

fn report(lab: &Lab) -> Value {
    lab.skep(&["runs", "show", "r", "--json"]).json()
}

fn tokens_in(report: &Value) -> [Option<u64>; 3] {
    ["input", "cached", "output"].map(|kind| report["tokens"][kind].as_u64())
}

fn tokens_of(answers: u64) -> [Option<u64>; 3] {
    [INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS].map(|each| Some(answers * each))
}

pub(super) fn every_token_counts_once_through_a_repair_and_a_failed_attempt(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (mut run, model) = (start(&lab, harness, json!({ "type": "integer" })), lab.model(harness));
    model.next().runs("echo one");
    model.next().says("About twelve");
    model.next().has(&["That reply cannot be used"]).runs("echo two");
    let code = eventually("the run to end", || {
        if model.is_asked() {
            model.next().fails("The quota is used up");
        }
        run.0.try_wait().expect("it is our child")
    });
    let report = report(&lab);
    assert_eq!((code.code(), tokens_in(&report)), (Some(1), tokens_of(3)));
    assert_has(&report["error"], &["`a` failed: ", "The quota is used up"]);
}

pub(super) fn a_subagents_tokens_count(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (mut run, model) = (start(&lab, harness, json!({ "type": "integer" })), lab.model(harness));
    let (tool, args) = setup::delegation(harness, "Do the part");
    model.next().calls(tool, args);
    // Codex's parent goes on beside its subagent.
    let parent = (harness == "codex").then(|| model.next_with("spawn_agent"));
    let turn = model.next().has(&["Do the part"]);
    match harness {
        "gemini" => turn.calls("complete_task", json!({ "result": { "response": "Done" } })),
        _ => turn.says("Done"),
    }
    let answers = 3 + u64::from(parent.is_some());
    if let Some(parent) = parent {
        parent.runs(
            "until [ $(grep -rl token_count ~/.codex/sessions | wc -l) = 2 ]; do sleep 0.1; done",
        );
    }
    model.next().says("12");
    assert_eq!((run.wait(), tokens_in(&report(&lab))), (Some(0), tokens_of(answers)));
}

pub(super) fn the_tokens_of_a_killed_attempt_count(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (mut run, model) = (start(&lab, harness, Value::Null), lab.model(harness));
    model.next().runs("echo one");
    let _unanswered = model.next();
    eventually("its tokens", || (tokens_in(&report(&lab)) == tokens_of(1)).then_some(()));
    lab.skep(&["runs", "cancel", "r"]).expect(0);
    assert_eq!((run.wait(), tokens_in(&report(&lab))), (Some(1), tokens_of(1)));
}

pub(super) fn a_blocked_reply_is_no_answer(harness: &'static str) {
    fails_if_blocked_after("", harness);
}

pub(super) fn a_reply_that_is_stopped_halfway_is_no_answer(harness: &'static str) {
    fails_if_blocked_after("There are tw", harness);
}

fn fails_if_blocked_after(text: &'static str, harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (mut run, model) = (start(&lab, harness, Value::Null), lab.model(harness));
    let code = eventually("the run to end", || {
        if model.is_asked() {
            model.next().gets_blocked_after(text);
        }
        run.0.try_wait().expect("it is our child")
    });
    assert_eq!(code.code(), Some(1));
    assert_has(&report(&lab)["error"], &["`a` failed: "]);
}

/// Only Claude Code has a flag for it.
pub(super) fn a_worker_stops_at_its_limit_and_its_cost_is_kept(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (model, spawn) = (lab.model(harness), ["spawn", "--name", "parser", "--limit"]);
    lab.by("bob", &[&spawn[..], &["usd=0.000001", "--", harness, "Fix it"]].concat()).expect(0);
    super::each::looks(model.next());
    assert_has(lab.await_mail("bob"), &["(exit 1)", "Reached maximum budget"]);
    lab.by("bob", &["send", "parser", "Go on"]).expect(0);
    assert_has(lab.await_mail("bob"), &["it has reached its limit of $0.000001"]);
    assert!(!model.is_asked());

    let spent = lab.skep(&["cost", "--by", "agent", "--json"]).json();
    assert_eq!((&spent["name"], tokens_in(&spent)), (&json!("parser"), tokens_of(1)));
    assert!(spent["cost"]["usd"].as_f64() > Some(0.000_001), "{spent}");
}
