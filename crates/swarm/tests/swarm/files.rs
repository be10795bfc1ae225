use serde_json::json;
use skep_swarm::Graph;

use crate::load;

#[test]
fn each_fault_is_refused_with_its_line_and_a_remedy() {
    let token =
        format!("agents:\n  a: {{ command: [x], env: {{ KEY: ghp_{} }} }}", "a1B2".repeat(9));
    let faults = [
        "",
        "- a list",
        "stpes: {}",
        "version: 2",
        "steps:\n  a: { value: 1 }\n  a: { value: 2 }",
        "steps:\n  a: { value: ${{ 1 }} }",
        "steps:\n  a:\n    value: 1\n    retyr: 2\n  b:\n    agent: wether\nagents:\n  weather: { command: [x] }",
        "steps:\n  my-step: { value: 1 }",
        "steps:\n  a: { value: 1, ask: 'why?' }",
        "steps:\n  a: { value: '${{ steps.b }}' }\n  b: { value: 1, needs: [a] }",
        "inputs: { city: {} }\nresult: ${{ inputs.cty }}",
        "result: ${{ item }}",
        "result: ${{ env.HOME }}",
        "result: ${{ context[1 + 1] }}",
        "result: ${{ 1 | lenght }}",
        "result: ${{ 1 +",
        "agents: { a: { command: [x] } }\nsteps:\n  s: { agent: a, timeout: 30, }",
        "agents: { a: { command: [x] } }\nsteps:\n  s: { agent: a, once: true, retry: 1 }",
        "agents: { a: { command: python3 agent.py } }",
        "agents: { a: { mcp: { command: [x] } } }\nsteps: { s: { agent: a } }",
        "agents: { a: { model: default } }",
        "agents: { a: { worker: [x], tools: [a] } }",
        "agents: { a: { swarm: swarm.yaml } }",
        "inputs: { n: { type: integer, default: two } }",
        &token,
    ];
    let told = faults
        .map(|text| format!("{}\n=> {}\n", text.replace("a1B2", "…"), load(text).expect_err(text)));
    insta::assert_snapshot!(told.join("\n"));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean =
        "inputs:\n  zip: { default: '02134' }\nsteps:\n  s:\n    value: |\n      one\n      two\n";
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n\n# note\n{clean}...\n"),
    ] {
        assert_eq!(load(&saved).unwrap().document(), load(clean).unwrap().document(), "{saved:?}");
    }
}

#[test]
fn a_fault_in_the_deepest_file_is_named_within_a_threads_stack() {
    let nested = |levels| format!("stepz: {}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(load(&nested(63)).unwrap_err().to_string().contains("did you mean `steps`"));
    assert!(load(&nested(64)).unwrap_err().to_string().contains("limit of 64 levels"));
}

#[test]
fn a_no_break_space_is_named() {
    let why = load("steps:\n  a: 1\nresult:\u{a0}1\n").unwrap_err().to_string();
    assert!(why.contains("no-break space"), "{why}");
}

#[test]
fn aliases_that_multiply_and_deep_nesting_are_refused() {
    let level =
        |n: usize| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 10].join(", "));
    assert!(load(&format!("l0: &l0 x\n{}", (1..12).map(level).collect::<String>())).is_err());
    assert!(load(&format!("result: {}{}", "[".repeat(10_000), "]".repeat(10_000))).is_err());
}

#[test]
fn an_input_is_read_by_its_declared_type() {
    let bundle = load(
        "inputs: { zip: { type: string }, n: { type: integer }, tags: { type: array }, any: {} }",
    )
    .unwrap();
    let inputs = &bundle.main().inputs;
    for (name, text, expected) in [
        ("zip", "02134", json!("02134")),
        ("zip", "true", json!("true")),
        ("n", "42", json!(42)),
        ("tags", "[a, 1]", json!(["a", 1])),
        ("any", "1.5", json!(1.5)),
        ("any", "a: b", json!("a: b")),
    ] {
        assert_eq!(inputs.read(name, text), Ok(expected));
    }
    assert_eq!(
        inputs.resolve(&json!({ "zip": "1" })).unwrap_err().to_string(),
        "the input `n` is required"
    );
}

#[test]
fn a_plan_can_only_use_what_the_file_declares() {
    let bundle = load("agents: { a: { command: [x] } }").unwrap();
    assert!(
        bundle
            .plan(&json!({ "steps": { "s": { "agent": "a" } } }), &[], skep_swarm::Provenance::New)
            .is_ok()
    );
    for plan in [
        json!({ "steps": {}, "agents": { "sh": { "command": ["sh"] } } }),
        json!({ "steps": {}, "limits": { "tasks": 9 } }),
        json!({ "steps": { "s": { "value": "${{ secrets.KEY }}" } } }),
        json!({ "steps": {}, "result": "${{ env.HOME }}" }),
    ] {
        assert!(bundle.plan(&plan, &[], skep_swarm::Provenance::New).is_err(), "{plan}");
    }
}

#[test]
fn the_graph_shows_edges_through_results_and_through_the_context() {
    let bundle = load(
        "
        steps:
          seed: { value: 1, save: 'k/\"1\"' }
          react: { watch: k/*, value: 1 }
          each: { for_each: [1], value: '${{ steps.react }}' }",
    );
    insta::assert_snapshot!(
        Graph::new(bundle.unwrap().main().plan.steps.iter().map(|step| &**step)).mermaid()
    );
}
