//! A manifest's caps on what a step may grant.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};

const AGENTS: &str = "
agents:
  down: { command: ['false'] }
  free: { worker: [python3, AGENTS/worker.py] }
  capped: { worker: [python3, AGENTS/worker.py], reads: ['open/*'], writes: [], memory: [agent], tools: [free] }";

fn kinds(answers: &Value) -> Value {
    answers.as_array().expect("a list").iter().map(|answer| answer[0].clone()).collect()
}

#[test]
fn a_step_that_grants_more_than_the_manifest_is_refused() {
    let project = Project::new(&format!(
        "{AGENTS}\nsteps: {{ s: {{ agent: capped, reads: [open/a, '*'], writes: [x], memory: [user] }} }}"
    ));
    let refusal = project.skep(&["check"]).expect(2).stderr;
    assert_has(
        &refusal,
        &["`*` is more than the manifest of `capped` allows under `reads`", "`x` is", "`user` is"],
    );
    assert_eq!(refusal.lines().count(), 3);
}

#[test]
fn caps_hold_for_a_fallback_and_for_what_it_calls_and_each_refusal_is_in_the_trace() {
    let project = Project::new(&format!(
        "{AGENTS}
steps:
  s:
    agent: down
    reads: ['*']
    writes: ['*']
    memory: [agent, user]
    fallback: [{{ agent: capped }}]
    args:
      do:
        - [MEMORY_QUERY, {{ key: open/a }}]
        - [MEMORY_QUERY, {{ key: closed }}]
        - [MEMORY_UPDATE, {{ key: open/a, value: 1 }}]
        - [MEMORY_QUERY, {{ search: note, scope: user }}]
        - [IO_REQUEST, {{ tool: down }}]
        - [MEMORY_QUERY, {{ search: note }}]
        - [IO_REQUEST, {{ tool: free, args: {{ do: [[MEMORY_QUERY, {{ key: closed }}]] }} }}]"
    ));
    project.skep(&["memory", "add", "A note", "--scope", "user"]).expect(0);
    let answers = project.run(&[], 0)["result"]["s"].take();
    assert_eq!(
        kinds(&answers),
        json!([
            "MEMORY_RESPONSE",
            "ERROR",
            "ERROR",
            "ERROR",
            "ERROR",
            "MEMORY_RESPONSE",
            "IO_RESPONSE"
        ])
    );
    assert_eq!(
        json!([answers[5][1], kinds(&answers[6][1])]),
        json!([{ "entries": [] }, ["ERROR"]])
    );
    let trace = project.skep(&["runs", "trace", "r", "--json"]).json_lines();
    let refusals = trace.iter().filter(|it| it["payload"]["code"] == "forbidden");
    assert_eq!(
        Vec::from_iter(refusals.map(|it| it["payload"]["message"].clone())),
        [
            "`closed` is not among the manifest's `reads`",
            "`open/a` is not among the manifest's `writes`",
            "`user` is not among the step's or the manifest's `memory`",
            "`down` is not among the agent's `tools`",
            "`closed` is not among the manifest's `reads`",
        ]
    );
}
