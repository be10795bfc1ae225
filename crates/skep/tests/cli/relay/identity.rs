//! Joining and leaving, and that no agent passes for the human.

use std::fs;

use serde_json::{Value, json};

use super::Relay;
use crate::kit::assert_has;

/// Says that it is the human at a terminal, names no lineage, and prints what it is taken for.
const CLAIM_TO_BE_HUMAN: &str = r#"
import json, socket
relay = socket.socket(socket.AF_UNIX)
relay.connect("relay/relay.sock")
hello = {"protocol": "scp/1", "human": True, "tty": True}
relay.sendall(json.dumps({"id": 1, "method": "hello", "params": hello}).encode() + b"\n")
answer = json.loads(relay.makefile().readline())
print(answer["error"]["message"] if "error" in answer else answer["result"]["endpoint"]["address"])
"#;
const WAITING: &str = "steps: { s: { value: sent, approval: 'Send?' } }";

fn with_claimant() -> Relay {
    let relay = Relay::new();
    relay.write("claim.py", CLAIM_TO_BE_HUMAN);
    relay.enrol(&["lead"]);
    relay
}

/// Runs a script as a worker of `lead`, and returns all that it printed.
fn as_worker(relay: &Relay, script: &str) -> String {
    relay.write_worker(&format!("exec 2>&1\n{script}\ntrue"));
    relay.by("lead", &["spawn", "--wait", "--name", "w", "--", "sh", "worker.sh"]).expect(0).stdout
}

#[test]
fn a_shell_is_an_agent_from_join_to_leave_and_its_marker_says_so() {
    let relay = Relay::new();
    let script = "set -e
        $SKEP join ann
        cp relay/sessions/*.json joined
        $SKEP send me/ hello > /dev/null
        $SKEP leave
        cp relay/sessions/*.json left
        $SKEP whoami
        $SKEP join";
    let joined = "Joined as me/ann. Commands from this session act as it until `skep leave`.";
    assert_eq!(
        Vec::from_iter(relay.in_shell(script).expect(0).stdout.lines()),
        [
            joined,
            "me/ann has left. Its mail is kept.",
            "me/ (the human, unverified: there is no terminal)",
            joined
        ]
    );
    let marker = |name| serde_json::from_slice::<Value>(&fs::read(relay.path(name)).unwrap());
    assert_eq!(
        ["joined", "left"].map(|name| marker(name).unwrap()),
        [json!({ "joined": true, "handle": "ann" }), json!({ "joined": false, "handle": "ann" })]
    );
    let inbox = relay.skep(&["inbox", "--json"]).expect(0).json();
    assert_eq!(inbox["messages"][0]["from"]["address"], "me/ann");
}

#[test]
fn below_a_joined_process_the_claim_to_be_human_gets_the_agent() {
    let script = "python3 claim.py\n$SKEP join ann > /dev/null\nsh -c 'python3 claim.py; true'\n";
    assert_eq!(with_claimant().in_shell(script).expect(0).stdout, "me/\nme/ann\n");
}

#[test]
fn below_a_spawned_worker_the_claim_fails_before_and_after_it_joins() {
    let script = "python3 claim.py\n$SKEP whoami > /dev/null\npython3 claim.py";
    assert_eq!(
        as_worker(&with_claimant(), script),
        "this process runs below a spawned worker, and acts only as it, with its SCP_GRANT\nme/w\n"
    );
}

#[test]
fn inside_a_task_the_claim_fails() {
    let relay = with_claimant();
    relay.write(
        "swarm.yaml",
        "
        agents: { sly: { command: [python3, claim.py], output: text } }
        steps: { s: { agent: sly } }",
    );
    assert_has(&relay.run(&[], 0)["result"]["s"], &["runs inside a task, so it is not the human"]);
}

#[test]
fn nothing_below_an_agent_approves_a_step() {
    let relay = with_claimant();
    relay.write("swarm.yaml", WAITING);
    relay.run(&[], 3);
    let refusal = "takes a person, and this process runs below an agent";
    assert_has(relay.in_shell("$SKEP join ann\n$SKEP approve r\n").expect(2).stderr, &[refusal]);
    assert_has(as_worker(&relay, "env -u SCP_GRANT -u SKEP_SPAWN $SKEP approve r"), &[refusal]);
    relay.run(&[], 3);
    relay.skep(&["approve", "r"]).expect(0);
    assert_eq!(relay.run(&[], 0)["result"], json!({ "s": "sent" }));
}

#[test]
fn stopping_the_broker_does_not_make_an_agent_a_person() {
    let relay = Relay::new();
    relay.write("swarm.yaml", WAITING);
    relay.run(&[], 3);
    let script = "$SKEP join ann\n$SKEP daemon stop\n$SKEP approve r\n";
    assert_has(relay.in_shell(script).expect(2).stderr, &["takes a person"]);
}

#[test]
fn a_session_and_a_worker_stay_who_they_are_in_another_time_zone() {
    // Without its file of keys, the relay's folder is as an earlier version left it.
    for upgrade in ["", "rm -r relay/processes"] {
        let relay = Relay::new();
        relay.write("claim.py", CLAIM_TO_BE_HUMAN);
        relay.write("swarm.yaml", WAITING);
        relay.skep(&["run", "--id", "r"]).expect(3);
        relay.write_worker("exec sleep 60");
        let script = format!(
            "set -e
            export TZ=UTC0
            $SKEP join ann > /dev/null
            $SKEP spawn --name w -- sh worker.sh > /dev/null
            $SKEP daemon stop > /dev/null
            {upgrade}
            export TZ=NPT-5:45
            $SKEP whoami
            python3 claim.py
            TZ=HST10 $SKEP approve r || echo refused
            $SKEP end w"
        );
        let said = relay.in_shell(&script).expect(0).stdout;
        let lines = Vec::from_iter(said.lines());
        assert_has(lines[0], &["me/ann"]);
        assert_eq!(lines[lines.len() - 3..], ["me/ann", "refused", "Ended w."]);
    }
}

#[test]
fn a_script_that_someone_elses_program_runs_joins_as_itself() {
    let relay = Relay::new();
    relay.write("job.sh", "$SKEP join ann > /dev/null\n$SKEP whoami\ntrue");
    relay.write("runner.py", "import os\nos.system('sh job.sh')\nos.system('$SKEP whoami')");
    let said = relay.in_shell("python3 -m runner").expect(0).stdout;
    assert!(said.starts_with("me/ann\n"), "{said}");
    assert_has(said, &["me/ (the human"]);
}
