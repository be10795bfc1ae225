//! Bridges, against servers and databases that each test starts.

mod a2a;
mod http;
mod openapi;
mod sql;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::kit::{Project, Started, repository};

/// Starts one of the tests' servers, and returns its address.
pub(crate) fn serve(project: &Project, python: &str, script: &str) -> (Started, String) {
    let mut command = project.command(python);
    command.arg(repository(&format!("crates/skep/tests/agents/{script}")));
    let mut server =
        Started(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("it starts"));
    let port = BufReader::new(server.0.stdout.take().expect("a pipe")).lines().next();
    (server, format!("http://127.0.0.1:{}", port.expect("it says its port").expect("as text")))
}

/// Makes the calls one after the other, on the bridge `b`. Each gives its result, or its error.
fn call(project: &Project, bridge: &str, calls: &[(&str, Value)]) -> Vec<Value> {
    let step = |(at, (operation, _)): (usize, &(&str, Value))| {
        let needs = Vec::from_iter(at.checked_sub(1).map(|before| format!("s{before}")));
        // From an input, the arguments are known only to the run.
        let args = format!("${{{{ inputs.args[{at}] }}}}");
        let step = json!({ "agent": format!("b.{operation}"), "args": args, "needs": needs, "optional": true, "timeout": "20s" });
        (format!("s{at}"), step)
    };
    let steps = Value::from_iter(calls.iter().enumerate().map(step));
    project.write(
        "swarm.yaml",
        &format!("inputs: {{ args: {{}} }}\nsteps: {steps}\nagents:\n  b:\n    {}", bridge.trim()),
    );
    project.write(
        "args.json",
        &json!({ "args": Vec::from_iter(calls.iter().map(|it| &it.1)) }).to_string(),
    );
    let outcome = project.skep(&["run", "--json", "--input-file", "args.json"]).expect(0).json();
    let outcome_of = |name: String| match &outcome["steps"][&name]["error"] {
        Value::Null => outcome["result"][&name].clone(),
        error => error.clone(),
    };
    (0..calls.len()).map(|at| outcome_of(format!("s{at}"))).collect()
}

#[test]
fn each_fault_of_a_bridge_is_refused_before_a_run() {
    let project = Project::new(
        r#"agents:
  a:
    http:
      base_url: "https://${{ args.host }}"
      rate: often
      operations:
        one: { path: patents }
        two: { path: "/patents?q={q}" }
        three: { method: FETCH, path: / }
        a.b: { path: / }
  b: { sql: { url: "mysql://me@x", queries: { q: "select ${{ args.x }}" } } }
  c: { sql: { url: "sqlite:x", queries: { by_id: "select :id" } } }
  d: { openapi: { document: x.json, operations: [find] } }
  e: { command: [x], tools: [c.byid] }
steps:
  s1: { agent: c }
  s2: { agent: c.by_di }
  s3: { agent: c.by_id, args: { di: 1 } }
  s4: { agent: d.fnd }"#,
    );
    insta::assert_snapshot!(project.skep(&["check"]).expect(2).stderr);
}
