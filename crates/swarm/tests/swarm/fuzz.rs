//! A mangled expression or file gives a value or a short reason, and never a panic.

use proptest::prelude::*;
use serde_json::json;
use skep_swarm::parse_document;

use crate::expressions::evaluate;
use crate::load;

const LONGEST_REASON: usize = 64 << 10;
const EXPRESSIONS: [&str; 12] = [
    "${{ steps.s.n * 2 ** 3 // 1 % 5 - 1 / 2 }}",
    "a ${{ context['a/b'].rows[0] }} b ${{ '${{' }}",
    "${{ {'a': {'b': '}}'}, 'c': [1, \"x\"]} | tojson | fromjson }}",
    "${{ steps.s.no.such[3].path | default(5) }}",
    "${{ steps.s.rows | selectattr('a', 'gt', 1) | map(attribute='a') | sum }}",
    "${{ (steps.s.rows | sort(attribute='a', reverse=true) | first).a }}",
    "${{ 'big' if 1 < steps.s.n <= 2 and not steps.s.none is none else 'x' ~ 1 in 'ab' }}",
    "${{ steps.s.rows | batch(2, 0) | slice(3) | list | join('+') }}",
    "${{ steps.s.text[1:-1:2] | indent(4) | replace('6', 'ab') | split(' ', 2) }}",
    "${{ '%5d %.2f' | format(1, 2.5) | title | trim | urlencode | lines }}",
    "${{ [1.25 | round(1), '7' | int, -3 | abs] * 2 | int }}",
    "${{ steps.s.rows | groupby('a') | zip([1] | chain([2])) | unique | reverse | length }}",
];
const FILES: [&str; 5] = [
    include_str!("../../../../examples/hello/swarm.yaml"),
    include_str!("../../../../examples/compliance/swarm.yaml"),
    include_str!("../../../../examples/marketing/swarm.yaml"),
    include_str!("../../../../examples/research/swarm.yaml"),
    include_str!("../../../../examples/review/swarm.yaml"),
];

#[test]
fn fuzz_expressions() {
    let mut values = 0;
    skep_fuzz::check(3000, skep_fuzz::text(&EXPRESSIONS), |text| match evaluate(json!(text)) {
        Ok(_) => values += 1,
        Err(why) => assert!((1..LONGEST_REASON).contains(&why.len())),
    });
    assert!(values > 300, "{values}");
}

#[test]
fn fuzz_swarm_files() {
    let documents = FILES.map(|it| parse_document(it).expect("the example is sound"));
    let changed = skep_fuzz::any_json(&documents).prop_map(|document| document.to_string());
    skep_fuzz::check(300, prop_oneof![1 => skep_fuzz::text(&FILES), 3 => changed], |text| {
        if let Err(why) = load(&text) {
            assert!(!why.to_string().is_empty());
        }
    });
}

#[test]
fn deep_nesting_is_refused_within_a_threads_stack() {
    for (part, times) in [
        ("f(", 149),
        ("[", 4000),
        ("-", 8000),
        ("------------------------(", 24),
        ("not ", 2000),
        ("1 if 1 else ", 650),
        ("1+", 4000),
    ] {
        let why = evaluate(json!(format!("${{{{ {}1 }}}}", part.repeat(times)))).expect_err(part);
        assert!(why.contains("at most 48"), "{why:.200}");
    }
}
