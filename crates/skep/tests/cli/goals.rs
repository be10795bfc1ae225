//! `--goal`: repair, replanning, `--dry-run` and `--save-plan`.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Server, says};

fn project(script: impl Into<Vec<Answer>>) -> (Project, Server) {
    let server = Server::playing(script);
    let project = Project::new(&format!(
        "
{}
inputs: {{ word: {{ default: plain }} }}
agents:
  note: {{ description: Logs its argument., command: [tee, -a, log] }}
  down: {{ command: [sh, -c, 'echo it is down >&2; exit 1'] }}
  tools: {{ mcp: {{ command: [python3, AGENTS/server.py] }} }}
  absent: {{ mcp: {{ command: [no-such-server] }} }}",
        server.models()
    ));
    (project, server)
}

fn plan(steps: Value) -> Answer {
    says(json!({ "steps": steps }))
}

#[test]
fn a_third_faulty_plan_fails_the_run_before_anything_starts() {
    let first = json!({ "agent": "note" });
    let (project, server) = project([
        plan(json!({ "a": first, "b": { "agent": "tools.pdi" } })),
        says(r#"{"steps": {"a": {"agent": "note"}, "a": {"value": 1}}}"#),
        plan(json!({ "a": first, "b": { "agent": "tools.pid", "args": { "m": 1 } } })),
    ]);
    assert_has(
        &project.run(&["--goal", "Go"], 1)["error"],
        &["3 replies in a row", "unknown argument `m`"],
    );
    assert_has(
        &server.requests()[2].body,
        &["did you mean `tools.pid`", "the key `a` is repeated", "tools.aware", "no-such-server"],
    );
    assert_eq!(project.lines("log"), [""; 0]);
}

#[test]
fn an_impossible_goal_names_the_missing_capability() {
    let (project, _server) = project([says(json!({ "impossible": "nothing can send a fax" }))]);
    assert_has(&project.run(&["--goal", "Fax it"], 1)["error"], &["nothing can send a fax"]);
}

#[test]
fn a_failure_gets_a_new_plan_and_the_saved_file_repeats_it_from_anywhere() {
    let (project, server) = project([
        plan(
            json!({ "a": { "agent": "note", "args": "${{ inputs.word }}" }, "b": { "agent": "down", "needs": ["a"] } }),
        ),
        says(
            json!({ "steps": { "c": { "agent": "note", "args": 2 } }, "result": "${{ [steps.a, steps.c] }}" }),
        ),
        says("Both are logged."),
    ]);
    std::fs::create_dir(project.path("elsewhere")).unwrap();
    let outcome = project.run(
        &["--goal", "Log twice", "--input", "word=one", "--save-plan", "elsewhere/plan.yaml"],
        0,
    );
    assert_eq!(
        json!([outcome["result"], outcome["summary"], outcome["model_calls"]]),
        json!([["one", 2], "Both are logged.", 3])
    );
    let asked: Vec<_> = server
        .requests()
        .iter()
        .map(|request| request.body["messages"][1]["content"].as_str().unwrap().to_owned())
        .collect();
    project.write("notes.yaml", "precious");
    let refused = project.skep(&["run", "--goal", "x", "--save-plan", "notes.yaml"]).expect(2);
    assert_has(refused.stderr, &["not an earlier plan"]);
    insta::assert_snapshot!(asked.join("\n---\n"));

    let again = project.skep(&["run", "elsewhere/plan.yaml", "--json"]).expect(0).json();
    assert_eq!(json!([again["result"], again["model_calls"]]), json!([["one", 2], 0]));
    assert_eq!(project.lines("log"), ["\"one\"", "2", "\"one\"", "2"]);
}

#[test]
fn results_that_call_for_more_get_further_steps() {
    let step = |name: &str| plan(json!({ name: { "agent": "note", "args": name } }));
    let (project, _server) = project([step("a"), step("b"), says("Done.")]);
    assert_eq!(project.run(&["--goal", "Go"], 0)["result"], json!({ "a": "a", "b": "b" }));
}

#[test]
fn a_dry_run_shows_the_plan_and_starts_no_run() {
    let (project, _server) = project([plan(json!({ "a": { "agent": "note" } }))]);
    assert_eq!(
        project.skep(&["run", "--goal", "Go", "--dry-run"]).expect(0).stdout,
        "steps:\n  a:\n    agent: note\n"
    );
    assert!(!project.path("log").exists());
    assert_eq!(project.skep(&["runs", "list", "--json"]).expect(0).stdout, "");
}

#[test]
fn a_files_summary_takes_one_call() {
    let server = Server::playing([says("It is 42.")]);
    let project = Project::new(&format!(
        "{}\nsteps: {{ s: {{ value: 42 }} }}\nsummary: Be brief.",
        server.models()
    ));
    assert_eq!(project.run(&[], 0)["summary"], "It is 42.");
    assert_has(&server.requests()[0].body, &["Be brief.", "42"]);
}
