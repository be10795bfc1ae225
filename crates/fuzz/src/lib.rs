//! Seeded mutation of well-formed inputs, for the tests of skep's parsers.
//!
//! A test's rounds are the same on every run. `SKEP_FUZZ_SCALE` multiplies their number.

use fastrand::Rng;
use serde_json::{Value, json};

/// What tends to break the handling of text.
const PIECES: [&str; 44] = [
    "",
    " ",
    "\n",
    "\r\n",
    "\t",
    "\0",
    "\u{1b}[",
    "\u{feff}",
    "\u{202e}",
    "\u{200b}",
    "é",
    "İ",
    "ß",
    "語",
    "🐝",
    "/",
    "//",
    "..",
    ":",
    "::",
    ",",
    "*",
    "=",
    "-",
    "@",
    "%",
    "\\",
    "'",
    "\"",
    "[",
    "]",
    "{",
    "}",
    "${{",
    "}}",
    "<",
    "0",
    "-1",
    "1e999",
    "0.0000001",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999999",
];

/// Runs `round` so many times. If one panics, its seed and its last input are printed.
pub fn rounds(count: u64, mut round: impl FnMut(&mut Mutator)) {
    let scale =
        std::env::var("SKEP_FUZZ_SCALE").map_or(1, |scale| scale.parse().expect("a whole number"));
    for seed in 0..count * scale {
        round(&mut Mutator { dice: Rng::with_seed(seed), seed, last: String::new() });
    }
}

pub struct Mutator {
    pub dice: Rng,
    seed: u64,
    last: String,
}

impl Drop for Mutator {
    #[expect(clippy::print_stderr, reason = "it adds to a failed test's output")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "in the round with seed {}, whose last input was {:.4000}",
                self.seed, self.last
            );
        }
    }
}

impl Mutator {
    pub fn pick<'a, T>(&mut self, from: &'a [T]) -> &'a T {
        &from[self.dice.usize(..from.len())]
    }

    /// One of the samples, with a few edits and parts of the others.
    pub fn text(&mut self, samples: &[impl AsRef<str>]) -> String {
        let mut text = Vec::from_iter(self.pick(samples).as_ref().chars());
        for _ in 0..self.dice.u8(1..4) {
            let span = self.span(text.len());
            let new: String = match self.dice.u8(..8) {
                0 => String::from_iter(&text[span.clone()]).repeat(*self.pick(&[2, 70, 600])),
                1..4 => (*self.pick(&PIECES)).into(),
                _ => {
                    let other = Vec::from_iter(self.pick(samples).as_ref().chars());
                    other[self.span(other.len())].iter().collect()
                }
            };
            text.splice(span, new.chars());
        }
        self.last = text.into_iter().collect();
        self.last.clone()
    }

    /// The same, and now and then no longer UTF-8.
    pub fn bytes(&mut self, samples: &[impl AsRef<str>]) -> Vec<u8> {
        let mut bytes = self.text(samples).into_bytes();
        if self.dice.u8(..8) == 0 {
            bytes.insert(self.dice.usize(..=bytes.len()), self.dice.u8(128..));
        }
        bytes
    }

    /// The sample with a few of its parts changed, or taken from the `others`.
    pub fn json(&mut self, sample: &Value, others: &[Value]) -> Value {
        let mut value = sample.clone();
        for _ in 0..self.dice.u8(..3) {
            let mut other = self.pick(others).clone();
            let other = self.part(&mut other).take();
            let part = self.part(&mut value);
            *part = self.changed(part.take(), other);
        }
        self.last = value.to_string();
        value
    }

    fn span(&mut self, length: usize) -> std::ops::Range<usize> {
        let (start, longest) = (self.dice.usize(..=length), *self.pick(&[0, 1, 4, 24]));
        start..length.min(start + self.dice.usize(..=longest))
    }

    fn part<'a>(&mut self, value: &'a mut Value) -> &'a mut Value {
        let count = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len()));
        let Some(count @ 1..) = count.filter(|_| self.dice.u8(..6) > 0) else { return value };
        let at = self.dice.usize(..count);
        match value {
            Value::Array(items) => self.part(&mut items[at]),
            Value::Object(fields) => {
                self.part(fields.values_mut().nth(at).expect("it has so many"))
            }
            leaf => leaf,
        }
    }

    fn changed(&mut self, value: Value, other: Value) -> Value {
        match (value, other, self.dice.u8(..8)) {
            (_, other, 0) => other,
            (_, _, 1) => {
                self.pick(&[json!(null), json!(true), json!(""), json!([]), json!({})]).clone()
            }
            (Value::String(text), Value::String(other), 2..4) => self.text(&[text, other]).into(),
            (Value::String(text), ..) => self.text(&[text]).into(),
            (Value::Bool(flag), ..) => (!flag).into(),
            (Value::Array(items), _, 2..4) => std::iter::repeat_n(items, 40).flatten().collect(),
            (Value::Array(items), other, _) => items.into_iter().chain([other]).collect(),
            (Value::Object(fields), Value::Object(more), 2..6) => {
                fields.into_iter().chain(more).collect()
            }
            (Value::Object(fields), ..) => {
                fields.into_iter().filter(|_| self.dice.u8(..4) > 0).collect()
            }
            (Value::Number(_) | Value::Null, ..) => {
                let edges = json!([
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
                edges[self.dice.usize(..11)].clone()
            }
        }
    }
}
