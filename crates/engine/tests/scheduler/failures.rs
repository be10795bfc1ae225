//! Retries, fallbacks, timeouts, undos and cancelling.

use std::time::Duration;

use serde_json::json;
use skep_engine::scheduler::Note;
use skep_store::Status;

use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

#[test]
fn retries_back_off_from_200_ms_with_jitter() {
    let sim = run("steps: { s: { agent: a, retry: 3, args: { fail: 3, takes: 0 } } }");
    let times: Vec<_> = sim.world.starts.iter().map(|(at, _)| at.as_millisecond()).collect();
    let rests: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (rest, least) in rests.iter().zip([200, 400, 800]) {
        assert!((least..=least * 3 / 2).contains(rest), "{rests:?}");
    }
    assert_eq!(sim.report().steps["s"].attempts, 4);
    assert_ne!(rests, [200, 400, 800]);
}

#[test]
fn an_error_that_is_not_retryable_goes_straight_to_the_fallbacks() {
    let sim = run("
        steps:
          s: { agent: a, retry: 5, args: { fail: 9, retryable: false }, fallback: [{ cached: true }, { agent: b }] }");
    assert_eq!(sim.started().len(), 2);
    assert_eq!(
        sim.error(),
        "the step `s` failed: it broke; then fallback 1: no earlier run left a result; then fallback 2: it broke"
    );
}

#[test]
fn a_cached_fallback_is_the_last_good_result_for_the_same_element() {
    let swarm = "steps: { s: { agent: a, for_each: ITEMS, args: { give: '${{ item * 2 }}', fail: FAIL }, fallback: [{ cached: true }, { value: 0 }] } }";
    let variant =
        |items, fail| order(&yaml(&swarm.replace("ITEMS", items).replace("FAIL", fail)), None);
    let good = Sim::new(variant("[1, 2]", "0"), World::default()).settled();
    assert_eq!(
        Sim::new(variant("[2, 3]", "1"), good.world).settled().result(),
        json!({ "s": [4, 0] })
    );
}

#[test]
fn an_attempt_times_out_after_ten_minutes_unless_the_step_says_otherwise() {
    let sim = run("steps: { s: { agent: a, args: { takes: 700000 } } }");
    assert_eq!(
        (sim.error().as_str(), sim.millis()),
        ("the step `s` failed: `a` timed out after 10m", 600_000)
    );
    assert_eq!(
        run("steps: { s: { agent: a, timeout: 1h, args: { takes: 700000, give: 1 } } }").result()["s"],
        1
    );
}

const BOOKINGS: &str = "
    children:
      trip:
        steps:
          hotel: { agent: a, undo: { agent: b } }
          wait: { agent: a, args: { takes: 5000 }, needs: [hotel] }
    steps:
      seats:
        agent: single
        for_each: [10, 20]
        args: { give: '${{ item }}' }
        undo: { agent: b, args: { give: ['${{ result }}', '${{ steps.seats[index] }}'], fail: '${{ index }}' } }
      trip: { agent: trip, needs: [seats] }
      pay: { agent: a, args: { takes: 100, fail: 1 }, needs: [seats] }
      mail: { agent: a, needs: [pay] }";

#[test]
fn a_failure_ends_what_runs_and_undoes_newest_first_past_a_failed_undo() {
    let sim = run(BOOKINGS);
    assert_eq!(
        sim.error(),
        "the step `pay` failed: it broke\nthe undo of `seats[1]` failed: it broke"
    );
    assert_eq!(sim.started()[5..], ["trip/hotel/undo", "seats[1]/undo", "seats[0]/undo"]);
    assert_eq!(sim.world.starts[7].1.call.args["give"], json!([10, 10]));
    assert_eq!(
        sim.standings(),
        ["seats: succeeded", "trip: cancelled", "pay: failed", "mail: pending"]
    );
}

#[test]
fn cancelling_undoes_too() {
    let mut sim = Sim::new(order(&yaml(BOOKINGS), None), World::default());
    sim.settle_until(Duration::from_millis(50));
    let sim = sim.post(Note::Cancel);
    assert_eq!(sim.run.status(), Status::Cancelled);
    assert_eq!(sim.started()[5..], ["trip/hotel/undo", "seats[1]/undo", "seats[0]/undo"]);
}

#[test]
fn a_child_that_times_out_is_undone_before_its_retry() {
    let sim = run(&BOOKINGS
        .replace("trip, needs", "trip, timeout: 1s, retry: 1, needs")
        .replace("100, fail: 1", "1"));
    let trips: Vec<_> =
        sim.started().into_iter().filter(|address| address.starts_with("trip/hotel")).collect();
    assert_eq!(trips, ["trip/hotel", "trip/hotel/undo", "trip/hotel", "trip/hotel/undo"]);
    assert!(sim.error().starts_with("the step `trip` failed: `trip` timed out after 1s"));
}

#[test]
fn what_a_task_asked_for_ends_with_its_attempt() {
    let sim = run("
        steps:
          s: { agent: caller, timeout: 1s, optional: true, args: { do: [{ IO_REQUEST: { tool: a, args: { takes: 900 } } }, { IO_REQUEST: { tool: a, args: { takes: 900 } } }] } }");
    assert_eq!((sim.run.status(), sim.millis()), (Status::Partial, 1000));
}

#[test]
fn a_child_that_started_a_once_task_is_not_retried() {
    let sim = run("
        children:
          child: { steps: { pay: { agent: a, once: true }, ship: { agent: a, needs: [pay], args: { fail: 1 } } } }
        steps: { s: { agent: child, retry: 3 } }");
    assert_eq!(sim.started(), ["s/pay", "s/ship"]);
}

#[test]
fn a_cached_fallback_in_a_child_never_gives_another_elements_result() {
    let sim = run("
        children:
          child:
            inputs: { n: {} }
            steps: { get: { agent: a, args: { give: 7, fail: '${{ inputs.n }}', takes: '${{ inputs.n * 9 }}' }, fallback: [{ cached: true }] } }
        steps: { s: { agent: child, for_each: [0, 1], args: { n: '${{ item }}' }, optional: true } }");
    assert_eq!(sim.result(), json!({ "s": [{ "get": 7 }, null] }));
}
