//! A usage limit is waited out.

use serde_json::json;

use super::Lab;
use crate::kit::{assert_has, eventually};

pub(super) fn a_task_waits_for_the_reset_and_others_hold_off(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (model, agent) = (lab.model(harness), json!({ "harness": harness, "concurrency": 1 }));
    let steps = json!({ "s": { "agent": "a", "task": "Count the tests" }, "t": { "agent": "a", "task": "Count the files" } });
    lab.write("swarm.yaml", &json!({ "agents": { "a": agent }, "steps": steps }).to_string());
    let mut run = lab.start(&["run", "--id", "r"]);
    model.next().runs("echo the-first-call");
    model.next().meets_limit_for(12);
    let waits = eventually("both to wait", || {
        lab.report()["waits"].as_array().filter(|waits| waits.len() == 2).cloned()
    });
    assert_has(&waits[1]["usage_limit"], &["`a` is at a usage limit"]);
    assert_has(lab.skep(&["list"]).stdout, &["limited until "]);
    assert!(!model.is_asked());
    let reset: jiff::Timestamp =
        waits[0]["until"].as_str().expect("a time").parse().expect("a time");
    let turn = model.next().has(&["the-first-call"]);
    assert!(jiff::Timestamp::now() >= reset);
    turn.says("Twelve");
    model.next().has(&["Count the files"]).lacks("did not finish").says("Three");
    assert_eq!(
        (run.wait(), &lab.report()["result"]),
        (Some(0), &json!({ "s": "Twelve", "t": "Three" }))
    );
}

pub(super) fn a_worker_waits_for_the_reset(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let model = lab.model(harness);
    lab.by("bob", &["spawn", "--name", "w", "--ask", "--", harness, "Count the tests"]).expect(0);
    model.next().runs("echo the-first-call");
    model.next().meets_limit_for(8);
    lab.await_listed("limited until ");
    model.next().has(&["the-first-call", "has been reset"]).says("Twelve");
    assert_has(lab.await_mail("bob"), &["(exit 0)", "Twelve"]);
}
