//! Strategies for proptest that damage well-formed inputs, for the tests of skep's parsers.
//!
//! A test's cases are the same on every run, and one that fails is shrunk. `SKEP_FUZZ_SCALE`
//! multiplies their number.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

/// A pattern for what tends to break the handling of text.
const PIECES: &str = r#"[ \n\t\x00\u{feff}\u{202e}\u{200b}éİß語🐝/:,*=@%\\'"\[\]{}<0-]?|\r\n|\x1b\[|//|\.\.|::|\$\{\{|\}\}|-1|1e999|0\.0000001|4294967296|9223372036854775807|18446744073709551615|9{23}"#;

/// Runs `test` on so many values, and panics with the simplest one that fails it.
pub fn check<S: Strategy>(cases: u32, strategy: S, test: impl FnMut(S::Value)) {
    let scale =
        std::env::var("SKEP_FUZZ_SCALE").map_or(1, |scale| scale.parse().expect("a whole number"));
    let config = ProptestConfig {
        cases: cases * scale,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let test = RefCell::new(test);
    let run = |value| {
        test.borrow_mut()(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, run).unwrap_or_else(|why| panic!("{why}"));
}

/// One of the samples, with a few short spans repeated, or replaced by pieces or by parts of the others.
pub fn text(samples: &[impl AsRef<str>]) -> BoxedStrategy<String> {
    let samples = select(Vec::from_iter(samples.iter().map(|sample| sample.as_ref().to_owned())));
    let borrowed =
        (samples.clone(), span()).prop_map(|(other, at)| other[within(&other, at)].to_owned());
    (samples, edits(prop_oneof![pieces(), borrowed]))
        .prop_map(|(text, edits)| edit(text, edits))
        .boxed()
}

/// Damaged text as bytes, which now and then are no longer UTF-8.
pub fn bytes(samples: &[impl AsRef<str>]) -> BoxedStrategy<Vec<u8>> {
    let stray = proptest::option::weighted(0.125, (any::<Index>(), 128u8..));
    let insert = |(text, stray): (String, Option<(Index, u8)>)| {
        let mut bytes = text.into_bytes();
        if let Some((at, byte)) = stray {
            bytes.insert(at.index(bytes.len() + 1), byte);
        }
        bytes
    };
    (text(samples), stray).prop_map(insert).boxed()
}

/// The sample with up to two of its parts changed, or taken from the `others`.
pub fn json(sample: Value, others: &[Value]) -> BoxedStrategy<Value> {
    let path = || vec(any::<Index>(), 0..6);
    let other = (select(others.to_vec()), path())
        .prop_map(|(mut other, path)| part(&mut other, &path).take());
    let edges = json!([
        null,
        true,
        "",
        [],
        {},
        0,
        1,
        -1,
        0.5,
        1e-9,
        1e300,
        -1e300,
        u32::MAX,
        i64::MAX,
        i64::MIN,
        u64::MAX
    ]);
    let edge = select(edges.as_array().cloned().unwrap_or_default());
    let change = (path(), prop_oneof![other, edge], 0..8u8, edits(pieces()));
    let apply = move |changes: Vec<(Vec<Index>, Value, u8, _)>| {
        let mut value = sample.clone();
        for (path, other, way, edits) in changes {
            let part = part(&mut value, &path);
            *part = match (part.take(), other, way) {
                (Value::String(text), _, 2..) => edit(text, edits).into(),
                (Value::Bool(flag), _, 2..) => (!flag).into(),
                (Value::Array(items), _, 2..4) => {
                    std::iter::repeat_n(items, 40).flatten().collect()
                }
                (Value::Array(items), other, 4..) => items.into_iter().chain([other]).collect(),
                (Value::Object(fields), Value::Object(more), 2..) => {
                    fields.into_iter().chain(more).collect()
                }
                (Value::Object(fields), _, 2..) => {
                    let kept = fields.into_iter().zip(0..).filter(|(_, at)| at % 6 != way - 2);
                    kept.map(|(field, _)| field).collect()
                }
                (_, other, _) => other,
            };
        }
        value
    };
    vec(change, 0..3).prop_map(apply).boxed()
}

/// Any of the samples, changed in that way.
pub fn any_json(samples: &[Value]) -> BoxedStrategy<Value> {
    proptest::strategy::Union::new(samples.iter().map(|sample| json(sample.clone(), samples)))
        .boxed()
}

/// Where a span starts, and how many bytes it has at most.
type Span = (Index, usize);
/// A span, and either how often it is repeated or what takes its place.
type Edit = (Span, Result<String, usize>);

fn pieces() -> impl Strategy<Value = String> {
    proptest::string::string_regex(PIECES).expect("the pattern is sound")
}

fn span() -> impl Strategy<Value = Span> {
    (any::<Index>(), prop_oneof![0..2usize, 0..5usize, 0..25usize])
}

fn within(text: &str, (start, length): Span) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(start.index(text.len() + 1));
    start..text.floor_char_boundary(start + length)
}

fn edits(new: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<Edit>> {
    vec((span(), proptest::result::maybe_ok_weighted(0.875, new, select(&[2, 70, 600][..]))), 1..4)
}

fn edit(mut text: String, edits: Vec<Edit>) -> String {
    for (span, new) in edits {
        let span = within(&text, span);
        let new = new.unwrap_or_else(|times| text[span.clone()].repeat(times));
        text.replace_range(span, &new);
    }
    text
}

/// Follows a path into a value, as far as that has parts.
fn part<'a>(value: &'a mut Value, path: &[Index]) -> &'a mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len()));
    let (Some(count @ 1..), [at, rest @ ..]) = (count, path) else { return value };
    match value {
        Value::Array(items) => part(&mut items[at.index(count)], rest),
        Value::Object(fields) => {
            part(fields.values_mut().nth(at.index(count)).expect("it has so many"), rest)
        }
        leaf => leaf,
    }
}
