//! Users' own JSON values: their limits, size and identity.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// A user's value, shared rather than copied between the steps that read it.
pub type Data = Arc<Value>;

/// The largest value, as compact JSON.
pub const MAX_BYTES: usize = 16 << 20;

/// The deepest nesting. JSON parsers stop at 128 levels, and a value travels inside envelopes.
pub const MAX_DEPTH: usize = 100;

/// The longest line on a wire. An ASCII-only encoder can triple a value of the largest size.
pub const MAX_LINE_BYTES: usize = 3 * MAX_BYTES + (64 << 10);

/// The integers that a double holds, and tells from their neighbours.
pub const DOUBLE_INTEGERS: RangeInclusive<i128> = -(1 << 53) + 1..=(1 << 53) - 1;

/// A value past one of the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Oversize {
    #[error("the value is larger than the limit of 16 MiB; write it to a file and pass the path")]
    Bytes,
    #[error("the value is nested deeper than the limit of {MAX_DEPTH} levels")]
    Depth,
}

/// Checks a value against the limits, and returns its size.
pub fn measure(value: &Value) -> Result<usize, Oversize> {
    if !fits_depth(value, MAX_DEPTH) {
        return Err(Oversize::Depth);
    }
    Some(size(value)).filter(|&bytes| bytes <= MAX_BYTES).ok_or(Oversize::Bytes)
}

fn fits_depth(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|v| fits_depth(v, levels - 1)),
        Value::Object(map) => levels > 0 && map.values().all(|v| fits_depth(v, levels - 1)),
        _ => true,
    }
}

/// The length of a value as compact JSON.
pub fn size(value: &Value) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("counting cannot fail");
    counter.0
}

/// One of skep's own types as JSON.
pub fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("skep's types have only string keys")
}

/// A hash that is equal for equal values, whatever the order of their keys.
pub fn digest(value: impl Serialize) -> String {
    let mut value = json(value);
    value.sort_all_objects();
    hash(&value.to_string())
}

/// The first 128 bits of the text's SHA-256, in hex.
pub fn hash(text: &str) -> String {
    sha256(text)[..32].to_owned()
}

/// The text's SHA-256, in hex.
pub fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// A value as it appears inside a longer string: text as it is, anything else as JSON.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The kind of a value, with its article, for error messages.
pub fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// Undoes what Protocol Buffers do to JSON, which have only one kind of number: 2.0 becomes 2.
pub fn with_integers(value: Value) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Array(items) => items.into_iter().map(with_integers).collect(),
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, with_integers(v))).collect(),
        _ => match value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < EXACT) {
            Some(whole) => (whole as i64).into(),
            None => value,
        },
    }
}

/// Turns each integer beyond `range` into text, for a reader that cannot hold it exactly.
pub fn with_integers_in(value: Value, range: &RangeInclusive<i128>) -> Value {
    let convert = |part| with_integers_in(part, range);
    match value {
        Value::Array(items) => items.into_iter().map(convert).collect(),
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, convert(v))).collect(),
        Value::Number(number) if number.as_i128().is_some_and(|whole| !range.contains(&whole)) => {
            number.to_string().into()
        }
        _ => value,
    }
}

/// An object, less its fields that are null.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Every string within a value, at any depth. The names of fields are not among them.
pub fn strings(value: &mut Value) -> Box<dyn Iterator<Item = &mut String> + '_> {
    match value {
        Value::String(text) => Box::new(std::iter::once(text)),
        Value::Array(items) => Box::new(items.iter_mut().flat_map(strings)),
        Value::Object(fields) => Box::new(fields.values_mut().flat_map(strings)),
        _ => Box::new(std::iter::empty()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_digest_ignores_the_order_of_keys_but_not_of_items() {
        assert_eq!(digest(json!([{"a": 1, "b": 2}])), digest(json!([{"b": 2, "a": 1}])));
        assert_ne!(digest(json!([1, 2])), digest(json!([2, 1])));
    }

    #[test]
    fn the_limits_are_inclusive() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(measure(&nested(MAX_DEPTH)), Ok(2 * MAX_DEPTH + 1));
        assert_eq!(measure(&nested(MAX_DEPTH + 1)), Err(Oversize::Depth));
        assert_eq!(measure(&json!("x".repeat(MAX_BYTES - 2))), Ok(MAX_BYTES));
        assert_eq!(measure(&json!("x".repeat(MAX_BYTES - 1))), Err(Oversize::Bytes));
    }
}
