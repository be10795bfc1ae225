//! `command` and `worker` agents.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};

fn errors(project: &Project) -> Value {
    let outcome = project.run(&[], 0);
    outcome["steps"]
        .as_object()
        .expect("an object")
        .iter()
        .map(|(name, step)| (name, step["error"].clone()))
        .collect()
}

#[test]
fn a_commands_bad_output_fails_its_own_task_and_says_why() {
    let project = Project::new(
        "
        agents:
          missing: { command: [no-such-program] }
          prose: { command: [echo, hello] }
          endless: { command: ['yes'] }
          binary: { command: [printf, '\\377'] }
          deep: { command: [python3, -c, 'print(\"[\" * 110 + \"]\" * 110)'] }
          killed: { command: [sh, -c, 'kill -9 $$'] }
          silent: { command: ['true'] }
        steps:
          missing: { agent: missing, optional: true }
          prose: { agent: prose, optional: true }
          endless: { agent: endless, optional: true }
          binary: { agent: binary, optional: true }
          deep: { agent: deep, optional: true }
          killed: { agent: killed, optional: true }
          silent: { agent: silent, args: \"${{ 'x' * 1000000 }}\" }",
    );
    insta::assert_snapshot!(format!("{:#}", errors(&project)));
}

#[test]
fn a_secret_reaches_its_agent_and_is_never_stored() {
    let project = Project::new(r#"
        agents:
          leak:
            command: [sh, -c, 'echo "key $KEY"; $SKEP_BIN context put shared:k "\"$KEY\"" >&2; test $0 = ok || { echo $KEY >&2; false; }', '${{ args }}']
            env: { KEY: '${{ secrets.TOKEN }}' }
            output: text
        steps:
          good: { agent: leak, args: ok, writes: ['shared:k'] }
          bad: { agent: leak, args: bad, optional: true }"#)
    .with("TOKEN", "correct-horse");
    let outcome = project.run(&[], 0);
    assert_eq!(outcome["result"]["good"], "key ***");
    assert_has(&outcome["steps"]["bad"]["error"], &["***"]);
    assert_eq!(project.skep(&["context", "get", "k"]).json(), "***");
    project.execute("grep", &["-r", "correct-horse", "state"]).expect(1);
}

const WORKER: &str = "
    agents:
      w: { worker: [python3, AGENTS/worker.py], tools: [double], heartbeat: 5s }
      unhurried: { worker: [python3, AGENTS/worker.py] }
      double: { command: [python3, -c, 'print(2 * int(input()))'] }
      other: { command: ['true'] }
";

#[test]
fn a_worker_calls_the_agents_in_its_tools_and_no_others() {
    let project = Project::new(&format!(
        "{WORKER}
    steps:
      s:
        agent: w
        args:
          progress: halfway
          do:
            - [IO_REQUEST, {{ tool: double, args: 2 }}]
            - [SPAWN_AGENT, {{ agent: double, task: Double it, args: 3 }}]
            - [IO_REQUEST, {{ tool: other }}]
            - [MEMORY_UPDATE, {{ key: k }}]"
    ));
    let result = project.run(&[], 0)["result"]["s"].clone();
    assert_eq!(json!([result[0], result[1]]), json!([["IO_RESPONSE", 4], ["TASK_RESULT", 6]]));
    assert_eq!(
        json!([result[2][1]["code"], result[3][1]["code"]]),
        json!(["forbidden", "invalid"])
    );
    assert_has(project.skep(&["runs", "trace", "r"]).stdout, &["halfway", "w → double"]);
}

#[test]
fn one_tasks_timeout_leaves_the_workers_other_tasks_alone() {
    let project = Project::new(&format!(
        "{WORKER}
    steps:
      first: {{ agent: w }}
      slow: {{ agent: w, needs: [first], args: {{ sleep: 600 }}, timeout: 100ms, optional: true }}
      beside: {{ agent: w, needs: [first], args: {{ sleep: 1 }} }}"
    ));
    let result = project.run(&[], 0)["result"].clone();
    assert!(result["first"].is_u64() && result["beside"] == result["first"], "{result}");
}

#[test]
fn a_worker_that_dies_freezes_or_babbles_is_replaced() {
    let project = Project::new(&format!("{WORKER}
    steps:
      dies: {{ agent: w, args: {{ die_once: died }}, retry: 1 }}
      refuses: {{ agent: w, needs: [dies], args: {{ error: {{ code: quota, message: used up, retryable: false }} }}, retry: 9, optional: true }}
      freezes: {{ agent: w, needs: [refuses], args: {{ freeze: true }}, optional: true }}
      babbles: {{ agent: w, needs: [freezes], args: {{ raw: \"log line\\n\" }}, optional: true }}
      floods: {{ agent: unhurried, needs: [babbles], args: {{ raw: xxxxxxxxxxxxxxxx }}, optional: true }}
      works: {{ agent: w, needs: [floods] }}
      works_too: {{ agent: unhurried, needs: [floods] }}"));
    insta::assert_snapshot!(format!("{:#}", errors(&project)));
    assert_eq!(project.run(&[], 0)["steps"]["refuses"]["attempts"], 1);
}

#[test]
fn an_idle_worker_is_ended() {
    let project = Project::new("
        agents:
          w: { worker: [python3, AGENTS/worker.py], idle: 100ms }
          gone: { command: [sh, -c, 'while kill -0 $0 2>/dev/null; do sleep 0.05; done', '${{ args }}'] }
        steps:
          first: { agent: w }
          gone: { agent: gone, args: '${{ steps.first }}', timeout: 30s }
          again: { agent: w, needs: [gone] }
        result: ${{ steps.first != steps.again }}");
    assert_eq!(project.run(&[], 0)["result"], true);
}

#[test]
fn numbers_reach_a_program_as_they_were_written() {
    let project = Project::new(
        "
        agents: { e: { command: [sh, -c, 'echo $0 $1 $V', 3.10, 0x10], env: { V: 1e3 }, output: text } }
        steps: { s: { agent: e } }",
    );
    assert_eq!(project.run(&[], 0)["result"]["s"], "3.10 0x10 1e3");
}

#[test]
fn verbose_shows_what_an_agent_logs_without_its_secrets() {
    let project = Project::new(
        "
        agents: { e: { command: [sh, -c, 'printf \"one\\n$K\" >&2'], env: { K: '${{ secrets.K }}' } } }
        steps: { s: { agent: e } }",
    );
    let ended = project.with("K", "hunter22").skep(&["run", "--verbose"]).expect(0);
    assert_has(ended.stderr, &["e | one\n", "e | ***\n"]);
}

#[test]
fn what_a_shared_worker_logs_after_its_last_run_is_still_redacted() {
    let project = Project::new(
        "
        redact: [card]
        inputs: { card: { type: string } }
        agents: { w: { worker: [python3, w.py] } }
        steps: { s: { agent: w, args: { card: '${{ inputs.card }}' } } }",
    );
    let worker = r#"
import json, sys
say = lambda **message: print(json.dumps(message), flush=True)
say(type="AGENT_READY", payload={"protocol": "stable-context/1"})
for message in map(json.loads, sys.stdin):
    if message["type"] == "TERMINATE":
        break
    if message["type"] == "TASK_REQUEST":
        card = message["payload"]["card"]
        say(type="TASK_RESULT", correlation_id=message["message_id"], payload=1)
print("the last was", card, file=sys.stderr)
"#;
    project.write("w.py", worker);
    project.write("rows.jsonl", r#"{"card": "4111-1111"}"#);
    let ended = project.skep(&["run", "--each", "rows.jsonl", "--verbose"]).expect(0);
    assert_has(ended.stderr, &["w | the last was ***\n"]);
}
