//! Reads the JSON that users, agents and services write. What skep wrote itself needs none of this.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::number;

/// Parses JSON without losing a digit: a [long](number) number becomes text.
pub fn read<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    serde_json::from_slice(&quote_long_numbers(json.as_ref()))
}

/// The first half of [`read`], for JSON that a library is going to parse. It copies nothing unless
/// there is a long number, and never makes JSON of what was not.
pub fn quote_long_numbers(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut copied, mut at) = (Vec::new(), 0, 0);
    while let Some(&byte) = json.get(at) {
        let rest = &json[at..];
        let length = match byte {
            b'"' => string_length(rest),
            b'-' | b'0'..=b'9' => {
                let length = rest.iter().take_while(|byte| number::is_part(**byte)).count();
                let (token, after) = rest.split_at(length);
                if is_long_value(token, after) {
                    quoted.extend([&json[copied..at], b"\"", token, b"\""].concat());
                    copied = at + length;
                }
                length
            }
            _ => 1,
        };
        at += length;
    }
    if quoted.is_empty() {
        return json.into();
    }
    quoted.extend_from_slice(&json[copied..]);
    quoted.into()
}

/// The length of the string with which `json` starts, with its quotes.
fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    json.len()
}

fn is_long_value(token: &[u8], after: &[u8]) -> bool {
    str::from_utf8(token).is_ok_and(number::is_long)
        && !after.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<de::IgnoredAny>(token).is_ok()
}

/// Like [`read`], for what a person may have typed: it also refuses an object that has a key twice,
/// of whose values only the last would count.
pub fn read_strictly<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    let json = quote_long_numbers(json.as_ref());
    serde_json::from_slice::<UniqueKeys>(&json)?;
    serde_json::from_slice(&json)
}

/// Any value in which no object repeats a key.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! scalars_have_no_keys {
    ($($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_have_no_keys!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                let key = crate::text::head(&key, 80);
                return Err(de::Error::custom(format!("the key `{key}` is repeated")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_long_numbers_outside_strings_become_text() {
        let text = r#"{"a\\": [-123456789012345678901,1e400], "b": "\" 123456789012345678901",
            "c": 0.10000000000000001, "d": true, "e": 0.12345678901234567890}"#;
        let expected = json!({
            "a\\": ["-123456789012345678901", "1e400"], "b": "\" 123456789012345678901",
            "c": 0.1, "d": true, "e": "0.12345678901234567890",
        });
        assert_eq!(read::<Value>(text).unwrap(), expected);
        assert!(matches!(quote_long_numbers(b"[1.5, 18446744073709551615]"), Cow::Borrowed(_)));
    }

    #[test]
    fn what_is_not_json_stays_so() {
        for text in [
            "{123456789012345678901: 1}",
            "0123456789012345678901",
            "123456789012345678901.",
            "123456789012345678901x",
            "\"open\\",
        ] {
            assert!(read::<Value>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_strict_reading_refuses_a_repeated_key_at_any_depth() {
        let why = read_strictly::<Value>(r#"[{"a": {"n": 1, "\u006e": 2}}]"#).unwrap_err();
        assert!(why.to_string().starts_with("the key `n` is repeated"), "{why}");
        assert_eq!(read_strictly::<Value>(r#"{"n": {"n": 1}}"#).unwrap(), json!({"n": {"n": 1}}));
    }
}
