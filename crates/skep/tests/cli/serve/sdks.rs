//! Workers written with the SDKs, on a pipe and over the network, and pools of them.

use std::collections::HashSet;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ADMIN, Site, release};
use crate::kit::{Project, SKEP, Started, assert_has, eventually, is_alive, python, repository};

const PYTHON: &str = "worker: [python3, AGENTS/with_sdk.py]";

/// `cargo test --workspace` builds it.
fn tally() -> String {
    Path::new(SKEP).with_file_name("examples/tally").display().to_string()
}

fn swarm(agent: &str, step: &str) -> String {
    format!(
        "inputs: {{ args: {{ default: {{ n: 2 }} }} }}
agents: {{ tally: {{ {agent} }}, echo: {{ command: [cat] }} }}
steps: {{ s: {{ agent: tally, args: '${{{{ inputs.args }}}}', {step} }} }}
result: ${{{{ steps.s }}}}
"
    )
}

#[test]
fn a_local_workers_state_outlives_it() {
    for agent in [PYTHON.into(), format!("worker: ['{}']", tally())] {
        let project = Project::new(&swarm(&agent, ""));
        let total = || project.skep(&["run", "--json"]).expect(0).json()["result"].clone();
        assert_eq!([total(), total()], [2, 4]);
    }
}

#[test]
fn an_agent_in_python_makes_requests_and_fails_in_words() {
    let agent = "worker: [python3, AGENTS/with_sdk.py, news], tools: [echo], publishes: [news], subscribes: [news]";
    let project = Project::new(&swarm(agent, "reads: [k], writes: [k], retry: 1"));
    let run = |what: &str| {
        project
            .skep(&["run", "--json", "--input", &format!("args={}", json!({ "do": what }))])
            .json()
    };
    assert_eq!(run("ask")["result"], json!([[{ "a": 1 }, 1], "hello", "forbidden"]));
    for (what, words, attempts) in
        [("fail", "it cannot be done", 1), ("crash", "KeyError", 2), ("unfit", "ValueError", 2)]
    {
        let step = &run(what)["steps"]["s"];
        assert_has(&step["error"], &[words]);
        assert_eq!(step["attempts"], attempts);
    }
}

#[test]
fn a_pool_grows_with_its_tasks_and_shrinks_when_idle() {
    let steps =
        "steps: { s: { agent: w, for_each: [1, 2, 3, 4, 5, 6], args: { do: meet, n: 3 } } }";
    let site =
        Site::new(&format!("agents: {{ w: {{ {PYTHON}, pool: 3, idle: 200ms }} }}\n{steps}"), &[]);
    let outcome = site.post("/v1/runs?wait=60", json!({})).expect(201);
    let pids: HashSet<_> =
        outcome["result"]["s"].as_array().unwrap().iter().map(Value::to_string).collect();
    assert_eq!(pids.len(), 3);
    eventually("their ends", || pids.iter().all(|pid| !is_alive(pid)).then_some(()));
}

fn enlist(site: &Site, argv: &[&str], token: &str) -> Started {
    let mut command = site.command(argv[0]);
    command.args(&argv[1..]).env("SKEP_URL", &site.url).env("SKEP_TOKEN", token);
    let log = std::fs::File::create(site.path("worker.log")).expect("a log");
    Started(command.stdout(log.try_clone().expect("a log")).stderr(log).spawn().expect("it starts"))
}

/// The same program joins a server, saves on SIGTERM, and comes back after the server does.
fn works_over_the_network(argv: &[&str]) {
    let mut site = Site::new(&swarm("remote: true", ""), &[]);
    assert_eq!(enlist(&site, argv, "wrong").wait(), Some(1));
    assert_has(site.lines("worker.log").concat(), &["401", "revoked or expired"]);
    let total =
        |site: &Site| site.post("/v1/runs?wait=60", json!({})).expect(201)["result"].clone();
    let mut first = enlist(&site, argv, ADMIN);
    assert_eq!(total(&site), 2);
    first.signal(Signal::TERM);
    assert_eq!(first.wait(), Some(0));
    let _second = enlist(&site, argv, ADMIN);
    assert_eq!(total(&site), 4);
    site.restart_in_place();
    assert_eq!(total(&site), 6);
}

#[test]
fn an_agent_in_rust_works_over_the_network() {
    works_over_the_network(&[&tally()]);
}

#[test]
#[ignore = "needs websockets: .ci/run installs it"]
fn python_agent_works_over_the_network() {
    works_over_the_network(&[&python(), &repository("crates/skep/tests/agents/with_sdk.py")]);
}

#[test]
#[ignore = "needs websockets: .ci/run installs it"]
fn python_agent_finishes_its_task_on_sigterm() {
    let site = Site::new(&swarm("remote: true", "once: true"), &[]);
    site.write("hold", "");
    let mut worker =
        enlist(&site, &[&python(), &repository("crates/skep/tests/agents/with_sdk.py")], ADMIN);
    site.begin("r", json!({ "args": { "do": "hold", "n": 5 } }));
    site.await_lines("held", 1);
    worker.signal(Signal::TERM);
    site.await_workers(0);
    release(&site);
    assert_eq!((worker.wait(), &site.ending("r")["result"]), (Some(0), &json!(5)));
}

#[test]
#[ignore = "needs a package index: .ci/run runs it"]
fn python_sdk_installs_with_its_types() {
    let project = Project::empty();
    let mut pip = std::process::Command::new(python());
    pip.args(["-m", "pip", "install", "--quiet", "--target"])
        .arg(project.path("site"))
        .arg(repository("sdk/python"));
    assert!(pip.status().unwrap().success());
    assert!(
        ["skep_worker/py.typed", "websockets"]
            .iter()
            .all(|it| project.path("site").join(it).exists())
    );
}
