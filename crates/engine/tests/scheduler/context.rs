//! The context: writes, reactors, capsules, and a run that has gone quiet.

use serde_json::json;

use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

#[test]
fn parallel_writes_lose_nothing_and_keep_their_writers() {
    let sim = run("
        steps:
          s:
            agent: a
            for_each: ${{ [0] * 50 }}
            writes: ['*']
            args: { do: [{ MEMORY_UPDATE: { key: list, append: '${{ index }}' } }, { MEMORY_UPDATE: { key: plain, value: 1 } }] }
        result: ${{ context.list | unique | length }}");
    assert_eq!(sim.result(), 50);
    let plain = sim.run.context_history(0).filter(|write| write.key.as_str() == "plain");
    let expected: Vec<_> = (0..50).map(|n| (n + 1, format!("s[{n}]"))).collect();
    assert_eq!(plain.map(|write| (write.version, write.writer)).collect::<Vec<_>>(), expected);
}

#[test]
fn requests_are_held_to_the_steps_grants_and_to_versions() {
    let sim = run("
        steps:
          secret: { value: 1, save: a/secret }
          s:
            agent: caller
            needs: [secret]
            reads: [a/open*]
            writes: [a/open]
            args:
              do:
                - MEMORY_UPDATE: { key: a/open, value: { x: 1, y: 2 }, if_version: 0 }
                - MEMORY_UPDATE: { key: a/open, value: 0, if_version: 0 }
                - MEMORY_UPDATE: { key: a/open, merge: { x: null } }
                - MEMORY_UPDATE: { key: a/open, append: 1 }
                - MEMORY_UPDATE: { key: 'shared:a/open', value: 1 }
                - MEMORY_QUERY: { key: a/secret }
                - MEMORY_QUERY: { prefix: a/ }
                - IO_REQUEST: { tool: b }
        result: ${{ steps.s }}");
    let expected = yaml(
        "
        - { key: a/open, version: 1 }
        - conflict
        - { key: a/open, version: 2 }
        - invalid
        - forbidden
        - forbidden
        - entries: [{ key: a/open, value: { y: 2 }, version: 2 }]
        - forbidden",
    );
    assert_eq!(sim.result(), expected);
}

#[test]
fn a_retry_writes_again_unless_the_write_has_an_op_id() {
    let sim = run("
        steps:
          s:
            agent: a
            retry: 2
            writes: ['*']
            args: { fail: 2, do: [{ MEMORY_UPDATE: { key: each, append: 1 } }, { MEMORY_UPDATE: { key: once, append: 1, op_id: x } }] }
        result: ['${{ context.each }}', '${{ context.once }}']");
    assert_eq!(sim.result(), json!([[1, 1, 1], [1]]));
}

#[test]
fn the_writes_of_a_result_commit_with_it_or_not_at_all() {
    let sim = run("
        steps:
          s: { agent: a, writes: ['*'], args: { writes: [{ key: one, value: 1 }, { key: one, value: 2, if_version: 0 }] } }");
    assert!(sim.error().contains("`one` is at version 1, not 0"));
    assert_eq!(sim.run.context_history(0).count(), 0);
}

#[test]
fn a_reactor_takes_each_keys_versions_in_order_and_keys_side_by_side() {
    let sim = run("
        steps:
          writer:
            agent: a
            writes: ['*']
            args:
              do:
                - MEMORY_UPDATE: { key: k/a, append: 1 }
                - MEMORY_UPDATE: { key: k/a, append: 2 }
                - MEMORY_UPDATE: { key: k/b, value: x }
                - MEMORY_UPDATE: { key: other, value: x }
          react: { watch: k/*, agent: b, args: { takes: 100, give: '${{ change }}' } }
        result: ${{ steps.react }}");
    let seen: Vec<_> = sim.world.starts[1..]
        .iter()
        .map(|(at, task)| (at.as_millisecond(), task.call.args["give"]["value"].clone()))
        .collect();
    assert_eq!(seen, [(0, json!([1])), (0, json!("x")), (100, json!([1, 2]))]);
    assert_eq!(sim.result(), json!({ "key": "k/a", "value": [1, 2], "version": 2 }));
}

#[test]
fn a_capsule_holds_the_values_at_the_first_start_through_every_retry() {
    let sim = run("
        steps:
          seed: { value: old, save: k }
          hog: { agent: single, args: { takes: 50, give: new }, save: k }
          s: { agent: single, retry: 1, args: { fail: 1, give: '${{ context.k }}' } }
          later: { agent: a, args: { takes: 100, give: newer }, save: k }
        result: ${{ steps.s }}");
    assert_eq!(sim.result(), "new");
    assert_eq!(sim.world.starts.last().expect("a start").1.capsule.refs, ["context.k@2"]);
}

#[test]
fn a_quiet_run_ends_reactors_then_lets_defaults_in_then_fails_what_waits() {
    let sim = run("
        steps:
          waits: { value: '${{ context.never }}', optional: true }
          lenient: { value: \"${{ context.late | default('missed') }} ${{ context.never | default('gone') }}\" }
          second: { watch: middle, value: '${{ change.value }}!', save: late }
          first: { watch: start, value: '${{ change.value }}' }
          bridge: { value: '${{ steps.first }}', save: middle }
          seed: { value: hi, save: start }
        result: ['${{ steps.lenient }}', '${{ errors.waits }}']");
    let why = "it waits for the context key `never`, and nothing is left that could write it";
    assert_eq!(sim.result(), json!(["hi! gone", why]));
}

#[test]
fn the_shared_space_outlives_a_run_and_is_written_before_the_next_step_reads_it() {
    let swarm = yaml(
        "
        steps:
          count: { value: '${{ shared.runs | default(0) + 1 }}', save: 'shared:runs' }
          read: { value: '${{ shared.runs }}', needs: [count] }
        result: ${{ [steps.read, shared.runs] }}",
    );
    let first = Sim::new(order(&swarm, None), World::default()).settled();
    let mut world = first.world;
    world.operations.clear();
    assert_eq!(Sim::new(order(&swarm, None), world).settled().result(), json!([2, 2]));
}
