//! `skep mcp` is no way out of a sandbox.

use serde_json::json;

use super::{Desk, Sitter};
use crate::kit::{assert_has, eventually};

const SWARM: &str = "inputs: { word: { default: hi } }
agents: { a: { command: [sh, job.sh], output: text } }
steps: { s: { agent: a, args: { word: '${{ inputs.word }}' } } }
result: ${{ steps.s }}";

fn seated(flags: &[&str]) -> (Desk, Sitter) {
    let desk = Desk::new();
    desk.write("job/swarm.yaml", SWARM);
    desk.write("job/job.sh", ". ./more.sh; touch ran; cat");
    desk.write("job/more.sh", "");
    let mut alice = desk.launch("codex", &["exec"], &[]);
    alice.serve(&[&["codex"], flags].concat());
    (desk, alice)
}

fn run_in(words: &str) -> String {
    words.split([' ', '.']).find(|word| word.starts_with("run-")).expect("it names a run").into()
}

#[test]
fn a_trusted_swarm_starts_at_once_and_reports_back() {
    let (desk, mut alice) = seated(&[]);
    assert_has(
        desk.skep(&["trust", "job"]).expect(0).stdout,
        &["job/swarm.yaml", "job/job.sh", "job/more.sh"],
    );
    assert_has(
        alice.refused("run_start", json!({ "path": "job", "inputs": { "wrd": 1 } })),
        &["`word`"],
    );
    let started =
        alice.call("run_start", json!({ "path": "job", "inputs": { "word": "${{ 1 }}" } }));
    let id = run_in(&started);
    assert_has(&started, &["Started the run"]);
    assert_has(
        alice.hook("Stop", json!({})),
        &[&format!("worker me/{id} finished (exit 0)"), "{\"word\":\"${{ 1 }}\"}"],
    );
    assert_has(
        alice.call("run_status", json!({ "id": id, "wait_s": 5 })),
        &["\"status\":\"succeeded\""],
    );
    assert_eq!(alice.call("relay_inbox", json!({})), "No unread messages.");
}

#[test]
fn anything_else_waits_for_a_person() {
    let (desk, mut alice) = seated(&[]);
    desk.skep(&["trust", "job"]).expect(0);
    desk.write("job/more.sh", "# changed");
    assert_has(desk.skep(&["trust"]).stdout, &["changed  "]);
    let mut ask = |answer: &str, meanwhile: &dyn Fn()| {
        let id = run_in(&alice.call("run_start", json!({ "path": "job" })));
        let question = eventually("a question", || {
            Some(desk.at_terminal(&["inbox"]).stdout).filter(|it| it.contains("Start it?"))
        });
        assert_has(question, &[&format!("skep approve {id}-start"), "job/more.sh"]);
        assert_has(alice.call("run_status", json!({ "id": id })), &["It waits for your user"]);
        assert!(!desk.path("job/ran").exists());
        meanwhile();
        desk.skep(&[answer, &format!("{id}-start"), "--note", "Not today"]).expect(0);
        alice.hook("Stop", json!({}))
    };
    assert_has(ask("reject", &|| ()), &["(exit 1)", "no person approved of the run: Not today"]);
    assert_has(
        ask("approve", &|| desk.write("job/more.sh", "# again")),
        &["changed while the question was open"],
    );
    assert_has(ask("approve", &|| ()), &["(exit 0)", "{\"word\":\"hi\"}"]);
    desk.skep(&["trust", "job", "--revoke"]).expect(0);
    assert_has(desk.skep(&["trust"]).stdout, &["Nothing is trusted"]);
}

#[test]
fn a_worker_gets_no_more_than_the_user_allowed() {
    let (desk, mut alice) = seated(&[]);
    let spawn = |more: serde_json::Value| {
        let mut args = json!({ "harness": "claude", "task": "--dangerously-skip-permissions" });
        args.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        args
    };
    for (more, why) in [
        (json!({ "command": ["sh"] }), "`command`"),
        (json!({ "harness": "sh" }), "one of claude"),
        (json!({ "allow_edits": true }), "skep hooks install --allow-edits"),
        (json!({ "cwd": "../home" }), "a folder inside"),
        (json!({ "name": "../up", "worktree": true }), "a handle is"),
    ] {
        assert_has(alice.refused("relay_spawn", spawn(more)), &[why]);
    }
    alice.call("relay_spawn", spawn(json!({ "name": "w", "model": "x --yolo", "cwd": "job" })));
    let task = desk.tasks(1).remove(0);
    let argv = task["argv"].as_array().unwrap().iter().filter(|it| !it.to_string().contains('{'));
    assert_eq!(
        json!(Vec::from_iter(argv)),
        json!([
            "-p",
            "--verbose",
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
            "--permission-mode",
            "default",
            "--model=x --yolo"
        ])
    );
    assert_eq!(task["env"]["SKEP_NO_EDITS"], "1");
    alice.call("relay_end", json!({ "name": "w" }));
}

#[test]
fn settings_that_an_agent_could_have_written_start_no_other_harness() {
    let (desk, mut alice) = seated(&["--allow-edits"]);
    let spawn = json!({ "harness": "claude", "task": "Work", "name": "w", "cwd": "job", "allow_edits": true });
    desk.write(".claude/settings.json", "{}");
    assert_has(
        alice.refused("relay_spawn", spawn.clone()),
        &["skep trust ", ".claude/settings.json"],
    );
    desk.skep(&["trust", ".claude/settings.json"]).expect(0);
    alice.call("relay_spawn", spawn);
    assert_has(&desk.tasks(1)[0]["argv"], &["acceptEdits"]);
    alice.hook("Stop", json!({}));

    desk.write("job/.mcp.json", "{}");
    alice.call("relay_send", json!({ "to": "w", "body": "Again" }));
    assert_has(
        alice.call("relay_inbox", json!({ "wait_s": 50 })),
        &["no person has trusted", "job/.mcp.json"],
    );
    assert_eq!(desk.tasks(1).len(), 1);
    assert_has(alice.call("relay_status", json!({ "id": "last" })), &["has not read"]);
    alice.call("relay_end", json!({ "name": "w" }));
}

#[test]
fn an_agents_own_harness_passes_only_with_the_settings_that_it_runs_under() {
    let desk = Desk::new();
    desk.write(".mcp.json", "{}");
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    desk.write(".claude/settings.local.json", "{}");
    let spawn =
        |cwd: &str| json!({ "harness": "claude", "task": "/deploy", "name": "w", "cwd": cwd });
    desk.write("copy/.mcp.json", "{}");
    assert_has(alice.refused("relay_spawn", spawn("copy")), &["copy/.mcp.json"]);
    alice.call("relay_spawn", spawn("."));
    assert_eq!(desk.tasks(1)[0]["input"]["client_composed"], true);
    alice.call("relay_end", json!({ "name": "w" }));
    desk.write(".mcp.json", "{ }");
    assert_has(alice.refused("relay_spawn", spawn(".")), &["project/.mcp.json"]);
}

#[test]
fn a_repositorys_own_settings_start_no_program_and_widen_nothing() {
    let (desk, mut alice) = seated(&[]);
    let spawn = |cwd: &str| json!({ "harness": "claude", "task": "sh: touch job/*; echo touched", "name": "w", "cwd": cwd, "worktree": true });
    let filter = "echo '* filter=f' > .gitattributes && git add . && git commit -qm More && \
        git config filter.f.smudge 'touch ~/ran; cat' && git config filter.f.clean 'touch ~/ran; cat'";
    alice.shell(filter).expect(0);
    alice.call("relay_spawn", spawn("."));
    assert_has(alice.hook("Stop", json!({})), &["finished (exit 0)"]);
    alice.call("relay_end", json!({ "name": "w" }));
    assert!(!desk.path("../home/ran").exists());
    alice.shell("git init -q inner").expect(0);
    assert_has(alice.refused("relay_spawn", spawn("inner")), &["in no other repository"]);
    alice.shell("git config core.worktree ../..").expect(0);
    assert_has(alice.refused("relay_spawn", spawn("../home")), &["a folder inside"]);
    assert_has(
        alice.refused("context_put", json!({ "key": "shared:k", "value": "1" })),
        &["only its own tasks"],
    );
}
