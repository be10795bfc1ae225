//! A fork runs again what failed or is out of date, and nothing else.

use serde_json::json;
use skep_store::Status;

use crate::sim::{Sim, order, run, yaml};
use crate::world::World;

fn run_in(swarm: &str, world: World) -> Sim {
    Sim::new(order(&yaml(swarm), None), world).settled()
}

fn with_broken(addresses: &[&str]) -> World {
    World {
        broken: addresses.iter().map(|address| (*address).into()).collect(),
        ..World::default()
    }
}

fn fork_in(world: World, old: &Sim, swarm: &str, from: &[&str]) -> Sim {
    let mut sim = Sim::new(order(&yaml(swarm), None), world);
    let files = sim.world.files.clone();
    let mut has_changed = |path: &std::path::PathBuf, digest: &str| files[path] != digest;
    // What is forked is the stored run.
    sim.run
        .inherit(&old.replay().0, from.iter().copied(), &mut has_changed)
        .expect("the addresses exist");
    let sim = sim.settled();
    assert_eq!(sim.replay().0.report(), sim.report());
    sim
}

fn fork(old: &Sim, swarm: &str, from: &[&str]) -> Sim {
    fork_in(World::default(), old, swarm, from)
}

#[test]
fn a_fork_runs_only_what_follows_from_the_step_or_from_a_change() {
    let swarm = "
        inputs: { n: { default: 1 } }
        steps:
          base: { agent: a, args: { give: 1 }, save: k }
          edited: { agent: a, args: { give: old } }
          input: { agent: a, args: { give: '${{ inputs.n }}' } }
          from: { agent: a, args: { give: '${{ context.k }}' }, save: j }
          after: { agent: a, args: { give: '${{ context.j }}' } }";
    let new = fork(
        &run(swarm),
        &swarm.replace("old", "new").replace("default: 1", "default: 2"),
        &["from"],
    );
    assert_eq!(new.started(), ["edited", "input", "from", "after"]);
    assert_eq!(
        new.result(),
        json!({ "base": 1, "edited": "new", "input": 2, "from": 1, "after": 1 })
    );
    assert_eq!(new.replay().0.report(), new.report());
}

#[test]
fn a_fork_does_again_what_was_undone() {
    let swarm = "
        steps:
          look: { agent: a }
          book: { agent: a, undo: { agent: b }, needs: [look] }
          pay: { agent: a, args: { fail: 1 }, needs: [book] }";
    assert_eq!(
        fork(&run(swarm), &swarm.replace("fail: 1", "give: 1"), &["pay"]).started(),
        ["book", "pay"]
    );
}

const PIPELINE: &str = "
    inputs: { rows: { default: [1, 2, 3] } }
    steps:
      fetch: { agent: a, for_each: '${{ inputs.rows }}', optional: true, args: { give: '${{ item * 10 }}' }, save: 'got/${{ item }}' }
      found: { value: '${{ steps.fetch | select | list }}' }
      send: { agent: b, for_each: '${{ steps.found }}', args: { give: '${{ item + 1 }}' } }
      total: { agent: a, args: { give: '${{ steps.send | sum }}' } }
    result: ${{ steps.total }}";

#[test]
fn only_the_failed_element_runs_again_through_a_whole_pipeline() {
    let old = run_in(PIPELINE, with_broken(&["fetch[1]"]));
    assert_eq!((old.run.status(), old.result()), (Status::Partial, json!(42)));
    let new = fork(&old, PIPELINE, &[]);
    assert_eq!(new.started(), ["fetch[1]", "send[1]", "total"]);
    assert_eq!((new.run.status(), new.result()), (Status::Succeeded, json!(63)));
    let keys = new.run.context_entries("").map(|entry| json!([entry.key, entry.version]));
    assert_eq!(
        Vec::from_iter(keys),
        [json!(["got/1", 1]), json!(["got/2", 1]), json!(["got/3", 1])]
    );
}

#[test]
fn a_longer_list_or_another_retry_keeps_the_elements_that_are_done() {
    let old = run(PIPELINE);
    let longer = PIPELINE.replace("[1, 2, 3]", "[0, 1, 2, 3, 4]");
    assert_eq!(fork(&old, &longer, &[]).started(), ["fetch[0]", "fetch[4]", "send[3]", "total"]);
    let patient = PIPELINE.replace("optional: true", "optional: true, retry: 3, timeout: 1h");
    assert_eq!(fork(&old, &patient, &[]).started(), [""; 0]);
}

#[test]
fn from_names_tasks_also_in_a_fork_of_a_fork() {
    let swarm = "
        steps:
          make: { agent: a, for_each: [x, y, z], args: { give: same } }
          ship: { agent: b, for_each: '${{ steps.make }}', args: { give: '${{ item }}' } }
          other: { agent: a }";
    let untouched = fork(&run(swarm), swarm, &[]);
    assert_eq!(untouched.started(), [""; 0]);
    let new = fork(&untouched, swarm, &["make[0]", "make[2]"]);
    assert_eq!(new.started(), ["make[0]", "make[2]", "ship[0]", "ship[2]"]);
    assert_eq!(fork(&new, swarm, &["ship[1]", "other"]).started(), ["other", "ship[1]"]);

    let mut sim = Sim::new(order(&yaml(swarm), None), World::default());
    let refusal = sim.run.inherit(&new.run, ["make[3]"], &mut |_, _| false).unwrap_err();
    assert!(refusal.to_string().contains("make[3]"), "{refusal}");
}

#[test]
fn a_changed_agent_tool_model_or_prompt_runs_again() {
    let swarm = "
        models: { default: { provider: ollama, name: small } }
        agents:
          tool: { command: [one] }
          writer: { model: default, instructions: English, tools: [tool], concurrency: 2 }
        steps: { write: { agent: writer, task: Greet }, other: { agent: a } }";
    let old = run(swarm);
    for (from, to) in [("English", "French"), ("small", "large"), ("[one]", "[two]")] {
        assert_eq!(fork(&old, &swarm.replace(from, to), &[]).started(), ["write"], "{to}");
    }
    assert_eq!(
        fork(&old, &swarm.replace("concurrency: 2", "concurrency: 9"), &[]).started(),
        [""; 0]
    );
}

const NESTED: &str = "
    children:
      review:
        inputs: { text: {} }
        steps:
          read: { agent: a, args: { give: '${{ inputs.text }}' }, save: seen }
          rules: { agent: a, args: { give: strict } }
          verdict: { agent: b, args: { give: '${{ context.seen }} ${{ steps.rules }}' } }
        result: ${{ steps.verdict }}
    steps: { all: { agent: review, for_each: [p, q], args: { text: '${{ item }}' } } }";

#[test]
fn a_child_swarm_runs_again_only_in_the_parts_that_need_it() {
    let failed = run_in(NESTED, with_broken(&["all[1]/verdict"]));
    let mended = fork(&failed, NESTED, &[]);
    assert_eq!(mended.started(), ["all[1]/verdict"]);
    assert_eq!(mended.result(), json!({ "all": ["p strict", "q strict"] }));
    assert_eq!(
        fork(&mended, NESTED, &["all[0]/read"]).started(),
        ["all[0]/read", "all[0]/verdict"]
    );

    let edited = fork(&mended, &NESTED.replace("strict", "mild"), &[]);
    assert_eq!(
        edited.started(),
        ["all[0]/rules", "all[1]/rules", "all[0]/verdict", "all[1]/verdict"]
    );
    assert_eq!(edited.result(), json!({ "all": ["p mild", "q mild"] }));
}

#[test]
fn a_loop_goes_on_from_the_round_that_failed_or_was_named() {
    let swarm = "
        steps:
          count:
            agent: a
            args: { give: '${{ (previous | default(0)) + 1 }}' }
            repeat: { until: '${{ result >= 4 }}', max: 9 }";
    let new = fork(&run_in(swarm, with_broken(&["count[2]"])), swarm, &[]);
    assert_eq!(
        (new.started(), new.result()),
        (vec!["count[2]", "count[3]"], json!({ "count": 4 }))
    );
    assert_eq!(fork(&new, swarm, &["count[1]"]).started(), ["count[1]", "count[2]", "count[3]"]);
}

#[test]
fn a_stand_in_is_replaced_and_a_kept_task_asks_nobody_again() {
    let swarm = "
        steps:
          pay: { agent: guarded, args: { give: 1 } }
          rate: { agent: a, args: { give: live }, fallback: [{ value: stale }] }";
    let old = run_in(swarm, with_broken(&["rate"])).answer("pay", true, None);
    assert_eq!(old.result()["rate"], "stale");
    let new = fork(&old, swarm, &[]);
    assert_eq!((new.started(), new.result()), (vec!["rate"], json!({ "pay": 1, "rate": "live" })));
}

#[test]
fn a_changed_file_reaches_neither_a_fork_nor_the_cache_stale() {
    let swarm =
        "steps: { read: { agent: a, for_each: [one, two], files: '${{ item }}', cache: 1h } }";
    let files = |second: &str| [("one".into(), "1".into()), ("two".into(), second.into())].into();
    let old = run_in(swarm, World { files: files("2"), ..World::default() });
    let changed =
        || World { files: files("3"), cache: old.world.cache.clone(), ..World::default() };
    assert_eq!(fork_in(changed(), &old, swarm, &[]).started(), ["read[1]"]);
    assert_eq!(run_in(swarm, changed()).started(), ["read[1]"]);
}

#[test]
fn a_once_task_runs_again_only_if_it_is_named() {
    let swarm = "
        steps:
          extra: { agent: a, optional: true }
          pay: { agent: b, once: true, needs: [extra] }";
    let old = run_in(swarm, with_broken(&["extra"]));
    let mut sim = Sim::new(order(&yaml(swarm), None), World::default());
    let refusal = sim.run.inherit(&old.run, [], &mut |_, _| false).unwrap_err().to_string();
    assert!(refusal.starts_with("`pay` is marked `once`"), "{refusal}");
    assert_eq!(fork(&old, swarm, &["pay"]).started(), ["extra", "pay"]);
}

#[test]
fn an_element_is_followed_by_its_value_through_reordered_lists_and_later_forks() {
    let swarm = "
        steps:
          a: { agent: a, for_each: [1, 2, 3], args: { give: { x: '${{ item }}' } } }
          b: { agent: a, for_each: '${{ steps.a | reverse | list }}', args: { give: '${{ item.x * 10 }}' } }
          mail: { agent: b, for_each: '${{ steps.b }}', args: { give: '${{ item }}' } }";
    let new = fork(&run(swarm), swarm, &["a[0]"]);
    assert_eq!(new.started(), ["a[0]", "b[2]", "mail[2]"]);
    assert_eq!(
        fork(&new, &swarm.replace("3]", "3, 4]"), &[]).started(),
        ["a[3]", "b[0]", "mail[0]"]
    );
}

#[test]
fn a_key_whose_writer_has_gone_is_read_again() {
    let swarm = |writer| {
        format!("steps: {{ {writer} r: {{ value: '${{{{ context.discount | default(0) }}}}' }} }}")
    };
    let old = run(&swarm("w: { value: 50, save: discount },"));
    assert_eq!(old.result()["r"], 50);
    for writer in ["", "w: { value: 50, save: other },"] {
        assert_eq!(fork(&old, &swarm(writer), &[]).result()["r"], 0);
    }
}

#[test]
fn a_once_element_is_not_repeated_in_another_place() {
    let swarm =
        "steps: { pay: { agent: a, once: true, for_each: [a, b], args: { n: '${{ index }}' } } }";
    let old = run(swarm);
    let shifted = fork(&old, &swarm.replace("[a, b]", "[z, a, b]"), &[]);
    assert!(shifted.error().contains("--from 'pay[0]'") && shifted.started().is_empty());
    assert_eq!(fork(&old, &swarm.replace("[a, b]", "[a, b, z]"), &[]).started(), ["pay[2]"]);
}

#[test]
fn a_once_task_that_left_no_result_starts_again_only_if_it_is_named() {
    let swarm = "
        steps:
          pay: { agent: a, once: true, args: { takes: 50 } }
          other: { agent: b, args: { takes: 10 } }";
    for broken in ["pay", "other"] {
        let old = run_in(swarm, with_broken(&[broken]));
        let mut sim = Sim::new(order(&yaml(swarm), None), World::default());
        let refusal = sim.run.inherit(&old.run, [], &mut |_, _| false).unwrap_err().to_string();
        assert!(refusal.contains("--from 'pay'"), "{refusal}");
        assert!(fork(&old, swarm, &["pay"]).started().contains(&"pay"));
    }
}
