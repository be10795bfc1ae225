//! MCP servers, well and badly behaved.

use serde_json::json;

use crate::kit::{Project, assert_has, is_alive};

const SERVERS: &str = "
    agents:
      good: { mcp: { command: [sh, -c, 'python3 AGENTS/server.py; true'] } }
      shaky: { mcp: { command: [python3, AGENTS/server.py] } }
      absent: { mcp: { command: [no-such-server] } }
      mute: { mcp: { command: [sleep, '600'] } }
";

#[test]
fn a_server_starts_once_reaches_the_context_and_ends_with_the_run() {
    let project = Project::new(&format!("{SERVERS}
    steps:
      seed: {{ value: 1, save: in }}
      pids: {{ agent: good.pid, for_each: [1, 2, 3] }}
      aware: {{ agent: good.aware, task: Look, needs: [seed], reads: [in], writes: [out] }}
    result: ['${{{{ steps.pids | unique | length }}}}', '${{{{ steps.aware }}}}', '${{{{ context.out }}}}']"));
    assert_eq!(project.run(&[], 0)["result"], json!([1, { "read": 1, "task": "Look" }, 2]));
    assert_eq!(project.lines("pids").iter().map(|pid| is_alive(pid)).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_broken_server_fails_only_its_own_task_and_the_next_call_restarts_it() {
    let project = Project::new(&format!(
        "{SERVERS}
    steps:
      absent: {{ agent: absent.pid, optional: true }}
      mute: {{ agent: mute.pid, timeout: 1s, optional: true }}
      typo: {{ agent: shaky.pdi, optional: true }}
      refuse: {{ agent: shaky.refuse, needs: [typo], optional: true }}
      hang: {{ agent: shaky.hang, needs: [refuse], timeout: 1s, optional: true }}
      junk: {{ agent: shaky.junk, needs: [hang], optional: true }}
      exit: {{ agent: shaky.exit, needs: [junk], optional: true }}
      again: {{ agent: shaky.pid, needs: [exit] }}
      unrelated: {{ agent: good.pid }}"
    ));
    let steps = project.run(&[], 0)["steps"].clone();
    for (step, parts) in [
        ("absent", &["`absent`", "no-such-server"][..]),
        ("mute", &["`mute.pid`", "timed out"]),
        ("typo", &["did you mean `pid`"]),
        ("refuse", &["`shaky.refuse`", "no such city"]),
        ("hang", &["`shaky.hang`", "timed out"]),
        ("junk", &["`shaky`", "Starting up"]),
        ("exit", &["`shaky`", "out of memory"]),
    ] {
        assert_has(&steps[step]["error"], parts);
    }
    assert_eq!(
        json!([steps["again"]["status"], steps["unrelated"]["status"]]),
        json!(["succeeded", "succeeded"])
    );
    assert!(!project.lines("pids").iter().any(|pid| is_alive(pid)));
}

#[test]
fn check_holds_the_names_of_tools_and_arguments_to_the_servers_list_if_asked() {
    let with = |step: &str| {
        Project::new(&format!(
            "agents: {{ t: {{ mcp: {{ command: [python3, AGENTS/server.py] }} }} }}\nsteps: {{ s: {{ {step} }} }}"
        ))
    };
    assert_has(with("agent: t.pdi").skep(&["check"]).expect(0).stderr, &["--tools"]);
    let check = |step, code| with(step).skep(&["check", "--tools"]).expect(code).stderr;
    assert_has(check("agent: t.pdi", 2), &["steps.s", "did you mean `t.pid`"]);
    assert_has(check("agent: t.pid, args: { m: 1 }", 2), &["unknown argument `m`"]);
    check("agent: t.pid", 0);
}

#[test]
fn a_server_that_fails_hides_no_fault_of_the_others_from_check() {
    let project = Project::new(
        "
agents:
  up: { mcp: { command: [python3, AGENTS/server.py] } }
  down: { mcp: { command: ['false'] } }
steps:
  a: { agent: up.pdi }
  b: { agent: down.tool }",
    );
    let said = project.skep(&["check", "--tools"]).expect(2).stderr;
    assert_has(&said, &["`down`", "did you mean `up.pid`"]);
    assert!(!said.contains("steps.b"), "{said}");
}
