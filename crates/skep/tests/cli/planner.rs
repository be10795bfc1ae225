//! Whether the planner's prompt works for a capable model. See `tests/planner/README.md`.

use std::fs;

use serde::Deserialize;
use serde_json::Value;

use crate::kit::{Project, repository};
use crate::server::{Server, says};

/// A goal, and what shows that it was reached.
#[derive(Deserialize)]
struct Goal {
    goal: String,
    /// Values that must stand somewhere in the result, and values that must not.
    #[serde(default)]
    has: Vec<Value>,
    #[serde(default)]
    lacks: Vec<Value>,
    /// Every change that the agents made, sorted.
    #[serde(default)]
    log: Vec<String>,
    status: Option<String>,
    error: Option<String>,
}

fn data(name: &str) -> String {
    fs::read_to_string(repository(&format!("crates/skep/tests/planner/{name}")))
        .expect("the file exists")
}

fn holds(result: &Value, wanted: &Value) -> bool {
    match result {
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Object(entries) => entries.values().any(|item| holds(item, wanted)),
        Value::String(text) => {
            let wanted = skep_protocol::value::as_text(wanted);
            text.split([' ', ',']).any(|word| word.trim_end_matches(['.', '°', 'C']) == wanted)
        }
        other => other.as_f64().is_some_and(|number| wanted.as_f64() == Some(number)),
    }
}

/// Runs the model's replies to a goal. Returns the system prompt, or else what went wrong.
fn attempt(goal: &Goal, replies: &[String]) -> Result<String, String> {
    assert!(replies.len() <= 2, "a plan gets one repair");
    let server =
        Server::playing(replies.iter().map(says).chain([says("Done.")]).collect::<Vec<_>>());
    let project = Project::new(&data("swarm.yaml"));
    project.write("shop.py", &data("shop.py"));
    let outcome = project
        .skep(&[
            "run",
            "--json",
            "--goal",
            &goal.goal,
            "--model",
            "openai/m",
            "--base-url",
            &server.url,
        ])
        .json();
    let mut log = project.lines("log");
    log.sort();
    let status = goal.status.as_deref().unwrap_or("succeeded");
    let reached = (status == "any" || outcome["status"] == status)
        && goal.has.iter().all(|value| holds(&outcome["result"], value))
        && !goal.lacks.iter().any(|value| holds(&outcome["result"], value))
        && goal.error.iter().all(|error| outcome["error"].to_string().contains(error))
        && log == goal.log;
    let prompt =
        skep_protocol::value::as_text(&server.requests()[0].body["messages"][0]["content"]);
    reached.then_some(prompt).ok_or_else(|| format!("{}\n{outcome}\n{log:?}", goal.goal))
}

#[test]
fn at_least_18_of_20_goals_are_reached_within_one_repair() {
    let goals: Vec<Goal> = serde_json::from_str(&data("goals.json")).unwrap();
    let replies: Vec<Vec<String>> =
        serde_json::from_str(&data("model-written-replies.json")).unwrap();
    assert_eq!((goals.len(), replies.len()), (20, 20));
    let (reached, missed): (Vec<_>, Vec<_>) = goals
        .iter()
        .zip(&replies)
        .map(|(goal, replies)| attempt(goal, replies))
        .partition(Result::is_ok);
    assert!(reached.len() >= 18, "{missed:#?}");
    // If the prompt changes, the replies no longer speak for it.
    insta::assert_snapshot!(format!(
        "missed: {}\n\n{}",
        missed.len(),
        reached[0].as_ref().unwrap()
    ));
}
