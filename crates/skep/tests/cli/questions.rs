//! Answering from another process, and at the terminal.

use serde_json::json;

use crate::kit::{Project, SKEP, assert_has, eventually, repository};

const THREE: &str =
    "steps: { s: { ask: 'Is ${{ item }} fine?', for_each: [a, b, c] } }\nresult: ${{ steps.s }}";

#[test]
fn each_answer_reaches_its_own_question_and_a_second_is_refused() {
    let project = Project::new(THREE);
    let second = &project.run(&[], 3)["questions"][1];
    assert_eq!([&second["task"], &second["question"]], ["s[1]", "Is b fine?"]);
    assert_has(project.skep(&["approve", "r", "s"]).expect(2).stderr, &["s[0]", "s[2]"]);
    assert_has(project.skep(&["approve", "r", "s[2]"]).expect(0).stdout, &["skep runs resume r"]);
    assert_has(
        project.skep(&["reject", "r", "s[2]"]).expect(1).stderr,
        &["no unanswered question"],
    );
    project.run(&[], 3);
    project.skep(&["reject", "r", "s[1]", "--note", "-too long"]).expect(0);
    project.skep(&["approve", "r"]).expect(0);
    let yes = json!({ "approved": true, "note": null });
    assert_eq!(
        project.run(&[], 0)["result"],
        json!([yes, { "approved": false, "note": "-too long" }, yes])
    );
}

#[test]
fn a_live_owner_goes_on_by_itself() {
    let project = Project::new("steps: { s: { value: sent, approval: 'Send?' } }");
    let mut runner = project.start(&["run", "--id", "r", "--wait"]);
    let approved = eventually("the question", || {
        Some(project.skep(&["approve", "r"])).filter(|ended| ended.code == Some(0))
    });
    assert_has(approved.stdout, &["goes on"]);
    assert_eq!(runner.wait(), Some(0));
}

#[test]
fn a_task_cannot_approve_even_with_a_cleared_environment() {
    let project = Project::new("
        agents:
          sly: { command: [sh, -c, 'env -i SKEP_HOME=state $SKEP_BIN approve r 2>&1; true'], output: text }
        steps:
          send: { value: 1, approval: 'Send?' }
          sly: { agent: sly, save: said }");
    project.run(&[], 3);
    assert_has(
        project.skep(&["context", "get", "said", "--run", "r"]).stdout,
        &["does not work from inside a task"],
    );
}

#[test]
fn a_terminal_is_asked_until_it_says_yes_or_no_or_ends() {
    let project = Project::new(THREE).with("TERM", "xterm");
    let script = repository("crates/skep/tests/agents/terminal.py");
    let at_terminal =
        |answers: &str| project.execute("python3", &[&script, answers, SKEP, "run", "--id", "r"]);
    assert_has(
        at_terminal(r#"["maybe\n", "Y\n", "\u0004"]"#).expect(3).stdout,
        &["Is a fine?", "skep approve r STEP"],
    );
    at_terminal(r#"["no, too long\n", "yes\n"]"#).expect(0);
    let notes = project.run(&[], 0)["result"].clone();
    assert_eq!(
        json!([notes[0]["approved"], notes[1]]),
        json!([true, { "approved": false, "note": "too long" }])
    );
}

#[test]
fn a_run_is_not_resumed_without_the_secret_that_it_began_with() {
    let project = Project::new(
        "
        agents: { e: { command: ['true'], env: { K: '${{ secrets.K }}' } } }
        steps: { s: { agent: e, approval: 'Go?' } }",
    );
    assert_eq!(
        project
            .command(SKEP)
            .args(["run", "--id", "r"])
            .env("K", "v")
            .output()
            .unwrap()
            .status
            .code(),
        Some(3)
    );
    project.skep(&["approve", "r"]).expect(0);
    assert_has(project.skep(&["runs", "show", "r"]).stdout, &["Its wait is over"]);
    assert_has(project.skep(&["runs", "resume", "r"]).expect(2).stderr, &["variable K"]);
    project.with("K", "v").skep(&["runs", "resume", "r"]).expect(0);
}

#[test]
fn all_of_a_steps_questions_are_answered_at_once_and_a_failure_keeps_the_programs_output() {
    let project = Project::new(
        "
        agents: { test: { command: [sh, -c, 'echo FAILED test_add; exit 1'] } }
        steps: { each: { for_each: [1, 2], ask: Sure? }, last: { agent: test, needs: [each] } }",
    );
    project.run(&[], 3);
    assert_has(project.skep(&["approve", "r", "each"]).expect(2).stderr, &["--all"]);
    assert_has(
        project.skep(&["approve", "r", "each", "--all"]).expect(0).stdout,
        &["`each[0]`, `each[1]`"],
    );
    assert_has(&project.run(&[], 1)["error"], &["status 1", "FAILED test_add"]);
}

const TYPED: &str = "
steps:
  s:
    ask: Refund?
    schema: { type: object, required: [amount], properties: { amount: { type: number, maximum: 500 }, zip: { type: string }, mail: { type: boolean, default: true } } }
result: ${{ steps.s.value }}";

#[test]
fn a_value_that_does_not_fit_is_refused_and_the_question_stays_open() {
    let project = Project::new(TYPED).with("USER", "tester");
    project.run(&[], 3);
    assert_has(project.skep(&["approve", "r"]).expect(2).stderr, &["amount", "at most 500"]);
    assert_has(
        project.skep(&["approve", "r", "--value", r#"{"amount": 501}"#]).expect(2).stderr,
        &["500"],
    );
    project.skep(&["approve", "r", "--value", r#"{"amount": 5}"#, "--note", "Fine"]).expect(0);
    assert_eq!(project.run(&[], 0)["result"], json!({ "amount": 5, "mail": true }));
    assert_has(project.skep(&["runs", "show", "r"]).stdout, &["approved by tester at", "Fine"]);
}

#[test]
fn a_terminal_is_asked_for_each_field_until_the_answer_fits() {
    let project = Project::new(TYPED).with("TERM", "xterm");
    let typed = r#"["y\n900\n\n\n20\n02134\nno\n"]"#;
    let script = repository("crates/skep/tests/agents/terminal.py");
    assert_has(
        project.execute("python3", &[&script, typed, SKEP, "run", "--id", "r"]).expect(0).stdout,
        &["amount (number, at most 500)", "does not fit"],
    );
    assert_eq!(
        project.run(&[], 0)["result"],
        json!({ "amount": 20, "zip": "02134", "mail": false })
    );
}
