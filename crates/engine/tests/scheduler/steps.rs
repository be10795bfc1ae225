//! When steps start, and what they come to.

use std::time::Duration;

use serde_json::json;

use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

#[test]
fn two_lanes_take_as_long_as_one_slow_step() {
    let sim = run("
        steps:
          slow_1: { agent: a, args: { takes: 1000 } }
          fast_2: { agent: a, args: { takes: 10 }, needs: [slow_1] }
          fast_1: { agent: a, args: { takes: 10 } }
          slow_2: { agent: a, args: { takes: 1000 }, needs: [fast_1] }");
    assert_eq!(sim.millis(), 1010);
}

#[test]
fn a_busy_agent_takes_the_highest_priority_first_and_then_the_oldest() {
    let sim = run("
        steps:
          low: { agent: single, priority: -1 }
          many: { agent: single, for_each: [1, 2] }
          high: { agent: single, priority: 5 }");
    assert_eq!(sim.started(), ["high", "many[0]", "many[1]", "low"]);
}

#[test]
fn a_skipped_task_does_not_wait_for_a_busy_agent() {
    let sim = run("
        steps:
          long: { agent: single, args: { takes: 1000 } }
          gate: { agent: a }
          never: { agent: single, when: false, needs: [gate] }
          after: { agent: a, args: { takes: 500 }, needs: [never] }");
    assert_eq!(sim.millis(), 1000);
}

#[test]
fn skipped_and_optionally_failed_elements_are_null() {
    let sim = run("
        steps:
          s:
            agent: a
            for_each: [5, 6, 7]
            when: ${{ index != 0 }}
            args: { give: '${{ item }}', fail: '${{ index % 2 }}' }
            optional: true
        result: ['${{ steps.s }}', '${{ errors.s }}']");
    assert_eq!(sim.result(), json!([[null, null, 7], "s[1]: it broke"]));
    assert_eq!(sim.run.status().to_string(), "partial");
}

#[test]
fn a_fan_out_larger_than_one_commit_keeps_its_order() {
    let items: Vec<_> = (0..5000).collect();
    let swarm = json!({ "steps": { "s": { "for_each": items, "value": "${{ item }}" } } });
    assert_eq!(
        Sim::new(order(&swarm, None), World::default()).settled().result(),
        json!({ "s": items })
    );
}

#[test]
fn conditions_and_lists_must_have_their_type() {
    let error = |step: &str| run(&format!("steps: {{ s: {step} }}")).error();
    assert_eq!(
        error("{ value: 1, when: '${{ 1 }}' }"),
        "the step `s` failed: `when` must be true or false, but is a number"
    );
    assert_eq!(
        error("{ value: 1, for_each: '${{ none }}' }"),
        "the step `s` failed: `for_each` must be a list, but is null"
    );
}

#[test]
fn repeat_sees_the_round_before_and_fails_at_its_most() {
    let swarm = "steps: { s: { value: '${{ previous | default(1) * 2 }}', repeat: { until: '${{ result > 10 }}', max: MAX } } }";
    assert_eq!(run(&swarm.replace("MAX", "4")).result(), json!({ "s": 16 }));
    assert!(run(&swarm.replace("MAX", "3")).error().contains("`repeat.max`, which is 3"));
}

#[test]
fn a_cache_reuses_the_result_of_equal_arguments_for_its_period() {
    let swarm = yaml(
        "steps: { s: { agent: single, for_each: [1, 2, 1], args: { give: '${{ item }}' }, cache: 1h } }",
    );
    let first = Sim::new(order(&swarm, None), World::default()).settled();
    assert_eq!(first.started(), ["s[0]", "s[1]"]);
    let second = Sim::new(order(&swarm, None), first.world).settled();
    assert_eq!((second.result(), second.started().len()), (json!({ "s": [1, 2, 1] }), 0));
    let mut late = Sim::new(order(&swarm, None), second.world);
    late.now += Duration::from_secs(3700);
    assert_eq!(late.settled().started(), ["s[0]", "s[1]"]);
}

#[test]
fn a_child_swarm_is_a_pipeline_for_each_element() {
    let sim = run("
        children:
          pipe:
            inputs: { first: { type: integer } }
            steps:
              one: { agent: a, args: { takes: '${{ inputs.first }}' } }
              two: { agent: a, args: { takes: '${{ 1010 - inputs.first }}', give: '${{ inputs.first }}' }, needs: [one] }
            result: ${{ steps.two }}
        steps:
          s: { agent: pipe, for_each: [1000, 10], args: { first: '${{ item }}' } }");
    assert_eq!((sim.result(), sim.millis()), (json!({ "s": [1000, 10] }), 1010));
    assert_eq!(sim.started(), ["s[0]/one", "s[1]/one", "s[1]/two", "s[0]/two"]);
}

#[test]
fn an_agents_schemas_hold_for_its_arguments_and_its_result() {
    let swarm = "
        agents:
          typed:
            command: [x]
            input_schema: { properties: { takes: { maximum: 5 } } }
            output_schema: { type: string }
        steps: { s: { agent: typed, args: ARGS } }";
    let sim = run(&swarm.replace("ARGS", "{ takes: 6 }"));
    assert!(
        sim.error().contains("`input_schema` of `typed`: at /takes") && sim.started().is_empty()
    );
    assert!(
        run(&swarm.replace("ARGS", "{ give: 1 }")).error().contains("`output_schema` of `typed`")
    );
}
