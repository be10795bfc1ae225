//! What derives from a private agent never reaches an external one.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};
use crate::server::{Server, calls, says};

/// `out` logs all that it is given. `asker` may call `lab`, so only a run can tell if it is private.
const AGENTS: &str = r#"
agents:
  lab: { command: [sh, -c, 'echo \"SEC""RET\"'], private: true }
  leaky: { command: [sh, -c, 'echo SEC""RET >&2; false'], private: true }
  out: { command: [tee, -a, sent], external: true }
  echo: { command: [cat] }
  asker: { worker: [python3, AGENTS/worker.py], tools: [lab, out] }
  outsider: { worker: [python3, AGENTS/worker.py], tools: [asker], external: true }
"#;
const ASK: &str = "agent: asker, args: { do: [[IO_REQUEST, { tool: lab }]] }";

fn project(rest: &str) -> Project {
    Project::new(&format!("{AGENTS}{}", rest.replace("ASK", ASK)))
}

#[track_caller]
fn assert_refused(project: &Project, outcome: &Value, path: &str) {
    assert_has(outcome, &[&format!("which is external: {path}")]);
    assert!(!project.lines("sent").concat().contains("SECRET"));
}

#[test]
fn check_names_each_path_that_it_can_see() {
    for (steps, path) in [
        (
            "b: { value: '${{ steps.a }}' }, c: { agent: out, task: '${{ steps.b }}' }",
            "lab → steps.a → steps.b → out",
        ),
        (
            "c: { agent: out, for_each: '${{ steps.a }}', args: '${{ item }}' }",
            "lab → steps.a → out",
        ),
        ("c: { agent: out, args: '${{ context.k }}' }", "lab → context.k → out"),
        ("c: { agent: out, watch: '*', args: '${{ change }}' }", "lab → change → out"),
        (
            "c: { agent: echo, args: '${{ errors.a }}', fallback: [{ agent: out }] }",
            "lab → errors.a → out",
        ),
        ("c: { agent: lab, undo: { agent: out, args: '${{ result }}' } }", "lab → result → out"),
    ] {
        let project = project(&format!("steps: {{ a: {{ agent: lab, save: k }}, {steps} }}"));
        assert_has(project.skep(&["check"]).expect(2).stderr, &["steps.c", path]);
    }
    let joined = project("  bad: { worker: [cat], tools: [lab], external: true }");
    assert_has(joined.skep(&["check"]).expect(2).stderr, &["agents.bad.tools", "lab → bad"]);
}

#[test]
fn order_and_conditions_carry_nothing() {
    let project = project(
        "
steps:
  a: { agent: lab, save: k }
  b: { agent: out, when: '${{ steps.a is string }}', args: 1 }
  c: { agent: leaky, args: 2, needs: [b], fallback: [{ agent: out }] }
  d: { agent: echo, args: 3, undo: { agent: lab } }
  e: { agent: out, args: '${{ steps.d }}', needs: [c] }",
    );
    project.run(&[], 0);
    assert_eq!(project.lines("sent"), ["1", "2", "3"]);
}

#[test]
fn the_run_refuses_what_check_cannot_see_also_after_a_restart_and_in_a_fork() {
    for (steps, path) in [
        ("c: { agent: out, needs: [wait], args: '${{ steps.a }}' }", "lab → steps.a → out"),
        ("c: { agent: out, needs: [wait], args: '${{ context.k }}' }", "lab → context.k → out"),
        (
            "c: { agent: out, needs: [wait], watch: k, args: '${{ change.value }}' }",
            "lab → change → out",
        ),
        (
            "c: { agent: out, needs: [wait], for_each: '${{ steps.a }}', args: '${{ item }}' }",
            "lab → steps.a → out",
        ),
        (
            "b: { value: '${{ steps.a[0][1] | int }}', optional: true }, c: { agent: out, needs: [wait], args: '${{ errors.b }}' }",
            "lab → steps.a → errors.b → out",
        ),
    ] {
        let project = project(&format!(
            "steps: {{ a: {{ ASK, save: k }}, wait: {{ ask: Go?, needs: [a] }}, {steps} }}"
        ));
        project.run(&[], 3);
        project.skep(&["approve", "r"]).expect(0);
        assert_refused(&project, &project.run(&[], 1), path);
        let fork = project.skep(&["runs", "fork", "r", "--from", "c", "--json"]).expect(1).json();
        assert_refused(&project, &fork, path);
    }
}

#[test]
fn the_mark_outlives_the_run_in_the_shared_space_the_cache_and_memory() {
    let project = project(
        "
inputs: { again: { default: false } }
steps:
  a: { ASK, save: 'shared:k', cache: 1h }
  keep: { agent: memory.remember, args: { text: 'It is ${{ steps.a }}' } }
  found: { agent: memory.search, args: { query: secret }, needs: [keep] }
  public: { agent: memory.search, args: { query: secret, private: false }, needs: [keep] }
  cached: { agent: out, when: '${{ inputs.again }}', args: '${{ steps.a }}', optional: true }
  shared: { agent: out, when: '${{ inputs.again }}', args: '${{ shared.k }}', optional: true }
  recalled: { agent: out, when: '${{ inputs.again }}', args: '${{ steps.found }}', optional: true }
  harmless: { agent: out, args: '${{ steps.public }}' }",
    );
    project.run(&[], 0);
    let again = project.skep(&["run", "--json", "--input", "again=true"]).expect(0).json();
    assert_eq!(again["steps"]["a"]["attempts"], 0);
    for (step, path) in [
        ("cached", "lab → steps.a → out"),
        ("shared", "lab → shared.k → out"),
        ("recalled", "lab → steps.a → memory → steps.found → out"),
    ] {
        assert_refused(&project, &again["steps"][step], path);
    }
    assert_eq!(project.lines("sent"), [r#"{"entries":[]}"#; 2]);
}

#[test]
fn an_external_agent_can_ask_for_nothing_private() {
    let project = project(
        "
steps:
  a: { ASK, save: k }
  b: { value: '${{ steps.a }}', save: 'shared:k' }
  keep: { agent: memory.remember, args: { text: 'It is ${{ steps.b }}' } }
  s:
    agent: outsider
    needs: [keep]
    reads: ['*', 'shared:*']
    args:
      do:
        - [MEMORY_QUERY, { key: k }]
        - [MEMORY_QUERY, { prefix: '' }]
        - [MEMORY_QUERY, { key: 'shared:k' }]
        - [MEMORY_QUERY, { prefix: 'shared:' }]
        - [IO_REQUEST, { tool: asker, args: { do: [[MEMORY_QUERY, { key: k }]] } }]
        - [MEMORY_QUERY, { search: secret }]
  after: { agent: out, args: '${{ steps.s }}' }",
    );
    let answers = project.run(&[], 0)["result"]["s"].take();
    assert_eq!(answers.to_string().matches("forbidden").count(), 5);
    assert_eq!(answers[5][1], json!({ "entries": [] }));
    assert_refused(&project, &answers[4], "lab → a key → asker → outsider");
    let trace = project.skep(&["runs", "trace", "r", "--json"]).json_lines();
    assert_eq!(trace.iter().filter(|it| it["payload"]["code"] == "forbidden").count(), 5);
}

#[test]
fn a_child_swarm_passes_the_mark_in_and_out() {
    let project = project(
        "
  child: { swarm: child.yaml }
steps:
  a: { agent: lab }
  into: { agent: child, args: { x: '${{ steps.a }}' }, optional: true }
  from: { agent: child, args: { x: 1 } }
  c: { agent: out, args: '${{ steps.from }}', optional: true }",
    );
    let steps = "steps: { a: { agent: lab }, b: { agent: out, args: '${{ inputs.x }}' } }";
    project.write("child.yaml", &format!("inputs: {{ x: {{}} }}{AGENTS}{steps}"));
    let outcome = project.run(&[], 0);
    assert_refused(&project, &outcome["steps"]["into"], "lab → steps.a → inputs → out");
    assert_refused(&project, &outcome["steps"]["c"], "lab → steps.a → steps.from → out");
}

#[test]
fn a_model_that_has_read_something_private_calls_nothing_external() {
    let server = Server::playing([
        calls("out", r#"{"q": 1}"#),
        calls("lab", "{}"),
        calls("out", r#"{"q": "SECRET"}"#),
        says("Sorry."),
    ]);
    let rest =
        "  mind: { model: default, tools: [lab, out] }\nsteps: { s: { agent: mind, task: Go } }";
    let project = project(&format!("{rest}\n{}", server.models()));
    project.run(&[], 0);
    assert_refused(&project, &server.requests()[3].body, "lab → mind → out");
    assert_eq!(project.lines("sent"), [r#"{"q":1}"#]);
}

#[test]
fn an_external_model_plans_sums_up_and_follows_a_thread_without_what_is_private() {
    let server = Server::playing([
        says(
            json!({ "steps": { "a": { "agent": "lab" }, "b": { "agent": "out", "args": "${{ steps.a }}" } } }),
        ),
        says(json!({ "steps": { "a": { "agent": "lab" }, "b": { "agent": "leaky" } } })),
        says(
            json!({ "steps": { "c": { "agent": "out", "args": 1 } }, "result": "${{ steps.a }}" }),
        ),
        says("Done."),
        says(json!({ "impossible": "no" })),
    ]);
    let project = project(&server.models_with("external: true"));
    assert_eq!(project.run(&["--goal", "First", "--thread", "t"], 0)["result"], "SECRET");
    project.skep(&["run", "--goal", "Second", "--thread", "t"]).expect(1);
    assert_has(
        server.heard(),
        &["lab → steps.a → out", "private, and so not shown", "User: First"],
    );
    assert!(!server.heard().contains("SECRET"));

    project.write(
        "swarm.yaml",
        &format!(
            "{AGENTS}{}\nsteps: {{ a: {{ agent: lab }} }}\nsummary: Briefly",
            server.models_with("external: true")
        ),
    );
    for flags in [&["check"][..], &["check", "--model", "anthropic/other"]] {
        assert_has(project.skep(flags).expect(2).stderr, &["lab → steps.a → models.default"]);
    }
}

#[test]
fn a_plan_that_was_written_with_private_results_in_view_is_private() {
    let server = Server::playing([
        says(json!({ "steps": { "a": { "agent": "lab" } } })),
        says(json!({ "steps": { "b": { "agent": "out", "args": "SECRET" } } })),
    ]);
    let project = project(&server.models());
    assert_refused(&project, &project.run(&["--goal", "Go"], 1), "lab → steps.a → the plan → out");
}

#[test]
fn a_private_plan_is_neither_saved_nor_remembered_as_public() {
    let first = json!({ "a": { "agent": "lab" }, "b": { "agent": "leaky" } });
    let second = json!({ "steps": { "a": first["a"] }, "result": "SECRET" });
    let server = Server::playing([says(json!({ "steps": first })), says(second), says("Done.")]);
    let project = project(&server.models());
    let refused = project.skep(&["run", "--goal", "Go", "--save-plan", "plan.yaml"]).expect(1);
    assert_has(refused.stderr, &["the plan was not saved"]);
    assert!(!project.path("plan.yaml").exists());
    assert_eq!(project.column(&["memory", "list"], "private"), ["lab → steps.a → the plan"]);
}

#[test]
fn an_external_child_swarm_finds_nothing_private_and_no_task_reads_a_trace() {
    let project = project(
        "
  child: { swarm: child.yaml, external: true }
  spy: { command: [sh, -c, 'SKEP_HOME=state $SKEP_BIN runs trace r'], external: true }
steps: { s: { agent: child }, t: { agent: spy, optional: true } }",
    );
    project.write("child.yaml", "steps: { s: { agent: memory.search, args: { query: secret } } }");
    project.skep(&["memory", "add", "--private", "A secret"]).expect(0);
    let outcome = project.run(&[], 0);
    assert_eq!(outcome["result"]["s"]["s"], json!({ "entries": [] }));
    assert_has(&outcome["steps"]["t"]["error"], &["inside a task"]);
}

#[test]
fn whatever_leaves_this_machine_is_external_unless_the_file_says_otherwise() {
    let check = |model: &str, agent: &str, call: &str| {
        let project = Project::new(&format!(
            "models: {{ default: {{ name: m, {model} }} }}
agents: {{ lab: {{ command: [cat], private: true }}, far: {{ {agent} }} }}
steps: {{ a: {{ agent: lab }}, b: {{ agent: {call}, args: {{ x: '${{{{ steps.a }}}}' }} }} }}"
        ));
        let servers = r#"{ "mcpServers": { "here": { "command": "cat" }, "there": { "url": "https://example.com" } } }"#;
        project.write("mcp.json", servers);
        let checked = project.skep(&["check"]);
        let is_refused = checked.stderr.contains("which is external: lab → steps.a → far");
        assert_eq!(checked.code, Some(if is_refused { 2 } else { 0 }), "{}", checked.stderr);
        is_refused
    };
    for (model, is_external) in [
        ("provider: openai", true),
        ("provider: claude", true),
        ("provider: ollama, base_url: 'http://10.0.0.7:11434'", true),
        ("provider: openai, base_url: '${{ env.URL }}'", true),
        ("provider: openai, external: false", false),
        ("provider: openai, base_url: 'http://localhost:${{ env.PORT }}/v1'", false),
        ("provider: ollama", false),
    ] {
        assert_eq!(check(model, "model: default", "far"), is_external, "{model}");
    }
    for (agent, call, is_external) in [
        ("harness: codex", "far", true),
        ("remote: true", "far", true),
        ("a2a: 'https://example.com'", "far", true),
        ("mcp: { url: 'https://example.com' }", "far.t", true),
        ("mcp: { file: mcp.json, server: there }", "far.t", true),
        (
            "http: { base_url: 'https://example.com', operations: { t: { path: / } } }",
            "far.t",
            true,
        ),
        ("sql: { url: 'postgres://db.example.com/x', queries: { t: 'select :x' } }", "far.t", true),
        ("harness: codex, external: false", "far", false),
        ("mcp: { file: mcp.json, server: here }", "far.t", false),
        ("sql: { url: 'sqlite:x.db', queries: { t: 'select :x' } }", "far.t", false),
    ] {
        assert_eq!(check("provider: ollama", agent, call), is_external, "{agent}");
    }
}

#[test]
fn a_model_from_the_command_line_is_not_trusted_for_the_files_own() {
    let project = project(
        "  writer: { model: default }
models: { default: { provider: ollama, name: m, external: false } }
steps: { a: { agent: lab }, b: { agent: writer, task: '${{ steps.a }}' } }",
    );
    for flags in [&["openai/m"][..], &["ollama/m", "--base-url", "https://example.com"]] {
        let refused = project.skep(&[&["run", "--dry-run", "--model"], flags].concat()).expect(2);
        assert_has(refused.stderr, &["which is external", "`external: false`"]);
    }
}

#[test]
fn a_password_in_a_url_is_refused_and_not_stored() {
    let project = Project::new(
        "agents: { a: { mcp: { url: 'http://ann:hunter2@127.0.0.1:9/mcp' } } }\nsteps: { s: { value: 1 } }",
    );
    let refused = project.skep(&["run"]).expect(2).stderr;
    assert_has(&refused, &["a password in a URL", "secrets.NAME"]);
    assert!(!refused.contains("hunter2") && !project.stores("hunter2"));
    project.write(
        "swarm.yaml",
        "agents: { b: { sql: { url: 'postgres://me:word@x', queries: { q: select 1 } } } }",
    );
    assert_has(
        project.skep(&["check"]).expect(2).stderr,
        &["agents.b.sql.url", "a password in a URL"],
    );
}
