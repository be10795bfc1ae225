//! MCP servers, well and badly behaved.

mod hosted;
mod listed;

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::kit::{Project, SKEP, Started, assert_has, is_alive};
use crate::server::{Server, calls, says};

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
        ("junk", &["`shaky`", "not MCP"]),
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

const NOTEBOOK: &str = "
agents:
  book: { mcp: { command: [python3, AGENTS/notebook.py] } }
  wide: { mcp: { command: [python3, AGENTS/notebook.py] }, concurrency: 2 }
  release: { command: [sh, -c, 'sleep 0.2; touch go'] }
";

#[test]
fn tools_take_turns_unless_they_only_read_or_a_concurrency_is_given() {
    let project = Project::new(&format!(
        "{NOTEBOOK}
steps:
  add: {{ agent: book.add, for_each: '${{{{ range(20) }}}}', args: {{ note: '${{{{ item }}}}' }} }}
  read: {{ agent: book.meet, for_each: [1, 2], needs: [add], timeout: 60s }}
  wide: {{ agent: wide.meet_unmarked, for_each: [1, 2], timeout: 60s }}"
    ));
    project.run(&[], 0);
    assert_eq!(project.lines("notes").len(), 20);
}

#[test]
fn the_wait_for_a_turn_uses_up_no_timeout_and_a_read_that_blocks_gives_way() {
    // The read returns only when the write has come, which waits longer than its timeout for that.
    let project = Project::new(&format!(
        "{NOTEBOOK}
steps:
  first: {{ agent: book.add, args: {{ note: first }} }}
  read: {{ agent: book.meet, needs: [first], timeout: 60s }}
  pause: {{ agent: release, needs: [first] }}
  write: {{ agent: book.meet_unmarked, needs: [pause], timeout: 1s }}"
    ));
    project.run(&[], 0);
}

#[test]
fn the_runs_of_one_runner_take_turns_too() {
    let project = Project::new(&format!(
        "{NOTEBOOK}inputs: {{ note: {{}} }}\nsteps: {{ s: {{ agent: book.add, args: '${{{{ inputs }}}}' }} }}"
    ));
    project.write("rows", &String::from_iter((0..10).map(|n| format!("{{\"note\": {n}}}\n"))));
    project.skep(&["run", "--each", "rows"]).expect(0);
    assert_eq!(project.lines("notes").len(), 10);

    let mut command = project.command(SKEP);
    let answers = std::fs::File::create(project.path("answers")).unwrap();
    command.args(["mcp", "--tools", "."]).stdin(Stdio::piped()).stdout(answers);
    let mut server = Started(command.spawn().unwrap());
    let mut input = server.0.stdin.take().unwrap();
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    let call =
        json!({ "name": "call", "arguments": { "name": "book.add", "args": { "note": "x" } } });
    for id in 0..=10 {
        let (method, params) = if id == 0 { ("initialize", &hello) } else { ("tools/call", &call) };
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        writeln!(input, "{request}").unwrap();
    }
    project.await_lines("answers", 11);
    assert_eq!(project.lines("notes").len(), 20);
}

#[test]
fn runs_in_different_processes_take_turns_too() {
    let project = Project::new(&format!(
        "{NOTEBOOK}steps: {{ s: {{ agent: book.add, for_each: '${{{{ range(15) }}}}', args: {{ note: x }} }} }}"
    ));
    // The server keeps its notes in the folder that it is started in.
    project.write(
        "other/swarm.yaml",
        &project
            .lines("swarm.yaml")
            .join("\n")
            .replace("book:", "other:")
            .replace("book.add", "other.add"),
    );
    std::os::unix::fs::symlink("../notes", project.path("other/notes")).unwrap();
    for mut run in [".", ".", "other"].map(|path| project.start(&["run", path])) {
        assert_eq!(run.wait(), Some(0));
    }
    assert_eq!(project.lines("notes").len(), 45);
}

#[test]
fn a_call_that_timed_out_keeps_its_turn_until_it_is_answered_or_its_server_is_ended() {
    for (until, notes, is_same_server) in
        [("go", &["first", "slow", "next"][..], true), ("never", &["first", "next"], false)]
    {
        let project = Project::new(&format!(
            "{NOTEBOOK}
steps:
  first: {{ agent: book.add, args: {{ note: first }} }}
  slow: {{ agent: book.add, args: {{ note: slow, until: {until} }}, needs: [first], timeout: 1s, optional: true }}
  next: {{ agent: book.add, args: {{ note: next }}, needs: [slow] }}
  release: {{ agent: release, needs: [slow] }}
result: ${{{{ steps.first == steps.next }}}}"
        ));
        assert_eq!(project.run(&[], 0)["result"], is_same_server);
        assert_eq!(project.lines("notes"), notes);
    }
}

#[test]
fn a_model_is_offered_the_tools_that_a_server_adds_while_it_works() {
    let model = Server::playing([calls("t__grow", "{}"), calls("t__grown", "{}"), says("Done.")]);
    Project::new(&format!(
        "{}
agents:
  t: {{ mcp: {{ command: [python3, AGENTS/server.py] }} }}
  m: {{ model: default, tools: [t] }}
steps: {{ s: {{ agent: m, task: Grow }} }}",
        model.models()
    ))
    .run(&[], 0);
    let offers = model
        .requests()
        .into_iter()
        .map(|request| request.body["tools"].to_string().contains("t__grown"));
    assert_eq!(Vec::from_iter(offers), [false, true, true]);
}

#[test]
fn an_image_beside_structured_content_is_kept() {
    let project = Project::new(&format!("{SERVERS}    steps: {{ s: {{ agent: shaky.place }} }}"));
    assert_eq!(project.run(&[], 0)["result"]["s"]["_attachments"][0]["data"], "AAAA");
}
