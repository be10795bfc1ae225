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
        assert!(why.contains(expected), "{why}");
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

fn expression(source: &str) -> Result<Value, String> {
    evaluate(json!(format!("${{{{ {source} }}}}")))
}

#[test]
fn text_is_neither_equal_nor_unequal_to_a_number_or_a_boolean() {
    for (source, advice) in [
        ("'0' != 0", "`!=` cannot compare a string with a number; convert one side with `| int`"),
        ("true == 'true'", "without quotes"),
        ("1 < 2 == '2'", "`| int`"),
        ("'2' is eq(2)", "`| int`"),
        ("steps.s.rows | selectattr('a', 'ne', '1') | list", "`| int`"),
        ("'2' in [1, 2]", "`in` cannot"),
        ("2 not in ['1', '2']", "`in` cannot"),
        ("[2] | select('in', ['2']) | list", "`in` cannot"),
        ("2 in [1, '2']", "`in` cannot"),
        ("2 in '12'", "`in` cannot"),
        ("2 in {'2': 0}", "`in` cannot"),
        ("{'n': ['2']} == {'n': [2]}", "`| int`"),
        ("'true' is true", "`| bool`"),
        ("'3' is odd", "`| int`"),
        ("[10, null, '9'] | sort", "`sort` cannot"),
    ] {
        let why = expression(source).expect_err(source);
        assert!(why.contains(advice), "{why}");
    }
    for source in [
        "'a' != null and 0 != steps.s.none and null == steps.s.none",
        "'ok' not in [0, 'none'] and 5 not in ['', none, false, 0]",
        "['1234567', '12e4567'] | max == '12e4567' and '12e4567' + 'a' == '12e4567a'",
        "'0' | int == 0 and 1 == 1.0 and 'a' != ['a']",
        "'none' in [0, 'none'] and 3 not in [1, null] and 'n' in steps.s and 'b' in 'abc'",
        "steps.s.rows == [{'a': 1}, {'b': 1, 'a': 3}] and [1] != [1, 2] and [1, 2] != [1]",
        "{'n': 'unknown'} != {'n': 2} and {'a': 1} != {'b': 1}",
        "steps.s.rows | selectattr('b', 'eq', 1) | list | length == 1",
    ] {
        assert_eq!(expression(source), Ok(json!(true)), "{source}");
    }
}

#[test]
fn a_long_number_keeps_every_digit_or_is_refused() {
    for (source, expected) in [
        ("'[123456789012345678901, 0.5]' | fromjson", json!(["123456789012345678901", 0.5])),
        ("'123456789012345678901' | int + 1", json!("123456789012345678902")),
        ("'12345678901234567.8' | int", json!(12_345_678_901_234_567_u64)),
        ("18446744073709551615 + 1", json!("18446744073709551616")),
        ("['-0.5', '1e3', 2.9] | map('int')", json!([0, 1000, 2])),
        ("['ff' | int(base=16), 'x' | int(7)]", json!([255, 7])),
        ("'0.10000000000000001' | float", json!(0.1)),
        ("'3.3333333333333333' | round(2)", json!(3.33)),
        ("'id-' + '123456789012345678901'", json!("id-123456789012345678901")),
        ("'123456789012345678901' < '123456789012345678902'", json!(true)),
    ] {
        assert_eq!(expression(source), Ok(expected), "{source}");
    }
    for (source, expected) in [
        ("'123456789012345678901' | float", "would lose digits"),
        ("9007199254740993 | float", "would lose digits"),
        ("'3.3333333333333333' | float", "`| round(2)`"),
        ("('9' * 40) | int", "too large"),
        ("'1,500' | float", "`1,500` is not a number"),
        ("1e40 | int", "too large"),
        ("'123456789012345678.99' | round(2)", "more digits"),
        ("0.12345678901234567890", "put it in quotes"),
        ("('3.3333333333333333' | fromjson) * 2", "kept as text"),
        ("('3.3333333333333333' | fromjson) + (1 | string)", "kept as text"),
        ("'10.333333333333333333' < '3.3333333333333333'", "kept as text"),
        ("['10.333333333333333333', '3.3333333333333333'] | max", "kept as text"),
    ] {
        let why = expression(source).expect_err(source);
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_stored_run_with_a_long_decimal_still_opens() {
    let stored = json!(load("result: ${{ 2 * 3.5 }}").unwrap().source()).to_string();
    assert!(stored.contains("2 * 3.5"));
    let stored = stored.replace("2 * 3.5", "2 * 3.14159265358979323846");
    let source: skep_swarm::Source = serde_json::from_str(&stored).unwrap();
    assert!(skep_swarm::Bundle::restore(source.into()).is_ok());
}
