//! What calls cost, and the caps on that.

use serde_json::json;

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Server, calls, says};

/// At these prices, a scripted reply costs a cent.
const PRICE: &str = "price: { input: 500, cached: 50, output: 1000 }";
const FAN_OUT: &str = "inputs: { n: { default: 1 }, row: { default: 0 } }
agents: { m: { model: default } }
steps: { s: { agent: m, task: Go., for_each: '${{ range(inputs.n) | list }}' } }";

fn priced(server: &Server, swarm: &str) -> Project {
    Project::new(&format!("name: s\n{}\n{swarm}", server.models_with(PRICE)))
}

#[test]
fn cached_tokens_have_their_own_price_and_an_unknown_one_is_null() {
    let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": { "cached_tokens": 900 } });
    let reply = json!({ "choices": [{ "index": 0, "message": { "content": "Yes." }, "finish_reason": "stop" }], "usage": usage });
    let server = Server::new(move |_, _| Answer::Body(reply.clone()));
    let project = priced(&server, FAN_OUT);
    assert_eq!(project.run(&[], 0)["cost"], json!({ "usd": 0.105 }));
    assert_has(project.skep(&["runs", "show", "r"]).stdout, &["$0.1050"]);
    assert_eq!(
        project.skep(&["cost", "--by", "agent", "--since", "1h", "--json"]).expect(0).json()["cost"]
            ["usd"],
        0.105
    );

    let unpriced = Project::new(&format!("{}\n{FAN_OUT}", server.models()));
    assert_has(unpriced.skep(&["run", "--limit", "usd=1"]).expect(2).stderr, &["price"]);
    assert_eq!(server.requests().len(), 1);
    assert_eq!(unpriced.run(&[], 0)["cost"], json!({ "usd": null }));
}

#[test]
fn a_cap_pauses_a_fan_out_of_100_and_no_call_is_made_twice() {
    let server = Server::new(|_, _| says("Yes."));
    let project = priced(&server, FAN_OUT);
    let paused = project.run(&["--input", "n=100", "--limit", "usd=0.205"], 3);
    assert_eq!((&paused["cost"]["usd"], server.requests().len()), (&json!(0.21), 21));
    let ended =
        project.skep(&["runs", "resume", "r", "--limit", "usd=5", "--json"]).expect(0).json();
    assert_eq!((&ended["cost"]["usd"], server.requests().len()), (&json!(1.0), 100));
}

#[test]
fn a_cap_bounds_all_rows_together_also_when_the_command_is_repeated() {
    let server = Server::new(|_, _| says("Yes."));
    let project = priced(&server, FAN_OUT);
    project.write(
        "rows.jsonl",
        &String::from_iter((0..40).map(|row| format!("{{\"row\": {row}}}\n"))),
    );
    let each = |cap| project.skep(&["run", "--each", "rows.jsonl", "--limit", cap]);
    for _ in 0..2 {
        assert_has(each("usd=0.095").expect(3).stderr, &["higher one"]);
        assert_eq!(server.requests().len(), 10);
    }
    let rows = each("usd=1").expect(0).json_lines();
    assert!(rows.iter().all(|row| row["cost"]["usd"] == 0.01), "{rows:?}");
    assert_eq!((rows.len(), server.requests().len()), (40, 40));
}

#[test]
fn repairs_and_failed_attempts_count_and_are_in_the_logs() {
    let server = Server::playing([
        calls("look", r#"{"customer": "other", "n": 1}"#),
        says("Not JSON."),
        says(r#"{"n": 1}"#),
    ]);
    let project = priced(&server, "
agents:
  look: { command: [cat], input_schema: { type: object, required: [customer], properties: { customer: { type: string }, n: { type: integer } } } }
  m: { model: default, instructions: Be brief., output_schema: { type: object }, tools: [{ tool: look, with: { customer: '${{ args.customer }}' } }] }
steps: { s: { agent: m, task: Go., args: { customer: own-id } } }");
    assert_eq!(project.run(&[], 0)["cost"]["usd"], 0.03);
    let first = server.requests()[0].body.to_string();
    assert!(!first.contains("customer") && !first.contains("own-id"), "{first}");
    let logs = project.skep(&["logs", "r", "s", "--prompts"]).expect(0).stdout;
    assert_has(
        &logs,
        &[
            "is told Be brief.",
            "calls look",
            r#"gets {"customer":"own-id","n":1}"#,
            "Not JSON.",
            "starts over",
        ],
    );
}

#[test]
fn a_cap_holds_at_a_server_that_counts_nothing() {
    let reply = json!({ "choices": [{ "index": 0, "message": { "content": "Yes." }, "finish_reason": "stop" }] });
    let server = Server::new(move |_, _| Answer::Body(reply.clone()));
    let cost =
        priced(&server, FAN_OUT).run(&["--input", "n=12", "--limit", "usd=0.001"], 3)["cost"]
            .take();
    assert!(cost["usd"].is_null() && cost["counted"].as_f64() > Some(0.001), "{cost}");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_limit_on_the_command_line_comes_after_an_earlier_answer() {
    let server = Server::new(|_, _| says("Yes."));
    let project = priced(&server, FAN_OUT);
    project.run(&["--input", "n=9", "--limit", "usd=0.01"], 3);
    project.skep(&["approve", "r", "--value", r#"{"usd": 0.03}"#]).expect(0);
    project.skep(&["runs", "resume", "r", "--limit", "usd=5"]).expect(0);
}

#[test]
fn a_row_that_the_cap_has_stopped_goes_on_though_it_also_waits_for_a_signal() {
    let server = Server::new(|_, _| says("Yes."));
    let steps = "steps: { x: { agent: m, task: A }, y: { agent: m, task: B, needs: [x] }, w: { wait: go } }";
    let project = priced(
        &server,
        &format!("inputs: {{ row: {{}} }}\nagents: {{ m: {{ model: default }} }}\n{steps}"),
    );
    project.write("rows.jsonl", r#"{"row": 1}"#);
    for (cap, calls) in [("usd=0.01", 1), ("usd=1", 2)] {
        project.skep(&["run", "--each", "rows.jsonl", "--limit", cap]).expect(3);
        assert_eq!(server.requests().len(), calls);
    }
}
