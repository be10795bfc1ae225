//! A crash after every record, which covers a crash after every possible commit.

use std::collections::HashMap;

use serde_json::{Value, json};
use skep_engine::RunOrder;
use skep_engine::scheduler::Note;
use skep_protocol::Kind;
use skep_store::{AwaitedEvent, EventWait, Status};

use crate::random;
use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

/// Runs to the end, with a person who approves everything. Each signal but `never` is sent twice
/// with one id, and each event has its key as its data.
pub(crate) fn finish(mut sim: Sim, crash_at: Option<usize>) -> Sim {
    sim.crash_at = crash_at;
    sim = sim.settled();
    while !sim.run.status().is_final() {
        let question = sim.run.questions().filter(|question| question.until.is_none()).last();
        let signal = sim
            .run
            .waits()
            .find_map(|wait| wait.signal.filter(|name| name != "never").zip(Some(wait.task)));
        sim = if let Some(question) = question {
            sim.answer(&question.task, true, None)
        } else if let Some((name, task)) = signal {
            sim.signal(&name, &task, json!(task)).signal(&name, &task, json!(task))
        } else if let Some(EventWait { token, key, .. }) = sim.world.awaited.pop() {
            sim.post(Note::Event(AwaitedEvent {
                token,
                data: json!(key).into(),
                private: None,
                is_redacted: false,
            }))
        } else {
            sim.when_due()
        };
    }
    assert_eq!(sim.replay().0.report(), sim.report(), "the journal tells another story");
    sim
}

/// Everything that must not depend on a crash. Parallel appends may land in any order.
pub(crate) fn outcome(sim: &Sim) -> Value {
    let report = sim.report();
    if report.status == Status::Failed {
        return json!(report.error);
    }
    let sorted = |value: &Value| {
        let mut items: Vec<_> =
            value.as_array().into_iter().flatten().map(Value::to_string).collect();
        items.sort();
        if value.is_array() { json!(items) } else { value.clone() }
    };
    let context = sim
        .run
        .context_entries("")
        .map(|entry| json!([entry.key, entry.version, sorted(&entry.value)]));
    let shared =
        sim.world.shared.iter().map(|(key, cell)| json!([key, cell.version, sorted(&cell.value)]));
    let mut finished: Vec<_> = results(sim).collect();
    finished.sort();
    let (context, shared) = (Vec::from_iter(context), Vec::from_iter(shared));
    json!([
        report.status,
        report.result,
        report.summary,
        sim.standings(),
        finished,
        context,
        shared
    ])
}

/// The address of each task that got a result, in order.
fn results(sim: &Sim) -> impl Iterator<Item = String> + use<> {
    sim.replay()
        .1
        .into_iter()
        .filter(|message| message.kind == Kind::TaskResult)
        .filter_map(|message| message.address)
}

fn check_invariants(sim: &Sim, swarm: &Value) {
    let mut keys = HashMap::new();
    for (_, task) in &sim.world.starts {
        let (number, _) = task.id.split_once('.').expect("an id is task.attempt");
        let owner = keys.entry(task.capsule.idempotency_key.clone()).or_insert(number);
        assert_eq!(*owner, number, "two tasks share an idempotency key");
    }
    let tasks: std::collections::HashSet<_> = keys.values().collect();
    assert_eq!(tasks.len(), keys.len(), "a task changed its idempotency key");
    if sim.run.status() == Status::Failed {
        // A value that stands in did nothing, and so is not undone.
        let is_undoable = |address: &String| {
            let step = &swarm["steps"][address.split('[').next().unwrap_or_default()];
            !address.contains('/') && step["undo"].is_object() && step["fallback"][2].is_null()
        };
        let mut done: Vec<_> = results(sim).filter(is_undoable).collect();
        done.reverse();
        let undone =
            results(sim).filter_map(|address| Some(address.strip_suffix("/undo")?.to_owned()));
        assert_eq!(undone.filter(|address| !address.contains('/')).collect::<Vec<_>>(), done);
        let count = |end: &str| results(sim).filter(|address| address.ends_with(end)).count();
        assert_eq!(count("/book"), count("/book/undo"));
    }
}

fn start(order: &RunOrder) -> Sim {
    Sim::new(order.clone(), World::default())
}

fn survives_every_crash(seed: u64) -> Status {
    let swarm = random::swarm(seed);
    let order = order(&swarm, None);
    let whole = finish(start(&order), None);
    check_invariants(&whole, &swarm);
    let expected = outcome(&whole);
    for crash_at in 1..=whole.world.journal.len() {
        let crashed = finish(start(&order), Some(crash_at));
        assert_eq!(
            outcome(&crashed),
            expected,
            "seed {seed}, crash after record {crash_at} of {swarm}"
        );
        check_invariants(&crashed, &swarm);
    }
    whole.run.status()
}

#[test]
fn random_plans_end_the_same_after_a_crash_at_any_point() {
    let statuses: Vec<_> = (0..40).map(survives_every_crash).collect();
    for status in [Status::Succeeded, Status::Partial, Status::Failed] {
        assert!(statuses.contains(&status), "no plan ended as {status}");
    }
}

#[test]
#[ignore = "slow: .ci/full runs it"]
fn soak_many_more_random_plans() {
    (40..1000).for_each(|seed| _ = survives_every_crash(seed));
}

#[test]
fn a_once_task_that_a_crash_cut_off_fails_and_does_not_fall_back() {
    let swarm = yaml(
        "steps: { pay: { agent: a, once: true, args: { takes: 100 }, fallback: [{ agent: b }] } }",
    );
    let mut sim = start(&order(&swarm, None));
    sim.settle_until(std::time::Duration::from_millis(50));
    sim.restart();
    let sim = sim.settled();
    assert!(sim.error().contains("`pay` failed: it is marked `once`"), "{}", sim.error());
    assert_eq!(sim.started(), ["pay"]);
}

#[test]
fn a_task_that_waited_for_a_person_finds_its_earlier_answers_again() {
    let mut sim = run("
        steps:
          s:
            agent: caller
            args: { do: [{ IO_REQUEST: { tool: a, args: { give: 7 } } }, { APPROVAL: { question: 'Go?' } }] }");
    sim.restart();
    sim = sim.settled();
    assert_eq!(sim.started(), ["s", "s/request[0]"], "it does not start again just to ask again");
    sim = sim.answer("s/request[1]", false, Some("no"));
    assert_eq!(sim.result(), json!({ "s": [7, { "approved": false, "note": "no" }] }));
    assert_eq!(sim.started(), ["s", "s/request[0]", "s"]);
}
