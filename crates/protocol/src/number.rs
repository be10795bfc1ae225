//! Which written numbers a JSON value can hold without losing a digit.
//!
//! A value holds an integer of up to 64 bits, and a decimal that is the printed form of a double.
//! Any other number is *long*, and is kept as the text that it was written as.

use serde_json::{Number, Value};

/// Every decimal of so many significant digits survives a trip through a double.
pub const SAFE_DIGITS: usize = f64::DIGITS as usize;

/// Whether the text is a decimal number: a sign, digits with an optional point, and an exponent.
pub fn is_number(text: &str) -> bool {
    // The parser also takes `inf` and `NaN`.
    text.bytes().all(is_part) && text.parse::<f64>().is_ok()
}

pub(crate) fn is_part(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
}

/// Whether the text is a number that would lose digits as a JSON value.
pub fn is_long(text: &str) -> bool {
    let is_short = text.len() <= SAFE_DIGITS && !text.contains(['e', 'E']);
    !is_short && is_number(text) && exact(text).is_none()
}

/// The value of a written number, which is the text itself if the number is long.
pub fn parse(text: &str) -> Option<Value> {
    is_number(text).then(|| exact(text).map_or_else(|| text.into(), Value::Number))
}

/// The long numbers that stand anywhere in a text.
pub fn find_long(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !u8::try_from(c).is_ok_and(is_part));
    words.map(|word| word.trim_end_matches('.')).filter(|word| is_long(word))
}

/// The digits of a written number, without its exponent and the zeros at either end.
pub fn significant_digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    String::from_iter(mantissa.chars().filter(char::is_ascii_digit)).trim_matches('0').to_owned()
}

fn exact(text: &str) -> Option<Number> {
    if !text.contains(['.', 'e', 'E']) {
        return Number::from_i128(text.parse().ok()?);
    }
    let double: f64 = text.parse().ok()?;
    let (number, digits) = (Number::from_f64(double)?, significant_digits(text));
    // Programs print a double in its shortest form, or with 17 digits as C's `%.17g` does.
    let is_printed = (double.is_normal() && digits.len() <= SAFE_DIGITS)
        || digits == significant_digits(&number.to_string())
        || digits == significant_digits(&format!("{double:.16e}"));
    is_printed.then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_64_bits_and_printed_doubles_are_numbers() {
        for text in [
            "18446744073709551615",
            "-9223372036854775808",
            "0.30000000000000004",
            "0.10000000000000001",
            "2.50000000000000000000",
            "0.000000000000000000",
            "1.7976931348623157e308",
            "5e-324",
            "1E+22",
        ] {
            assert!(!is_long(text) && parse(text).is_some_and(|value| value.is_number()), "{text}");
        }
    }

    #[test]
    fn any_other_number_keeps_its_text() {
        for text in [
            "18446744073709551616",
            "-9223372036854775809",
            "100000000000000000000",
            "9007199254740993.0",
            "99999999999999.99",
            "0.1000000000000000000001",
            "3.3333333333333333",
            "1e400",
            "1e-400",
        ] {
            assert!(is_long(text), "{text}");
            assert_eq!(parse(text), Some(text.into()));
        }
        assert_eq!(["inf", "NaN", "", "1-2", "1,5"].map(parse), [const { None }; 5]);
    }

    #[test]
    fn fuzz_printed_doubles() {
        let mut bits = 1_u64;
        for _ in 0..20_000 {
            bits = bits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let double = f64::from_bits(bits);
            if let Some(number) = Number::from_f64(double) {
                for text in [number.to_string(), format!("{double:.16e}")] {
                    assert_eq!(parse(&text), Some(double.into()), "{text}");
                }
            }
        }
    }
}
