//! Reads the JSON that users, agents and services write. What skep wrote itself needs none of this.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::number;

/// Parses JSON without losing a digit: a [long](number) number becomes text. Half of a
/// surrogate pair, which JavaScript leaves where it cuts an emoji, becomes U+FFFD.
pub fn read<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    serde_json::from_slice(&mend(json.as_ref()))
}

/// The first half of [`read`], for JSON that a library is going to parse. It copies nothing unless
/// there is something to mend, and never makes JSON of what was not.
pub fn mend(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut copied, mut at) = (Vec::new(), 0, 0);
    while let Some(&byte) = json.get(at) {
        let rest = &json[at..];
        let length = match byte {
            b'"' => {
                let (length, halves) = scan_string(rest);
                for half in halves {
                    quoted.extend([&json[copied..at + half], br"\ufffd"].concat());
                    copied = at + half + ESCAPE_BYTES;
                }
                length
            }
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

/// The length of an escape such as `\ud83d`.
const ESCAPE_BYTES: usize = 6;

/// The length of the string with which `json` starts, with its quotes, and where in it the escapes
/// of unpaired surrogates are.
fn scan_string(json: &[u8]) -> (usize, Vec<usize>) {
    let unit = |at: usize| {
        let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut at, mut halves) = (1, Vec::new());
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if json[at] == b'"' {
            return (at + 1, halves);
        }
        at += match unit(at) {
            Some(0xD800..0xDC00) if matches!(unit(at + ESCAPE_BYTES), Some(0xDC00..0xE000)) => {
                2 * ESCAPE_BYTES
            }
            Some(0xD800..0xE000) => {
                halves.push(at);
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    (json.len(), halves)
}

fn is_long_value(token: &[u8], after: &[u8]) -> bool {
    str::from_utf8(token).is_ok_and(number::is_long)
        && !after.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<de::IgnoredAny>(token).is_ok()
}

/// Like [`read`], for what a person may have typed: it also refuses an object that has a key twice,
/// of whose values only the last would count.
pub fn read_strictly<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    let json = mend(json.as_ref());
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
    fn half_an_emoji_becomes_a_replacement_character() {
        let texts: Vec<String> =
            read(r#"["a\ud83d", "\ude00\ud83d\ude00\ud83d\n", "\\ud83d"]"#).unwrap();
        assert_eq!(texts, ["a\u{fffd}", "\u{fffd}😀\u{fffd}\n", r"\ud83d"]);
    }

    #[test]
    fn only_long_numbers_outside_strings_become_text() {
        let text = r#"{"a\\": [-123456789012345678901,1e400], "b": "\" 123456789012345678901",
            "c": 0.10000000000000001, "d": true, "e": 0.12345678901234567890}"#;
        let expected = json!({
            "a\\": ["-123456789012345678901", "1e400"], "b": "\" 123456789012345678901",
            "c": 0.1, "d": true, "e": "0.12345678901234567890",
        });
        assert_eq!(read::<Value>(text).unwrap(), expected);
        assert!(matches!(mend(b"[1.5, 18446744073709551615]"), Cow::Borrowed(_)));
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
