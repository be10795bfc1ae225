//! Goals and replanning.

use serde_json::{Value, json};
use skep_engine::scheduler::{PlannerInput, Purpose};
use skep_protocol::Failure;
use skep_store::Status;

use crate::crashes::{finish, outcome};
use crate::sim::{Sim, order, yaml};
use crate::world::World;

fn with_planner(swarm: &str, planner: fn(&PlannerInput) -> Result<Value, Failure>) -> Sim {
    let mut sim = Sim::new(order(&yaml(swarm), Some("a goal")), World::default());
    sim.planner = planner;
    sim
}

fn mends_a_failure(brief: &PlannerInput) -> Result<Value, Failure> {
    Ok(match &brief.purpose {
        Purpose::Plan { fault: None } => yaml("
            steps:
              list: { agent: a, args: { give: [0, 1, 2] } }
              each: { agent: b, for_each: '${{ steps.list }}', args: { give: '${{ item }}', fail: '${{ item % 2 }}', takes: '${{ 10 * item }}' } }
              total: { value: '${{ steps.each | sum }}' }"),
        Purpose::Plan { fault: Some(fault) } => {
            assert_eq!(fault, "the step `each[1]` failed: it broke");
            yaml("
                steps:
                  each: { agent: b, for_each: '${{ steps.list }}', args: { give: '${{ item }}', fail: 0, takes: '${{ 10 * item }}' } }
                result: ${{ steps.each | sum }}")
        }
        Purpose::Summary { result, .. } => json!(format!("It is {result}.")),
    })
}

#[test]
fn a_new_plan_keeps_finished_steps_and_finished_elements() {
    let sim = with_planner("{}", mends_a_failure).settled();
    assert_eq!((sim.result(), sim.report().summary), (json!(3), Some("It is 3.".into())));
    assert_eq!(sim.started(), ["list", "each[0]", "each[1]", "each[2]", "each[1]"]);
    assert_eq!(sim.standings(), ["each: succeeded", "list: succeeded"]);
    for crash_at in 1..sim.world.journal.len() {
        assert_eq!(
            outcome(&finish(with_planner("{}", mends_a_failure), Some(crash_at))),
            outcome(&sim)
        );
    }
}

#[test]
fn without_a_replan_left_a_failure_stops_the_run_at_once() {
    let sim = with_planner("limits: { replans: 0 }", mends_a_failure).settled();
    assert_eq!((sim.error().as_str(), sim.millis()), ("the step `each[1]` failed: it broke", 11));
}

#[test]
fn a_summary_may_ask_for_more_steps_up_to_the_limit() {
    let insatiable = |brief: &PlannerInput| {
        let name = format!("s{}", brief.steps.len());
        Ok(if brief.steps.len() == 3 {
            json!("Done.")
        } else {
            json!({ "steps": { name: { "agent": "a", "args": { "give": 1 } } } })
        })
    };
    let sim = with_planner("limits: { replans: 2 }", insatiable).settled();
    assert_eq!(sim.result(), json!({ "s0": 1, "s1": 1, "s2": 1 }));
    assert_eq!(sim.run.plan().expect("a plan")["steps"]["s2"]["needs"], json!(["s0", "s1"]));
    assert!(
        with_planner("{}", insatiable).settled().error().contains("`limits.replans`, which is 1")
    );
}

#[test]
fn a_rejection_is_not_planned_around() {
    let sim =
        with_planner("{}", |_| Ok(yaml("steps: { s: { agent: guarded, args: { give: 1 } } }")))
            .settled();
    assert_eq!(sim.answer("s", false, None).error(), "the step `s` failed: a person rejected it");
}

#[test]
fn a_failed_summary_leaves_the_work_standing() {
    let planner = |brief: &PlannerInput| match brief.purpose {
        Purpose::Plan { .. } => {
            Ok(yaml("steps: { s: { agent: a, args: { give: 1 }, undo: { agent: b } } }"))
        }
        Purpose::Summary { .. } => Err(Failure::passing("the server is down")),
    };
    let sim = with_planner("{}", planner).settled();
    assert_eq!(
        (sim.run.status(), sim.result(), sim.started()),
        (Status::Partial, json!({ "s": 1 }), vec!["s"])
    );
    assert_eq!(sim.report().error.as_deref(), Some("the summary failed: the server is down"));
}
