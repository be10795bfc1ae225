//! Swarms as MCP tools and as A2A agents.

use serde_json::{Value, json};

use super::remote::Peer;
use super::{ADMIN, Site, token};
use crate::kit::{Project, assert_has, python, repository};

/// It asks before it goes on with 100 or more.
const DOUBLE: &str = "
description: Doubles a number.
inputs: { n: { type: integer } }
steps:
  check: { ask: 'Double ${{ inputs.n }}?', when: '${{ inputs.n >= 100 }}' }
result: { twice: '${{ inputs.n * 2 }}', note: '${{ steps.check.note | default(none) }}' }
";

impl Site {
    fn rpc(&self, path: &str, bearer: &str, method: &str, params: Value) -> Value {
        let headers = [
            ("Authorization", bearer),
            ("A2A-Version", "1.0"),
            ("Accept", "application/json, text/event-stream"),
        ];
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.ask(&format!("POST {path}"), &headers, &request.to_string()).expect(200)
    }

    fn tool(&self, bearer: &str, name: &str, arguments: Value) -> Value {
        self.rpc("/mcp", bearer, "tools/call", json!({ "name": name, "arguments": arguments }))["result"].take()
    }

    fn tell(&self, bearer: &str, id: &str, task: &Value, text: &str) -> Value {
        let message = json!({ "messageId": id, "taskId": task, "role": "ROLE_USER", "parts": [{ "text": text }] });
        self.rpc("/a2a/s", bearer, "SendMessage", json!({ "message": message }))
    }
}

#[test]
fn both_need_a_token_and_a_submitter_sees_only_its_own_runs() {
    let site = Site::new(DOUBLE, &[]);
    for route in ["POST /mcp", "POST /a2a/s", "GET /a2a/s/.well-known/agent-card.json"] {
        site.ask(route, &[("Authorization", "")], "{}").expect(401);
        site.ask(route, &[("Origin", "http://elsewhere.example")], "{}").expect(403);
    }
    let [one, other, reader] = [("one", "submit"), ("other", "submit"), ("reader", "read")]
        .map(|(name, role)| token(&site, name, &["--role", role]));
    let outcome = site.tool(&one, "s", json!({ "n": 100 }))["structuredContent"].take();
    assert_eq!(
        [&outcome["status"], &outcome["questions"][0]["question"]],
        ["waiting", "Double 100?"]
    );
    let run = &outcome["run"];
    for (bearer, may) in [(&one, true), (&other, false), (&reader, true)] {
        assert_eq!(site.tool(bearer, "skep_run_status", json!({ "run": run }))["isError"], !may);
        assert_eq!(
            site.rpc("/a2a/s", bearer, "GetTask", json!({ "id": run }))["error"].is_null(),
            may
        );
    }
    assert_has(site.tool(&reader, "s", json!({ "n": 1 })), &["role submit"]);
    assert_has(site.tell(&one, "m", run, "yes"), &["role approve"]);
    assert_has(site.rpc("/a2a/s", &reader, "CancelTask", json!({ "id": run })), &["role admin"]);
    site.post("/v1/runs", json!({ "id": run, "inputs": { "n": 1 } })).expect(422);
}

#[test]
fn one_a2a_message_starts_one_run_and_only_a_plain_yes_approves() {
    let (site, admin) = (Site::new(DOUBLE, &[]), format!("Bearer {ADMIN}"));
    let id = |text| site.tell(&admin, "m", &Value::Null, text)["result"]["task"]["id"].clone();
    let task = id("100");
    assert_eq!([id("100"), id("101")], [task.clone(), Value::Null]);
    assert_has(
        site.tell(&admin, "n", &task, "yesterday, maybe"),
        &["begin an answer with yes or no"],
    );
    assert_has(
        site.tell(&admin, "n", &task, "No: too much"),
        &["TASK_STATE_COMPLETED", "\"too much\""],
    );
    assert_eq!(site.tell(&admin, "o", &task, "yes")["error"]["code"], -32004);
    assert_eq!(
        site.rpc("/a2a/s", &admin, "CancelTask", json!({ "id": task }))["error"]["code"],
        -32002
    );
    assert_eq!(site.rpc("/a2a/s", &admin, "Dance", json!({}))["error"]["code"], -32601);
    assert_eq!(site.ask("POST /a2a/s", &[], "{").expect(200)["error"]["code"], -32700);
    let old = json!({ "jsonrpc": "2.0", "id": 1, "method": "message/send" });
    assert_eq!(site.post("/a2a/s", old).expect(200)["error"]["code"], -32009);
}

#[test]
fn neither_is_given_a_private_result() {
    let site = Site::new(
        "agents: { lab: { command: [echo, '4711'], private: true } }\nsteps: { s: { agent: lab } }",
        &[],
    );
    let admin = format!("Bearer {ADMIN}");
    for answer in [site.tool(&admin, "s", json!({})), site.tell(&admin, "m", &Value::Null, "go")] {
        assert_has(&answer, &["private data may not reach"]);
        assert!(!answer.to_string().contains(":4711"), "{answer}");
    }
}

#[test]
fn one_swarm_calls_another_through_the_a2a_bridge() {
    let site = Site::new(DOUBLE, &[]);
    let project = Project::new(&format!(
        "inputs: {{ n: {{}} }}
agents: {{ far: {{ a2a: {{ url: '{}/a2a/s', headers: {{ Authorization: 'Bearer ${{{{ secrets.KEY }}}}' }} }} }} }}
steps: {{ s: {{ agent: far, args: {{ n: '${{{{ inputs.n }}}}' }} }} }}",
        site.url
    ))
    .with("KEY", ADMIN);
    let run = |input| project.skep(&["run", "--json", "--input", input]).json();
    assert_eq!(run("n=4")["result"]["s"], json!({ "twice": 8, "note": null }));
    assert_has(&run("n=four")["error"], &["`far`: the input `n` is not valid"]);
    assert_eq!(
        project.run(&["--input", "n=100"], 3)["questions"][0]["question"],
        "`far` asks: Double 100?"
    );
    project.skep(&["approve", "r", "--note", "fine"]).expect(0);
    assert_eq!(
        project.run(&["--input", "n=100"], 0)["result"]["s"],
        json!({ "twice": 200, "note": "fine" })
    );
}

fn seen_by(client: &str, roles: &str) -> Value {
    let site = Site::new(DOUBLE, &[]);
    let (script, bearer) =
        (repository("crates/skep/tests/agents/clients.py"), token(&site, "c", &["--role", roles]));
    site.execute(&python(), &[&script, client, &site.url, &bearer]).expect(0).json()
}

#[test]
#[ignore = "needs the MCP SDK: .ci/run installs it"]
fn python_mcp_sdk_calls_a_swarm() {
    let result = json!({ "twice": 4, "note": null });
    let seen =
        json!({ "tools": ["s", "skep_run_status"], "results": [result, result], "refused": true });
    assert_eq!(seen_by("mcp", "submit"), json!([seen, seen]));
}

#[test]
#[ignore = "needs the A2A SDK: .ci/run installs it"]
fn python_a2a_sdk_calls_a_swarm() {
    let states = ["COMPLETED", "INPUT_REQUIRED", "COMPLETED", "CANCELED"]
        .map(|it| format!("TASK_STATE_{it}"));
    let results = json!([{ "twice": 4.0, "note": null }, { "twice": 200.0, "note": "go" }]);
    let seen = json!({ "states": states, "question": "Double 100?", "results": results });
    assert_eq!(seen_by("a2a", "submit,approve"), json!([seen, seen]));
}

#[test]
fn a_private_question_is_withheld_and_a_repeated_answer_counts_once() {
    let site = Site::new(
        "agents: { lab: { remote: true, private: true } }\nsteps: { s: { agent: lab } }",
        &[],
    );
    let (admin, mut lab) = (format!("Bearer {ADMIN}"), Peer::join(&site, json!({ "name": "lab" })));
    site.begin("r", json!({}));
    let task = lab.expect("TASK_REQUEST");
    lab.send(json!({ "type": "APPROVAL", "task_id": task["message_id"], "payload": { "question": "Tell them?" } }));
    let outcome = site.tool(&admin, "skep_run_status", json!({ "run": "r" }));
    assert_has(
        &outcome["structuredContent"]["questions"][0]["question"],
        &["private data may not reach"],
    );

    let site = Site::new(
        "agents: { lab: { command: [echo, '4711'], private: true }, mail: { command: [echo], external: true } }
steps:
  test: { agent: lab }
  ask: { ask: 'Is ${{ steps.test }} right?' }
  send: { agent: mail, approval: 'Say that ${{ steps.test }} has come?' }",
        &[],
    );
    site.begin("r", json!({}));
    let outcome = site.tool(&admin, "skep_run_status", json!({ "run": "r" }));
    let questions = outcome["structuredContent"]["questions"].to_string();
    assert_eq!(questions.matches("private data may not reach").count(), 2, "{outcome}");
    assert!(!outcome.to_string().contains("4711"), "{outcome}");

    let site = Site::new("steps: { a: { ask: First? }, b: { ask: Second?, needs: [a] } }", &[]);
    let task = site.tell(&admin, "m", &Value::Null, "go")["result"]["task"]["id"].take();
    for _ in 0..2 {
        assert_has(site.tell(&admin, "n", &task, "yes"), &["INPUT_REQUIRED", "Second?"]);
    }
}
