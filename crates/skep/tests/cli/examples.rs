//! The examples, as `skep init` writes them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::json;

use crate::kit::{Project, Started, assert_has, repository};
use crate::relay::Relay;
use crate::server::{Server, says};

fn count_files(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).expect("the folder exists").flatten();
    let kept = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    kept.map(|entry| if entry.path().is_dir() { count_files(&entry.path()) } else { 1 }).sum()
}

pub(crate) fn example(name: &str) -> Project {
    let project = Project::empty();
    project.skep(&["init", name]).expect(0);
    let original = repository(&format!("examples/{name}"));
    assert_eq!(
        count_files(&project.path("")),
        count_files(original.as_ref()),
        "the template lacks a file"
    );
    project.skep(&["check"]).expect(0);
    project
}

#[test]
fn hello() {
    assert_eq!(example("hello").run(&[], 0)["result"], json!({ "words": [9, 7], "total": 16 }));
}

#[test]
fn review_has_nothing_to_say_of_no_change() {
    let relay = Relay::at(example("review").in_repository(), "relay");
    assert_eq!(
        relay.run(&["--input", &format!("repo={}", relay.path("").display())], 0)["result"],
        "Nothing has changed."
    );
}

#[test]
fn wedding() {
    let result = example("wedding").run(&[], 0)["result"].clone();
    assert_eq!(result["finish"], "14:15");
    assert_has(&result["schedule"], &["Alex", "Jamie", "gift", "clothes"]);
}

#[test]
fn wedding_with_a_delayed_flight() {
    let result =
        example("wedding").run(&["--input", r#"delays={"Jamie": 90}"#], 0)["result"].clone();
    assert_eq!(
        json!([result["first_finish"], result["finish"], result["revision"]]),
        json!(["14:15", "14:40", 2])
    );
}

#[test]
fn travel_without_a_model() {
    let outcome = example("travel").run(&[], 0);
    assert_eq!(
        json!([outcome["model_calls"], outcome["result"]["days"].as_array().unwrap().len()]),
        json!([0, 5])
    );
    assert!(outcome["result"]["cost"].as_f64().unwrap() <= 1500.0);
}

/// What a model makes of a request for a trip.
pub(crate) fn weekend() -> serde_json::Value {
    json!({
        "origin": "Seattle", "destination": "Portland", "start": "2027-05-14", "days": 3, "cities": 1, "people": 1,
        "budget": 900, "cuisines": [], "room_type": "any", "allow": [], "avoid": [],
    })
}

#[test]
fn travel_takes_two_model_calls() {
    let trip = weekend();
    let server = Server::playing([says(&trip), says("Three days in Portland.")]);
    let outcome = example("travel")
        .with("TRAVEL_MODEL_URL", &server.url)
        .run(&["--input", "request=A weekend in Portland"], 0);
    let result = &outcome["result"];
    assert_eq!(
        json!([outcome["model_calls"], result["trip"], result["summary"]]),
        json!([2, trip, "Three days in Portland."])
    );
    assert_has(&result["days"], &["Portland"]);
}

#[test]
fn research_is_partial_without_its_patent_service_and_draws_on_the_run_before() {
    let project = example("research");
    let mut command = project.command("python3");
    command.args(["patent_service.py", "0"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut service = Started(command.spawn().unwrap());
    let url = BufReader::new(service.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let project = project.with("PATENTS_URL", &url);
    let first = project.run(&[], 0);
    assert_has(
        json!([first["status"], first["result"]]),
        &["succeeded", "pursue halide: 1150 cycles"],
    );
    drop(service);
    let second = project.skep(&["run", "--json"]).expect(0).json();
    assert_eq!(second["status"], "partial");
    assert_has(
        &second["result"],
        &["Missing: the patent search", "patents: unknown", "From the run r: ", "pursue halide"],
    );
}

#[test]
fn compliance_analyses_only_what_is_flagged_and_says_why() {
    let project = example("compliance");
    let screen = |code| {
        let each = ["run", "--each", "data/transactions.jsonl", "--trigger", "transactions"];
        project.skep(&each).expect(code).json_lines()
    };
    let why =
        |id: &str| project.skep(&["context", "get", &format!("shared:why/{id}")]).expect(0).json();
    let rows = screen(3);
    let waiting = Vec::from_iter(rows.iter().filter(|row| row["status"] == "waiting"));
    assert_eq!(
        json!([rows.len(), waiting.len(), why("tx-1"), why("tx-8")["risk"]]),
        json!([12, 2, null, 30])
    );
    assert_eq!(why("tx-9")["reasons"], json!(["pattern: 3 just under 10,000"]));
    for (row, verb) in waiting.iter().zip(["approve", "reject"]) {
        project.skep(&[verb, row["run"].as_str().unwrap()]).expect(0);
    }
    let rows = screen(0);
    assert_eq!(
        [&rows[8]["result"]["decision"], &rows[9]["result"]["decision"]],
        ["cleared", "blocked"]
    );
    let trace = project
        .skep(&["runs", "trace", rows[9]["run"].as_str().unwrap(), "--json"])
        .expect(0)
        .stdout;
    assert!(trace.contains("DEMO-1") && !trace.contains("Shell"), "{trace}");
}

#[test]
fn marketing_revises_on_feedback_and_falls_back_on_cached_trends() {
    let project = example("marketing");
    assert_eq!(project.run(&[], 3)["questions"].as_array().unwrap().len(), 2);
    project.skep(&["approve", "r", "drafts[0]/request[1]"]).expect(0);
    project.skep(&["reject", "r", "drafts[1]/request[1]", "--note", "shorter"]).expect(0);
    let revision = "Trail Bottle, made for winter commutes.";
    assert_eq!(
        project.run(&[], 3)["questions"][0]["question"],
        format!("Publish in Nordics? {revision}")
    );
    project.skep(&["approve", "r"]).expect(0);
    let first = project.run(&[], 0)["result"].clone();
    assert_eq!(
        first["campaign"][1],
        json!({ "region": "Nordics", "text": revision, "revisions": 1 })
    );

    // The quota starts afresh at midnight, so of two more runs at least one is over it.
    let fetched = || {
        project.skep(&["run", "--json", "--input", "regions=[]"]).expect(0).json()["result"]["trends_from"].clone()
    };
    let second = fetched();
    assert!(second == first["trends_from"] || second == fetched());
}
