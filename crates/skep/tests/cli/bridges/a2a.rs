//! `a2a`, against an agent that the official SDK serves.

use serde_json::json;

use super::serve;
use crate::kit::{Project, assert_has, python};

#[test]
#[ignore = "needs the A2A SDK: .ci/run installs it"]
fn python_a2a_agent_is_called_asked_and_cancelled() {
    let project = Project::empty();
    let (_server, url) = serve(&project, &python(), "a2a_agent.py");
    let write = |steps: &str| {
        project
            .write("swarm.yaml", &format!("agents: {{ far: {{ a2a: '{url}' }} }}\nsteps:{steps}"));
    };
    write(
        "
  greet: { agent: far, task: greet }
  double: { agent: far, task: double, args: { n: 4 } }
  fail: { agent: far, task: fail, optional: true }",
    );
    let outcome = project.skep(&["run", "--json"]).json();
    assert_eq!(
        outcome["result"],
        json!({ "greet": "hello", "double": { "twice": 8 }, "fail": null })
    );
    assert_has(&outcome["steps"]["fail"]["error"], &["`far`: its task failed: out of paint"]);

    write(" { s: { agent: far, task: hang, timeout: 2s } }");
    project.skep(&["run"]).expect(1);
    project.await_lines("cancelled", 1);

    write(" { s: { agent: far, task: paint } }");
    assert_eq!(project.run(&[], 3)["questions"][0]["question"], "`far` asks: Which colour?");
    project.skep(&["approve", "r", "--note", "blue"]).expect(0);
    assert_eq!(project.run(&[], 0)["result"]["s"], "painted blue");
    assert_eq!(project.lines("begun").len(), 1, "the resumed run goes on with the agent's task");
}
