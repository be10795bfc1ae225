//! Sleeps, signals, deadlines and typed answers.

use std::time::Duration;

use serde_json::json;
use skep_protocol::Answer;
use skep_store::Status;

use crate::sim::run;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_restart_does_not_start_a_sleep_over_and_it_is_no_working_time() {
    let mut sim = run(
        "limits: { time: 1m }\nsteps: { rest: { sleep: 3h }, then: { value: '${{ now }}', needs: [rest] } }",
    );
    sim.now += 2 * HOUR;
    sim.restart();
    let sim = sim.settled();
    assert_eq!(sim.run.status(), Status::Waiting);
    assert_eq!(
        sim.when_due().result(),
        json!({ "rest": null, "then": "1970-01-01T03:00:00.000Z" })
    );
}

#[test]
fn early_signals_are_taken_once_and_in_order_across_restarts() {
    let mut sim =
        run("steps: { gate: { ask: 'Go?' }, s: { wait: n, for_each: [1, 2, 3], needs: [gate] } }");
    sim = sim.signal("n", "a", json!(1)).signal("n", "b", json!(2)).signal("n", "a", json!(1));
    sim.restart();
    sim = sim.answer("gate", true, None);
    sim.restart();
    sim = sim.settled();
    assert_eq!(Vec::from_iter(sim.run.waits().map(|wait| wait.task)), ["s[2]"]);
    assert_eq!(sim.signal("n", "c", json!(3)).result()["s"], json!([1, 2, 3]));
}

#[test]
fn a_signal_counts_by_when_it_was_sent_and_not_by_when_the_run_hears_of_it() {
    for (sent_after, expected) in [(HOUR / 2, "in time"), (2 * HOUR, "missed")] {
        let mut sim = run("steps: { s: { wait: n, timeout: 1h, fallback: [{ value: missed }] } }");
        let signal = skep_engine::scheduler::SentSignal {
            name: "n".into(),
            id: "1".into(),
            value: json!("in time").into(),
            by: None,
            at: sim.now + sent_after,
        };
        sim.world.notes.push(skep_engine::scheduler::Note::Signal(signal));
        sim.now += 3 * HOUR;
        sim.restart();
        assert_eq!(sim.settled().result()["s"], expected);
    }
}

#[test]
fn a_question_that_nobody_answers_goes_to_its_fallback_with_its_schema() {
    let sim = run("
steps:
  s:
    ask: How much?
    schema: { type: object, required: [amount], properties: { amount: { type: number, maximum: 500 } } }
    timeout: 1h
    fallback: [{ ask: Anybody? }]").when_due();
    let question = sim.run.questions().next().unwrap();
    assert_eq!((&*question.question, question.until), ("Anybody?", None));
    let too_much = Answer { approved: true, note: None, value: Some(json!({ "amount": 501 })) };
    assert!(question.check(too_much).unwrap_err().contains("500"));
    let sim = sim.answer_with("s", json!({ "amount": 20 }));
    assert_eq!(
        sim.result()["s"],
        json!({ "approved": true, "note": null, "value": { "amount": 20 } })
    );
    assert_eq!(sim.report().answers[0].by.as_deref(), Some("tester"));
}

#[test]
fn a_person_changes_only_the_arguments_that_may_be_edited() {
    let mut sim = run(
        "steps: { s: { agent: a, args: { give: 900, to: x }, approval: { text: 'Pay?', edit: [give] } } }",
    );
    let other = Answer { approved: true, note: None, value: Some(json!({ "to": "y" })) };
    assert!(sim.run.questions().next().unwrap().check(other).is_err());
    sim.crash_at = Some(sim.world.journal.len() + 1);
    assert_eq!(sim.answer_with("s", json!({ "give": 250 })).result()["s"], 250);
}

#[test]
fn changed_arguments_must_fit_together() {
    let sim = run("
agents: { pay: { command: [x], input_schema: { if: { properties: { kind: { const: small } } }, then: { properties: { give: { maximum: 10 } } } } } }
steps: { s: { agent: pay, args: { give: 5, kind: small }, approval: { edit: [give] } } }");
    let answer = |give| {
        sim.run.questions().next().unwrap().check(Answer {
            approved: true,
            note: None,
            value: Some(json!({ "give": give })),
        })
    };
    assert!(answer(9).is_ok() && answer(9999).unwrap_err().contains("input_schema"));
}
