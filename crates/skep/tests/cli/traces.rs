//! What leaves in a trace: `redact`, and OpenTelemetry.

use serde_json::{Value, json};

use crate::bridges::serve;
use crate::kit::{Project, assert_has, python};
use crate::server::Server;

const SWARM: &str = "
name: pay
redact: [card, '*_pin']
inputs: { payment: { default: { Card: 4111-1111, amount: 250, holder: { door_pin: 73519 } } } }
agents:
  echo: { command: [cat] }
  lab: { command: [echo, '\"of the lab\"'], private: true }
  broken: { command: [sh, -c, 'cat >&2; exit 1'] }
steps:
  charge:
    agent: echo
    task: Charge ${{ inputs.payment.Card }}
    args: { number: '${{ inputs.payment.Card }}', code: '${{ inputs.payment.holder.door_pin }}', amount: '${{ inputs.payment.amount }}' }
  keep: { value: 'kept-${{ 6 * 7 }}', save: later/card, needs: [charge] }
  test: { agent: lab }
  fail: { agent: broken, args: { text: 'no ${{ inputs.payment.Card }}' }, optional: true }
result: ${{ steps.charge }}
";

#[test]
fn listed_fields_and_their_values_stay_out_of_the_trace_but_reach_the_agents() {
    let project = Project::new(SWARM);
    assert_eq!(
        project.run(&[], 0)["result"],
        json!({ "number": "4111-1111", "code": 73519, "amount": 250 })
    );
    let trace = project.skep(&["runs", "trace", "r", "--json"]).expect(0).json_lines();
    let told = Value::from_iter(
        trace
            .iter()
            .flat_map(|it| [&it["payload"], &it["context_capsule"]["task_description"]])
            .cloned(),
    );
    assert_has(&told, &["Charge ***", "\"amount\":250", "no ***", "later/card"]);
    for hidden in ["4111-1111", "73519", "kept-42"] {
        assert!(!told.to_string().contains(hidden), "{hidden} is in {told}");
    }
}

#[test]
fn a_value_is_masked_as_json_spells_it_and_a_path_is_refused() {
    let agent =
        "[python3, -c, 'import json, sys; sys.exit(json.dumps(json.dumps(json.load(sys.stdin))))']";
    let swarm = |field| {
        format!(
            "redact: [{field}]\nagents: {{ a: {{ command: {agent} }} }}\nsteps: {{ s: {{ agent: a, args: {{ holder: José Müller }} }} }}"
        )
    };
    let project = Project::new(&swarm("holder"));
    assert_has(&project.run(&[], 1)["error"], &["ller"]);
    assert!(!project.skep(&["runs", "trace", "r", "--json"]).expect(0).stdout.contains("ller"));
    assert_has(
        Project::new(&swarm("user.holder")).skep(&["check"]).expect(2).stderr,
        &["`ssn` for `user.ssn`"],
    );
}

#[test]
#[ignore = "needs OpenTelemetry's definitions: .ci/run installs them"]
fn python_collector_gets_spans_with_contents_only_if_asked() {
    for contents in ["", "1"] {
        let project = Project::new(SWARM);
        let (_collector, url) = serve(&project, &python(), "collector.py");
        let project =
            project.with("OTEL_EXPORTER_OTLP_ENDPOINT", &url).with("SKEP_TRACE_CONTENTS", contents);
        project.run(&[], 0);
        let lines = project.await_lines("spans.jsonl", 5);
        let spans =
            Vec::from_iter(lines.iter().map(|it| serde_json::from_str::<Value>(it).unwrap()));
        let [run, charge, fail] = ["pay", "charge", "fail"]
            .map(|name| spans.iter().find(|it| it["name"] == name).unwrap());
        assert_eq!(
            [&run["path"], &run["service.name"], &run["skep.run"], &run["parent"]],
            ["/v1/traces", "skep", "r", ""]
        );
        assert_eq!(
            json!([charge["parent"], charge["skep.agent"], fail["code"]]),
            json!([run["id"], "echo", 2])
        );
        let all = lines.concat();
        assert_eq!(charge["skep.input"].to_string().contains("amount"), contents == "1");
        assert!(["4111-1111", "of the lab", "kept-42"].iter().all(|it| !all.contains(it)), "{all}");
    }
}

#[test]
fn a_broken_collector_holds_no_run_up() {
    let collector = Server::playing([]);
    let project = Project::new("steps: { s: { value: 1 } }")
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    assert_has(project.skep(&["run"]).expect(0).stderr, &["cannot export traces"]);
}
