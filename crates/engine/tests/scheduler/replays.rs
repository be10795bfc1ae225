//! A task that starts again repeats no effect.

use serde_json::json;

use crate::sim::{Sim, run};

/// Runs a worker's task up to its question, and has it start again with the requests in `redo`.
fn restarted(first: &str, again: &str, grants: &str) -> Sim {
    let mut sim = run(&format!(
        "steps: {{ s: {{ agent: caller, retry: 2, {grants} args: {{ do: [{first}], redo: [{again}] }} }} }}"
    ));
    sim.restart();
    let asker = sim.run.questions().next().expect("it asks").task;
    sim.settled().answer(&asker, true, None)
}

const ASK: &str = "{ APPROVAL: { question: 'Ship it?' } }";

fn call(tool: &str, reference: u32) -> String {
    format!("{{ IO_REQUEST: {{ tool: {tool}, args: {{ give: {reference} }} }} }}")
}

#[test]
fn a_call_with_other_arguments_fails_the_task_and_shows_both() {
    let sim =
        restarted(&format!("{}, {ASK}", call("a", 1)), &format!("{}, {ASK}", call("a", 2)), "");
    let error = sim.error();
    assert!(error.contains(r#"before: call `a` with {"give":1}"#), "{error}");
    assert!(error.contains(r#"now:    call `a` with {"give":2}"#), "{error}");
    assert_eq!(sim.started(), ["s", "s/request[0]", "s"], "no second call, and no retry");
    assert_eq!(sim.replay().0.report(), sim.report());
}

#[test]
fn another_tool_or_another_question_in_its_place_is_a_departure_too() {
    let first = format!("{}, {ASK}", call("a", 1));
    assert!(restarted(&first, &call("guarded", 1), "").error().contains("now:    call `guarded`"));
    let reworded = format!("{}, {}", call("a", 1), ASK.replace("it", "now"));
    assert!(restarted(&first, &reworded, "").error().contains(r#"now:    ask "Ship now?""#));
}

#[test]
fn recorded_calls_may_come_in_another_order_and_new_ones_after_them() {
    let [one, two, three] = [1, 2, 3].map(|reference| call("a", reference));
    let sim =
        restarted(&format!("{one}, {two}, {ASK}"), &format!("{two}, {one}, {ASK}, {three}"), "");
    assert_eq!(sim.result(), json!({ "s": [2, 1, { "approved": true, "note": null }, 3] }));
    assert_eq!(sim.started(), ["s", "s/request[0]", "s/request[1]", "s", "s/request[3]"]);
}

#[test]
fn the_same_write_is_made_once_in_either_space() {
    let append = |key: &str| format!("{{ MEMORY_UPDATE: {{ key: '{key}', append: x }} }}");
    let requests = format!("{0}, {0}, {1}, {ASK}, {0}", append("log"), append("shared:log"));
    let sim = restarted(&requests, &requests, "writes: [log, 'shared:log'],");
    let key = "log".parse().unwrap();
    assert_eq!(*sim.run.context_entry(&key).value, json!(["x", "x", "x"]));
    assert_eq!(*sim.world.shared[&key].value, json!(["x"]));
}

const OWN_KEYS: &str = "reads: ['*'], writes: ['*'],";

fn write(key: &str, change: &str) -> String {
    format!("{{ MEMORY_UPDATE: {{ key: {key}, {change} }} }}")
}

fn read(key: &str) -> String {
    format!("{{ MEMORY_QUERY: {{ key: {key} }} }}")
}

#[test]
fn a_task_that_reads_its_own_writes_finds_what_it_has_just_set() {
    let requests = [
        write("total", "value: 0"),
        read("total"),
        write("total", "value: 12"),
        write("list", "value: []"),
        write("list", "append: x"),
        ASK.into(),
    ];
    let sim = restarted(&requests.join(", "), &requests.join(", "), OWN_KEYS);
    assert_eq!(sim.result()["s"][1]["value"], 0);
    assert_eq!(*sim.run.context_entry(&"list".parse().unwrap()).value, json!(["x"]));
}

#[test]
fn a_task_may_skip_by_a_checkpoint_and_then_do_the_like_again() {
    let (fee, done) = (write("fees", "append: 5"), write("done", "value: true"));
    let first = format!("{}, {}, {fee}, {done}, {ASK}", read("done"), call("a", 1));
    let again = format!("{}, {ASK}, {}, {fee}", read("done"), call("a", 2));
    let sim = restarted(&first, &again, OWN_KEYS);
    assert_eq!(sim.result()["s"][2], 2);
    assert_eq!(*sim.run.context_entry(&"fees".parse().unwrap()).value, json!([5, 5]));
}
