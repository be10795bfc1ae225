//! Limits cover retries and children, and survive a restart.

use std::time::Duration;

use crate::crashes::finish;
use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

#[test]
fn tasks_count_retries_and_children_whenever_the_run_crashes() {
    let swarm = yaml(
        "
        limits: { tasks: 5 }
        children:
          child: { steps: { s: { agent: a, retry: 100, args: { fail: 100 } } } }
        steps:
          first: { agent: b, undo: { agent: b } }
          c: { agent: child, optional: true, needs: [first] }",
    );
    for crash_at in 1..30 {
        let sim = finish(Sim::new(order(&swarm, None), World::default()), Some(crash_at));
        assert_eq!(sim.error(), "`c/s` would pass `limits.tasks`, which is 5");
        assert_eq!(sim.world.count("failed", 2), 3);
        assert_eq!(sim.started().last(), Some(&"first/undo"), "an undo is exempt");
    }
}

#[test]
fn a_childs_own_limit_fails_only_the_child() {
    let sim = run("
        children:
          child: { limits: { tasks: 1 }, steps: { s: { value: 1, for_each: [1, 2] } } }
        steps: { c: { agent: child, optional: true } }
        result: ${{ errors.c }}");
    assert_eq!(sim.result(), "`c/s` would pass `limits.tasks`, which is 1");
}

#[test]
fn no_model_is_called_past_the_calls_or_the_tokens() {
    let swarm = "
        limits: LIMITS
        steps: { s: { agent: a, optional: true, args: { do: [model, { tokens: 60 }, model, { tokens: 60 }, model] } } }";
    for (limits, name) in [("{ model_calls: 2 }", "model_calls"), ("{ tokens: 100 }", "tokens")] {
        let sim = run(&swarm.replace("LIMITS", limits));
        assert!(sim.error().contains(&format!("`limits.{name}`")), "{}", sim.error());
        assert_eq!((sim.report().model_calls, sim.report().tokens.total()), (2, 120));
    }
}

#[test]
fn hops_bound_the_reactions_that_do_something() {
    let swarm = "
        limits: { hops: HOPS }
        steps:
          seed: { value: 0, save: n }
          count: { watch: n, when: '${{ change.value < 5 }}', value: '${{ change.value + 1 }}', save: n }";
    assert_eq!(run(&swarm.replace("HOPS", "5")).result()["count"], 5);
    assert_eq!(
        run(&swarm.replace("HOPS", "4")).error(),
        "`count[4]` would pass `limits.hops`, which is 4"
    );
}

#[test]
fn time_counts_work_but_not_waiting_for_a_person_or_a_restart() {
    let mut sim = run("
        limits: { time: 10s }
        steps:
          one: { agent: a, args: { takes: 6000 } }
          ask: { ask: 'Go?', needs: [one] }
          two: { agent: a, args: { takes: 6000 }, needs: [ask] }");
    sim.now += Duration::from_secs(100);
    sim.restart();
    let sim = sim.answer("ask", true, None);
    assert_eq!(
        (sim.error().as_str(), sim.millis()),
        ("the run passed `limits.time`, which is 10s, during `two`", 110_000)
    );
}

#[test]
fn a_fan_out_past_the_limit_is_refused_before_any_of_it_is_stored() {
    let sim = run(
        "{ limits: { tasks: 100 }, steps: { s: { agent: a, for_each: '${{ range(101) | list }}' } } }",
    );
    assert!(sim.error().contains("`s` would pass `limits.tasks`"), "{}", sim.error());
    assert!(sim.started().is_empty() && !sim.world.journal.concat().contains("opened"));
}
