//! The good events of a batch outlive a bad one, and nothing is done twice for them.

use serde_json::{Value, json};
use skep_engine::{Cause, FailedRun, RunOrder};
use skep_store::BatchRetry;

use crate::sim::{Sim, order, yaml};
use crate::world::World;

/// The second of three rows is bad.
fn rows() -> Vec<Value> {
    (0..3).map(|n| json!({ "give": n, "fail": n % 2, "takes": 10 * n })).collect()
}

/// A run for those of the rows that are at these `places`.
fn run_for(steps: &str, rows: &[Value], places: &[usize], batch: Option<&Sim>) -> Sim {
    let swarm = yaml(&format!("{{ inputs: {{ rows: {{ default: [] }} }}, steps: {steps} }}"));
    let cause = Cause {
        batch: places.iter().map(usize::to_string).collect(),
        failed_batch: batch.map(|batch| FailedRun::new(batch.replay().0).into()),
        ..Cause::default()
    };
    let inputs =
        json!({ "rows": Value::from_iter(places.iter().map(|at| rows[*at].clone())) }).into();
    let broken = if batch.is_none() { vec!["sell[1]".to_owned()] } else { Vec::new() };
    Sim::new(
        RunOrder { inputs, cause, ..order(&swarm, None) },
        World { broken, ..World::default() },
    )
    .settled()
}

const ALL: &[usize] = &[0, 1, 2];
const EACH: &str = "agent: a, for_each: '${{ inputs.rows }}', args: '${{ item }}'";

#[test]
fn each_event_goes_on_alone_from_where_the_batch_left_it() {
    let steps = format!(
        "{{ pay: {{ {EACH}, once: true }}, tell: {{ agent: b, for_each: '${{{{ steps.pay }}}}', args: {{ give: '${{{{ item }}}}' }} }} }}"
    );
    let batch = run_for(&steps, &rows(), ALL, None);
    assert!(batch.error().contains("`pay[1]` failed"));
    assert_eq!(batch.run.batch_retry(), Some(BatchRetry::Now));
    let alone = |at: usize| run_for(&steps, &rows(), &[at], Some(&batch));
    for good in [0, 2] {
        let sim = alone(good);
        assert_eq!(
            (sim.started(), sim.result()),
            (vec!["tell[0]"], json!({ "pay": [good], "tell": [good] }))
        );
    }
    let bad = alone(1);
    assert!(bad.error().contains("it broke") && bad.started().is_empty());
    assert_eq!(bad.run.batch_retry(), None);
}

#[test]
fn work_on_the_whole_batch_is_never_repeated_unasked() {
    let retry = |fields: &str| {
        let all = format!("{{ agent: a, args: {{ give: '${{{{ inputs.rows }}}}' }}, {fields} }}");
        run_for(&format!("{{ all: {all}, each: {{ {EACH}, needs: [all] }} }}"), &rows(), ALL, None)
            .run
            .batch_retry()
    };
    assert_eq!(retry("priority: 0"), Some(BatchRetry::WhenSentAgain));
    assert_eq!(retry("once: true"), None);
    let failing = "{ all: { agent: a, args: { fail: 1, give: '${{ inputs.rows }}' } } }";
    assert_eq!(run_for(failing, &rows(), ALL, None).run.batch_retry(), Some(BatchRetry::Now));
}

#[test]
fn events_with_equal_data_each_get_their_own_outcome_also_from_a_projection_and_after_an_edit() {
    let rows = vec![json!({ "sku": "pen" }); 3];
    let steps = |field| {
        format!(
            r#"{{ sell: {{ agent: a, once: true, for_each: "${{{{ inputs.rows | map(attribute='sku') | list }}}}", args: {{ {field}: 1 }} }} }}"#
        )
    };
    let batch = run_for(&steps("before"), &rows, ALL, None);
    assert_eq!(batch.run.batch_retry(), Some(BatchRetry::Now));
    let alone = ALL.iter().map(|at| run_for(&steps("after"), &rows, &[*at], Some(&batch)));
    let outcomes = alone.map(|sim| format!("{} {}", sim.run.status(), sim.started().len()));
    assert_eq!(Vec::from_iter(outcomes), ["succeeded 0", "failed 0", "succeeded 0"]);
}

#[test]
fn another_steps_failure_cuts_no_element_off() {
    let steps = "{
        pay: { agent: a, for_each: '${{ inputs.rows }}', args: { give: '${{ item.give }}', takes: 100 } },
        check: { agent: b, args: { fail: '${{ inputs.rows | map(attribute=\"fail\") | sum }}' } } }";
    let batch = run_for(steps, &rows(), ALL, None);
    assert_eq!(batch.standings(), ["pay: succeeded", "check: failed"]);
    assert_eq!(batch.run.batch_retry(), Some(BatchRetry::Now));
    assert_eq!(run_for(steps, &rows(), &[2], Some(&batch)).started(), ["check"]);
}
