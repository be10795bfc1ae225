use serde_json::{Value, json};
use skep_swarm::{Name, Wait};

use crate::load;

/// What a template comes to, when the step `s` and the key `a/b` hold the same object.
pub(crate) fn evaluate(template: Value) -> Result<Value, String> {
    let file = json!({ "steps": { "s": { "value": 1 } }, "result": template });
    let bundle = load(&file.to_string()).map_err(|why| why.to_string())?;
    let data = json!({ "n": 2, "text": "${{ 6 * 7 }}", "none": null, "rows": [{ "a": 1 }, { "a": 3, "b": 1 }] });
    let names = |name: &Name| {
        ["steps.s", "context.a/b"].contains(&&*name.to_string()).then(|| data.clone().into())
    };
    let result = bundle.main().plan.result.as_ref().expect("there is a result").render(&names);
    result.map(|value| Value::clone(&value)).map_err(|why| why.to_string())
}

#[test]
fn expressions_keep_types_and_never_evaluate_data() {
    for (template, expected) in [
        ("${{ steps.s.n * 2 }}", json!(4)),
        ("${{ context['a/b'].rows[0] }}", json!({ "a": 1 })),
        ("${{ steps.s.rows[0] }} and ${{ steps.s.none }}", json!("{\"a\":1} and null")),
        ("${{ steps.s.text }}", json!("${{ 6 * 7 }}")),
        ("say ${{ steps.s.text }}", json!("say ${{ 6 * 7 }}")),
        ("${{ '${{' }} x }}", json!("${{ x }}")),
        ("${{ {'a': {'b': '}}'}} }}", json!({ "a": { "b": "}}" } })),
        ("${{ steps.s.none | default(5) }}", json!(5)),
        ("${{ steps.s.no.such[3].path | default(5) }}", json!(5)),
        ("${{ context.absent.deep | default(5) }}", json!(5)),
        ("${{ 0 | default(5) }}", json!(0)),
        ("${{ steps.s.rows | map(attribute='a') | sum }}", json!(4)),
        ("${{ steps.s.rows | selectattr('a', 'gt', 1) | list | length }}", json!(1)),
        ("${{ (steps.s.rows | sort(attribute='a', reverse=true) | first).a }}", json!(3)),
        ("${{ 'big' if steps.s.n > 1 else 'small' }}", json!("big")),
        ("${{ '[1]' | fromjson }}", json!([1])),
        ("${{ ['FALSE', 'true', '', 2] | map('bool') }}", json!([false, true, false, true])),
        ("${{ [1 < 1.5 <= 2, 1 < 3 < 2, 'a' >= 'b'] }}", json!([true, false, false])),
        (
            "${{ [true, null, {'a': 1}, 'x'] | join(' ') ~ false }}",
            json!("true null {\"a\":1} xfalse"),
        ),
        ("${{ steps.s.rows | join('+', attribute='a') }}", json!("1+3")),
    ] {
        assert_eq!(evaluate(json!(template)), Ok(expected), "{template}");
    }
}

#[test]
fn a_missing_field_is_named_wherever_it_lands() {
    for template in [
        json!("${{ steps.s.nome }}"),
        json!("${{ [steps.s.nome] }}"),
        json!("${{ {'k': steps.s.nome} }}"),
        json!({ "deep": ["a ${{ steps.s.nome }}"] }),
        json!("${{ steps.s.rows | map(attribute='nome') | list }}"),
    ] {
        let error = evaluate(template.clone()).unwrap_err();
        assert!(error.contains("`nome`"), "{template}: {error}");
    }
}

#[test]
fn an_expression_that_runs_away_fails() {
    let deep = format!("${{{{ {}1{} }}}}", "(".repeat(500), ")".repeat(500));
    for template in [
        "${{ 'x' * 99999999999 }}",
        "${{ [[[0] * 9999] * 9999] * 9999 }}",
        "${{ ('x' * 99999) | replace('x', 'x' * 99999) }}",
        "${{ 9 ** 999999999 }}",
        "${{ 1 / 0 }}",
        &deep,
    ] {
        assert!(evaluate(json!(template)).is_err(), "{template}");
    }
}

#[test]
fn a_step_waits_for_exactly_what_it_reads() {
    let bundle = load("
        steps:
          a: { value: 1 }
          b: { value: 1 }
          s: { value: \"${{ context.soft | default(errors.a) }} ${{ context['x/y'].z }} ${{ shared.k }}\", needs: [b] }");
    let key = |key: &str, optional| Wait::Key { key: key.parse().unwrap(), optional };
    let expected =
        [Wait::Step("b".into()), Wait::Step("a".into()), key("x/y", false), key("soft", true)];
    assert_eq!(bundle.unwrap().main().plan.steps[2].waits, expected);
}

#[test]
fn values_of_different_types_have_no_order() {
    for (template, expected) in [
        ("${{ '5' > 10 }}", "`>` cannot compare a string with a number"),
        ("${{ 0 < 1 < steps.s.none }}", "`<` cannot compare a number with null"),
    ] {
        let why = evaluate(json!(template)).unwrap_err();
        assert!(why.ends_with(expected), "{why}");
    }
}

#[test]
fn text_is_not_compared_with_a_number_inside_a_filter_either() {
    for template in [
        "${{ ['20'] | select('gt', 90) | list }}",
        "${{ '5' is le(10) }}",
        "${{ ['5', 10] | max }}",
    ] {
        let why = evaluate(json!(template)).expect_err(template);
        assert!(why.contains("cannot compare a string with a number"), "{why}");
    }
    assert_eq!(evaluate(json!("${{ [1, 2.5] | select('>=', 1) | max }}")), Ok(json!(2.5)));
    assert!(
        evaluate(json!("${{ shared['count/*'] }}")).is_err_and(|why| why.contains("no wildcard"))
    );
}
