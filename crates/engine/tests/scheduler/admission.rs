//! Tasks that wait for a limit which their run shares with others.

use std::time::Duration;

use serde_json::json;
use skep_store::Status;

use crate::sim::{Sim, order, yaml};
use crate::world::World;

/// Each task of the agent `a` waits a minute for admission.
fn crowded(swarm: &str) -> Sim {
    let world = World { crowded: [("a".to_owned(), 60_000)].into(), ..World::default() };
    Sim::new(order(&yaml(swarm), None), world)
}

#[test]
fn the_wait_is_no_part_of_a_timeout_and_a_crash_in_it_spares_a_once_task() {
    let mut sim =
        crowded("steps: { pay: { agent: a, once: true, timeout: 1s, args: { give: 7 } } }");
    sim.settle_until(Duration::from_secs(30));
    assert_eq!(sim.world.count("started", 0), 0);
    sim.restart();
    let sim = sim.settled();
    assert_eq!((sim.result(), sim.started()), (json!({ "pay": 7 }), vec!["pay"]));
}

#[test]
fn a_task_that_still_waits_never_starts_after_a_failure() {
    let sim =
        crowded("steps: { late: { agent: a }, bad: { agent: b, args: { fail: 1 } } }").settled();
    assert_eq!((sim.run.status(), sim.started()), (Status::Failed, vec!["bad"]));
}

#[test]
fn a_run_with_a_question_does_not_park_while_a_task_waits() {
    let sim = crowded("steps: { go: { ask: Go? }, work: { agent: a } }").settled();
    assert_eq!(sim.standings(), ["go: waiting", "work: succeeded"]);
}

#[test]
fn the_time_limit_of_a_run_bounds_the_wait() {
    let sim = crowded("limits: { time: 5s }\nsteps: { work: { agent: a } }").settled();
    assert!(sim.error().contains("limits.time") && sim.started().is_empty(), "{}", sim.error());
}
