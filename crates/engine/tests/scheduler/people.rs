//! Questions and approvals.

use std::time::Duration;

use serde_json::json;
use skep_store::Status;

use crate::sim::run;

#[test]
fn three_questions_are_answered_in_reverse_across_restarts() {
    let mut sim = run("steps: { s: { ask: 'Is ${{ item }} fine?', for_each: [a, b, c] } }");
    for (task, note) in [("s[2]", "c"), ("s[1]", "b"), ("s[0]", "a")] {
        assert_eq!(sim.run.status(), Status::Waiting);
        sim.restart();
        sim = sim.answer(task, note != "b", Some(note));
    }
    let answer = |approved, note| json!({ "approved": approved, "note": note });
    assert_eq!(
        sim.result(),
        json!({ "s": [answer(true, "a"), answer(false, "b"), answer(true, "c")] })
    );
}

#[test]
fn a_rejection_is_a_failure_that_no_fallback_works_around() {
    let sim =
        run("steps: { s: { agent: a, approval: 'Send?', retry: 2, fallback: [{ agent: b }] } }");
    let sim = sim.answer("s", false, Some("too rude"));
    assert_eq!(
        (sim.error().as_str(), sim.started().len()),
        ("the step `s` failed: a person rejected it: too rude", 0)
    );
}

#[test]
fn an_agents_approval_is_asked_whoever_calls_it() {
    let sim = run("
        steps:
          direct: { agent: guarded, approval: 'Really?', args: { give: 1 } }
          spare: { agent: a, args: { fail: 1 }, fallback: [{ agent: guarded, args: { give: 2 } }] }
          tool: { agent: caller, args: { do: [{ IO_REQUEST: { tool: guarded, args: { give: 3 } } }] } }");
    let asked: Vec<_> = sim
        .run
        .questions()
        .map(|question| format!("{}: {}", question.task, question.question))
        .collect();
    assert_eq!(
        asked,
        ["direct: Really?\nAllow 1?", "spare: Allow 2?", "tool/request[0]: Allow 3?"]
    );
    assert_eq!(sim.standings(), ["direct: waiting", "spare: waiting", "tool: waiting"]);
    let sim = sim.answer("direct", true, None).answer("spare", true, None).answer(
        "tool/request[0]",
        false,
        None,
    );
    assert_eq!(sim.result(), json!({ "direct": 1, "spare": 2, "tool": ["failed"] }));
}

#[test]
fn a_task_does_not_time_out_while_it_waits_for_a_person() {
    let mut sim = run(
        "steps: { s: { agent: caller, timeout: 1s, args: { takes: 900, give: 1, do: [{ APPROVAL: { question: 'Go?' } }] } } }",
    );
    sim.now += Duration::from_millis(60_950);
    sim = sim.settled().answer("s/request[0]", true, None);
    assert_eq!((sim.result(), sim.started().len()), (json!({ "s": 1 }), 1));
}

#[test]
fn a_rejection_inside_a_child_is_not_worked_around_either() {
    let sim = run("
        children: { child: { steps: { pay: { agent: a, approval: 'Pay?' } } } }
        steps: { s: { agent: child, retry: 1, fallback: [{ agent: b }] } }");
    let sim = sim.answer("s/pay", false, None);
    assert_eq!((sim.run.status(), sim.started().len()), (Status::Failed, 0));
}

#[test]
fn a_once_task_that_asks_keeps_its_runner() {
    let ask = "args: { do: [{ APPROVAL: { question: 'Go?' } }] }";
    for once in [true, false] {
        let sim = run(&format!("steps: {{ s: {{ agent: caller, once: {once}, {ask} }} }}"));
        assert_eq!((sim.run.status(), sim.run.must_stay()), (Status::Waiting, once));
    }
}

#[test]
fn an_approval_that_is_a_condition_asks_only_if_it_holds() {
    let sim = run("
        agents: { refund: { command: [x], approval: \"${{ args.give > 100 }}\\n\" } }
        steps:
          small: { agent: refund, args: { give: 5 } }
          large: { agent: refund, args: { give: 500 } }
          each: { agent: a, for_each: [1, 2], approval: '${{ item == 2 }}' }
          worded: { agent: a, approval: \"${{ 'Really?' if 1 > 2 else false }}\" }");
    let mut asked =
        Vec::from_iter(sim.run.questions().map(|it| format!("{}: {}", it.task, it.question)));
    asked.sort();
    assert_eq!(asked, ["each[1]: Run each?", "large: Call refund?"]);
}
