//! Sleeps and signals, without a server.

use serde_json::json;

use crate::kit::{Project, assert_has, eventually};

const RATINGS: &str = "steps: { s: { wait: rating, schema: { type: integer }, for_each: [1, 2] } }\nresult: ${{ steps.s }}";

#[test]
fn signals_are_checked_kept_and_counted_once() {
    let project = Project::new(RATINGS);
    assert_has(
        project.skep(&["run", "--id", "r"]).expect(3).stderr,
        &["waits for the signal `rating` since", "skep runs signal r rating"],
    );
    let signal = |args: &[&str]| project.skep(&[&["runs", "signal", "r"], args].concat());
    assert_has(signal(&["ratin", "5"]).expect(2).stderr, &["did you mean `rating`"]);
    assert_has(signal(&["rating", r#""five""#]).expect(2).stderr, &["does not fit"]);
    signal(&["rating", "5", "--id", "a"]).expect(0);
    assert_has(signal(&["rating", "5", "--id", "a"]).expect(0).stdout, &["counts once"]);
    assert_has(signal(&["rating", "4", "--id", "a"]).expect(1).stderr, &["another value"]);
    assert_eq!(project.run(&[], 3)["waits"][0]["task"], "s[1]");
    signal(&["rating", "-1"]).expect(0);
    assert_eq!(project.run(&[], 0)["result"], json!([5, -1]));
    assert_has(signal(&["rating", "1"]).expect(1).stderr, &["has ended"]);
}

#[test]
fn a_run_that_stays_hears_its_signals() {
    let project = Project::new(RATINGS);
    let mut runner = project.start(&["run", "--id", "r", "--wait"]);
    for _ in 0..2 {
        eventually("the run", || {
            project.skep(&["runs", "signal", "r", "rating", "3"]).code.filter(|code| *code == 0)
        });
    }
    assert_eq!(runner.wait(), Some(0));
}

#[test]
fn a_run_and_each_row_stay_for_a_sleep() {
    let project = Project::new(
        "inputs: { n: { default: 0 } }\nsteps: { s: { sleep: 300ms } }\nresult: ${{ inputs.n }}",
    );
    assert_eq!(project.run(&[], 0)["status"], "succeeded");
    project.write("rows.csv", "n\n1\n2\n3\n");
    let rows =
        project.skep(&["run", "--each", "rows.csv", "--concurrency", "1"]).expect(0).json_lines();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["result"])), [1, 2, 3]);
}

#[test]
fn a_fork_gets_the_signals_that_were_not_taken() {
    let project = Project::new(
        "steps: { gate: { value: 1, approval: Go? }, s: { wait: paid, needs: [gate] } }\nresult: ${{ steps.s }}",
    );
    project.run(&[], 3);
    assert_has(
        project.skep(&["runs", "signal", "r", "paid", "7"]).expect(0).stdout,
        &["It is kept"],
    );
    project.skep(&["reject", "r"]).expect(0);
    project.run(&[], 1);
    project.write("swarm.yaml", "steps: { s: { wait: paid } }\nresult: ${{ steps.s }}");
    assert_eq!(project.skep(&["runs", "fork", "r"]).expect(0).json(), 7);
}

#[test]
fn forgetting_reaches_a_signal_that_has_been_remembered() {
    let project = Project::new(
        "steps: { s: { wait: said }, keep: { agent: memory.remember, args: { key: pass, text: '${{ steps.s }}' } } }",
    );
    project.run(&[], 3);
    project.skep(&["runs", "signal", "r", "said", r#""The passport is XK99887766""#]).expect(0);
    project.run(&[], 0);
    project.skep(&["memory", "forget", "pass"]).expect(0);
    assert!(!project.stores("XK99887766"));
}

#[test]
fn what_comes_too_late_is_refused_and_an_old_questions_id_answers_no_other() {
    let project = Project::new(
        "steps:
  s: { ask: Refund?, timeout: 2s, fallback: [{ ask: Close the account? }] }
  w: { wait: x, timeout: 2s, fallback: [{ value: none }] }",
    );
    let id = project.run(&[], 3)["questions"][0]["id"].take();
    eventually("the deadline", || {
        project.skep(&["runs", "show", "r", "--json"]).json()["questions"]
            .get(0)
            .is_none()
            .then_some(())
    });
    assert_has(project.skep(&["approve", "r"]).expect(1).stderr, &["has run out"]);
    assert_has(project.skep(&["runs", "signal", "r", "x"]).expect(1).stderr, &["has run out"]);
    project.run(&[], 3);
    assert_has(
        project.skep(&["approve", "r", id.as_str().unwrap()]).expect(1).stderr,
        &["Close the account?"],
    );
}
