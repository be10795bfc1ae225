//! `model` agents: the tool loop, schemas, back-off and limits.

use std::time::Duration;

use serde_json::json;

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Server, calls, says};

/// `note` logs its argument, and with `n` above 1 it waits for the file `go`.
fn project(server: &Server, rest: &str) -> Project {
    Project::new(&format!("
{}
agents:
  note:
    command: [sh, -c, 'echo $0 >> log; until [ $0 -le 1 -o -e go ]; do sleep 0.02; done; echo $0', '${{{{ args.n }}}}']
    input_schema: {{ type: object, properties: {{ n: {{ type: integer }} }}, required: [n] }}
  looper: {{ model: default, tools: [note] }}
  plain: {{ model: default, concurrency: 50 }}
  typed: {{ model: default, output_schema: {{ type: object, properties: {{ city: {{}} }}, required: [city] }} }}
{rest}", server.models()))
}

#[test]
fn a_resumed_task_goes_on_after_its_last_finished_tool_call() {
    let server = Server::playing([
        calls("note", r#"{"n": 1}"#),
        calls("note", r#"{"n": 2}"#),
        says("Done."),
    ]);
    let project = project(&server, "steps: { s: { agent: looper, task: Count } }");
    let runner = project.start(&["run", "--id", "r"]);
    project.await_lines("log", 2);
    drop(runner);
    project.write("go", "");
    let outcome = project.run(&[], 0);
    assert_eq!(
        json!([outcome["result"]["s"], outcome["model_calls"], outcome["tokens"]]),
        json!(["Done.", 3, { "input": 30, "output": 15 }])
    );
    assert_eq!(project.lines("log"), ["1", "2", "2"]);
    assert_eq!(server.requests()[2].body["messages"].as_array().unwrap().len(), 5);
}

#[test]
fn malformed_arguments_go_back_to_the_model_a_few_times_and_never_to_the_tool() {
    let server = Server::playing([
        calls("note", r#"{"n": "#),
        calls("note", r#"{"n": "one"}"#),
        calls("nite", "{}"),
    ]);
    let project = project(&server, "steps: { s: { agent: looper, task: Count } }");
    assert_has(&project.run(&[], 1)["error"], &["3 unusable replies", "did you mean `note`"]);
    assert_has(&server.requests()[2].body, &["not of type"]);
    assert_eq!(project.lines("log"), [""; 0]);
}

#[test]
fn a_reply_is_held_to_the_output_schema() {
    let server = Server::playing([says("Lisbon"), says("```json\n{\"city\": \"Lisbon\"}\n```")]);
    let outcome = project(&server, "steps: { s: { agent: typed, task: 'Where?' } }").run(&[], 0);
    assert_eq!(outcome["result"]["s"], json!({ "city": "Lisbon" }));
    assert_eq!(server.requests()[0].body["response_format"]["type"], "json_schema");
}

#[test]
fn parallel_tasks_share_one_back_off() {
    // The first task alone is refused. The others start while it waits.
    let server =
        Server::new(|number, _| if number == 0 { Answer::Status(429) } else { says("ok") });
    let project = project(
        &server,
        "
steps:
  first: { agent: plain, task: Hi }
  gate: { agent: note, args: { n: 2 } }
  rest: { agent: plain, task: Hi, for_each: '${{ [0] * 49 }}', needs: [gate] }",
    );
    let mut runner = project.start(&["run", "--id", "r"]);
    crate::kit::eventually("the refusal", || server.requests().pop());
    std::thread::sleep(Duration::from_millis(300));
    project.write("go", "");
    assert_eq!(runner.wait(), Some(0));
    let requests = server.requests();
    assert_eq!(requests.len(), 51);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1), "Retry-After was ignored");
}

#[test]
fn a_refusal_that_would_come_again_is_not_retried() {
    let server = Server::playing([Answer::Status(401)]);
    let outcome =
        project(&server, "steps: { s: { agent: plain, task: Hi, retry: 3 } }").run(&[], 1);
    assert_has(&outcome["error"], &["401", "scripted refusal"]);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_model_that_loops_stops_at_the_runs_limit() {
    let server = Server::new(|_, _| calls("note", r#"{"n": 1}"#));
    let outcome = project(
        &server,
        "limits: { model_calls: 4 }\nsteps: { s: { agent: looper, task: Go, retry: 9 } }",
    )
    .run(&[], 1);
    assert_has(&outcome["error"], &["`s`", "limits.model_calls"]);
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn a_long_conversation_is_stored_once() {
    let server =
        Server::new(
            |number, _| if number < 100 { calls("note", r#"{"n": 1}"#) } else { says("Done.") },
        );
    let project =
        project(&server, "steps: { s: { agent: looper, task: \"${{ 'word ' * 160000 }}\" } }");
    assert_eq!(project.run(&[], 0)["model_calls"], 101);
    let trace = project.skep(&["runs", "trace", "r", "--json"]).stdout;
    assert!(
        project.stored_bytes() + (trace.len() as u64) < 5_000_000,
        "{} + {}",
        project.stored_bytes(),
        trace.len()
    );
}
