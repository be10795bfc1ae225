//! `limits.usd`.

use serde_json::json;
use skep_store::Status;

use crate::sim::run;

/// Each of the 100 calls costs ten cents.
const FAN_OUT: &str = "
limits: { usd: 1.05 }
steps: { s: { agent: caller, for_each: '${{ range(100) | list }}', args: { do: [model, { tokens: 10 }], give: 1 } } }";

#[test]
fn a_fan_out_passes_its_cap_by_one_call_at_most_and_loses_nothing() {
    let sim = run(FAN_OUT);
    assert_eq!((sim.run.status(), sim.run.cost().known_usd()), (Status::Waiting, 1.1));
    let sim = sim.answer_with("(limit)", json!({ "usd": 20 }));
    assert_eq!(
        (sim.result()["s"].as_array().unwrap().len(), sim.run.cost().known_usd()),
        (100, 10.0)
    );
}

#[test]
fn a_no_to_a_higher_cap_fails_the_run() {
    let sim = run(FAN_OUT).answer("(limit)", false, None);
    assert!(sim.error().contains("limits.usd"), "{}", sim.error());
    assert_eq!(sim.run.cost().known_usd(), 1.1);
}

#[test]
fn the_cost_of_a_call_that_times_out_is_not_known() {
    let sim =
        run("steps: { s: { agent: caller, timeout: 1s, args: { do: [model], takes: 5000 } } }");
    assert!(!sim.run.cost().is_known() && !sim.replay().0.cost().is_known());
}
