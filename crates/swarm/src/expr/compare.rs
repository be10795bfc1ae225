//! Comparisons that refuse what has no right answer. Jinja's own put any two values in some order,
//! so that `"5" > 10` holds, and take `"0"` and `0` for different without a word.

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, Error, State, Value, filters, tests};
use skep_protocol::number;

use super::eval::{invalid, maybe};
use super::numbers::{is_long_amount, kept_as_text};

/// Each operator, and then the other names of its test.
const OPERATORS: [&[&str]; 7] = [
    &["<", "lt", "lessthan"],
    &["<=", "le"],
    &[">", "gt", "greaterthan"],
    &[">=", "ge"],
    &["==", "eq", "equalto"],
    &["!=", "ne"],
    &["in"],
];

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.add_filter("_compare", chain);
    for names in OPERATORS {
        for name in names {
            jinja.add_test(*name, |state: &State, left: &Value, right: &Value| {
                compare(state, left, names[0], right)
            });
        }
    }
    for (name, own) in
        [("min", filters::min as fn(&State, Value, Kwargs) -> _), ("max", filters::max)]
    {
        jinja.add_filter(name, move |state: &State, items: Value, options: Kwargs| {
            check_sortable(state, name, &items, &options, |one, other| one.kind() != other.kind())?;
            own(state, items, options)
        });
    }
    jinja.add_filter("sort", |state: &State, items: Value, options: Kwargs| {
        check_sortable(state, "sort", &items, &options, is_mismatch)?;
        filters::sort(state, items, options)
    });
    for (name, own, like) in [
        ("true", tests::is_true as fn(&Value) -> bool, Value::from(true)),
        ("false", tests::is_false, Value::from(false)),
        ("odd", |value| tests::is_odd(value.clone()), Value::from(1)),
        ("even", |value| tests::is_even(value.clone()), Value::from(0)),
    ] {
        jinja.add_test(name, move |value: &Value| {
            check_comparable(name, value, &like).map(|()| own(value))
        });
    }
    for (name, own) in [
        ("sameas", tests::is_sameas as fn(&Value, &Value) -> bool),
        ("divisibleby", tests::is_divisibleby),
    ] {
        jinja.add_test(name, move |left: &Value, right: &Value| {
            check_comparable(name, left, right).map(|()| own(left, right))
        });
    }
}

/// `first < a <= b`, with the operators and operands in turn.
fn chain(state: &State, first: &Value, rest: Rest<Value>) -> Result<bool, Error> {
    let mut left = first;
    for [operator, right] in rest.as_chunks().0 {
        if !compare(state, left, operator.as_str().unwrap_or_default(), right)? {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

fn compare(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    match operator {
        "==" | "!=" => {
            check_comparable(operator, left, right)?;
            Ok(equal(state, operator, left, right)? == (operator == "=="))
        }
        "in" => contains(state, right, left),
        "not in" => contains(state, right, left).map(|is_found| !is_found),
        _ if left.is_none() || kind(left) != kind(right) => Err(refusal(operator, left, right)),
        _ => {
            check_order(operator, left, right)?;
            Ok(match operator {
                "<" => left < right,
                "<=" => left <= right,
                ">" => left > right,
                _ => left >= right,
            })
        }
    }
}

fn kind(value: &Value) -> String {
    match value.kind() {
        ValueKind::None => "null".to_owned(),
        ValueKind::Seq | ValueKind::Iterable => "a list".to_owned(),
        other => format!("a {other}"),
    }
}

/// The number or the boolean, if the other of the two is text.
fn beside_text<'a>(left: &'a Value, right: &'a Value) -> Option<&'a Value> {
    let is_scalar = |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool);
    let pairs = [(left, right), (right, left)].into_iter();
    pairs.filter(|(text, _)| text.as_str().is_some()).map(|(_, other)| other).find(|v| is_scalar(v))
}

fn is_mismatch(left: &Value, right: &Value) -> bool {
    beside_text(left, right).is_some()
}

fn refusal(operator: &str, left: &Value, right: &Value) -> Error {
    let advice = match beside_text(left, right).map(Value::kind) {
        Some(ValueKind::Bool) => "; write true or false without quotes, or convert with `| bool`",
        Some(_) => "; convert one side with `| int`, `| float` or `| string`",
        None => "",
    };
    invalid(format!("`{operator}` cannot compare {} with {}{advice}", kind(left), kind(right)))
}

fn check_comparable(operator: &str, left: &Value, right: &Value) -> Result<(), Error> {
    if is_mismatch(left, right) { Err(refusal(operator, left, right)) } else { Ok(()) }
}

/// Within lists and objects, a field may well be a number in one and a word in the other. There,
/// only a text that spells the value beside it is refused.
fn equal(state: &State, operator: &str, left: &Value, right: &Value) -> Result<bool, Error> {
    state.consume_fuel(1)?;
    match (left.kind(), right.kind()) {
        (ValueKind::Seq | ValueKind::Iterable, ValueKind::Seq | ValueKind::Iterable) => {
            let mut others = right.try_iter()?;
            for item in left.try_iter()? {
                match others.next() {
                    Some(other) if equal(state, operator, &item, &other)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(others.next().is_none())
        }
        (ValueKind::Map, ValueKind::Map) if left.len() == right.len() => {
            for key in left.try_iter()? {
                if !equal(state, operator, &maybe(left, &key), &maybe(right, &key))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ if is_mismatch(left, right) && spell_the_same(left, right) => {
            Err(refusal(operator, left, right))
        }
        _ => {
            state.consume_fuel(left.as_str().map_or(0, str::len) as u64 / 64)?;
            Ok(left == right)
        }
    }
}

fn spell_the_same(left: &Value, right: &Value) -> bool {
    let [left, right] = [left, right].map(|value| value.to_string().to_lowercase());
    left == right || left.parse::<f64>().is_ok_and(|number| right.parse() == Ok(number))
}

/// A list may mix kinds, as `[0, 'none']` does. It is refused only if it lacks the value, and either
/// spells it in another kind or has nothing of its kind.
fn contains(state: &State, container: &Value, wanted: &Value) -> Result<bool, Error> {
    match container.kind() {
        ValueKind::String => {
            check_comparable("in", wanted, container)?;
            tests::is_in(state, wanted, container)
        }
        ValueKind::Map if !maybe(container, wanted).is_undefined() => Ok(true),
        ValueKind::Map => match container.try_iter()?.next() {
            Some(key) => check_comparable("in", wanted, &key).map(|()| false),
            None => Ok(false),
        },
        ValueKind::Seq | ValueKind::Iterable => {
            let (mut mismatch, mut twin, mut has_alike) = (None, None, false);
            for item in container.try_iter()? {
                if is_mismatch(wanted, &item) {
                    state.consume_fuel(1)?;
                    twin = twin.or_else(|| spell_the_same(wanted, &item).then(|| item.clone()));
                    mismatch = Some(item);
                } else if equal(state, "in", wanted, &item)? {
                    return Ok(true);
                } else {
                    has_alike |= item.kind() == wanted.kind();
                }
            }
            let doubt = twin.or(mismatch.filter(|_| !has_alike));
            doubt.map_or(Ok(false), |item| Err(refusal("in", wanted, &item)))
        }
        _ => Err(invalid(format!("`in` cannot look into {}", kind(container)))),
    }
}

/// Long numbers are text, and the order of their letters is that of their values only if both have
/// as many digits before the point.
fn check_order(operator: &str, left: &Value, right: &Value) -> Result<(), Error> {
    let Some((left, right)) = left.as_str().zip(right.as_str()) else { return Ok(()) };
    let Some(long) = [left, right].into_iter().find(|text| is_long_amount(text)) else {
        return Ok(());
    };
    let whole_digits = |text: &str| {
        (!text.contains(['-', '+', 'e', 'E'])).then(|| text.find('.').unwrap_or(text.len()))
    };
    let are_aligned = whole_digits(left).is_some_and(|count| whole_digits(right) == Some(count));
    if number::is_number(left) && number::is_number(right) && !are_aligned {
        return Err(kept_as_text(operator, long));
    }
    Ok(())
}

/// Holds each item, or its `attribute`, against the last one before it that was not null.
fn check_sortable(
    state: &State,
    filter: &str,
    items: &Value,
    options: &Kwargs,
    is_refused: fn(&Value, &Value) -> bool,
) -> Result<(), Error> {
    let attribute = options.peek::<Value>("attribute").ok();
    let paths = attribute.map_or(String::new(), |attribute| attribute.to_string());
    for path in paths.split(',') {
        let mut previous: Option<Value> = None;
        for item in items.try_iter()? {
            state.consume_fuel(1)?;
            let parts = path.trim().split('.').filter(|part| !part.is_empty());
            let key = parts.fold(item, |parent, part| {
                maybe(&parent, &part.parse::<usize>().map_or_else(|_| part.into(), Value::from))
            });
            if let Some(previous) = &previous {
                if is_refused(previous, &key) {
                    return Err(refusal(filter, previous, &key));
                }
                check_order(filter, previous, &key)?;
            }
            if previous.is_none() || !(key.is_none() || key.is_undefined()) {
                previous = Some(key);
            }
        }
    }
    Ok(())
}
