//! Conversions and arithmetic that never drop a digit unless they are asked to.
//!
//! A [long](number) number reaches an expression as text. `| int` reads one of up to 128 bits, and
//! `| round` shortens a decimal.

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use skep_protocol::{number, text};

use super::eval::invalid;

/// The filters that make a number of a text.
pub(super) const CONVERSIONS: [&str; 4] = ["int", "float", "round", "fromjson"];

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.add_filter("int", int);
    jinja.add_filter("float", float);
    jinja.add_filter("round", round);
    jinja.add_filter("_operand", operand);
}

/// A text such as `12e4567`, which is beyond any double, is more likely a hash than an amount.
pub(super) fn is_long_amount(text: &str) -> bool {
    number::is_long(text) && text.parse().is_ok_and(f64::is_finite)
}

pub(super) fn kept_as_text(operator: &str, long: &str) -> Error {
    invalid(format!(
        "`{operator}` cannot use {}, which is kept as text because a number would lose some of its \
         digits; convert it with `| int`, shorten it with `| round(2)`, or join it with `~`",
        text::head(long, 80)
    ))
}

/// Jinja's own goes through a double for a decimal, and stops at the largest integer that it has.
fn int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    options: Kwargs,
) -> Result<Value, Error> {
    let is_decimal = base.or(options.peek("base").ok()).is_none_or(|base| base == 10);
    let written = value.as_str().filter(|text| is_decimal && number::is_number(text));
    let too_large = || {
        let digits = text::head(&value.to_string(), 80);
        invalid(format!("{digits} is too large for `int`; pass it on as it is"))
    };
    let value = match written {
        Some(text) if text.contains(['e', 'E']) && number::is_long(text) => return Err(too_large()),
        Some(text) if !text.contains(['e', 'E']) => match text.split('.').next() {
            None | Some("" | "-" | "+") => Value::from(0),
            Some(whole) => whole.parse::<i128>().map_err(|_| too_large())?.into(),
        },
        _ => value.clone(),
    };
    let whole = filters::int(state, &value, default, base, options)
        .map_err(|why| unreadable(&value, why))?;
    if [i128::MIN, i128::MAX].map(Value::from).contains(&whole) && !value.is_integer() {
        return Err(too_large());
    }
    Ok(whole)
}

fn float(
    state: &State,
    value: &Value,
    default: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    if value.is_integer() || value.as_str().is_some() {
        let written = value.to_string();
        let is_whole = !written.contains(['.', 'e', 'E']);
        if number::is_long(&if is_whole { format!("{written}.0") } else { written.clone() }) {
            return Err(invalid(format!(
                "`float` would lose digits of {}; convert it with `| int`, or shorten it with \
                 `| round(2)`",
                text::head(&written, 80)
            )));
        }
    }
    filters::float(state, value, default, options).map_err(|why| unreadable(value, why))
}

/// Jinja's own words for a text that is no number do not show the text.
fn unreadable(value: &Value, why: Error) -> Error {
    match value.as_str() {
        Some(written) if why.kind() == ErrorKind::InvalidOperation => invalid(format!(
            "`{}` is not a number like 1234.5, with no unit and no commas",
            text::head(written, 80)
        )),
        _ => why,
    }
}

/// Unlike Jinja's own, this reads text, if all the digits that are asked for fit a double.
fn round(
    value: Value,
    precision: Option<i32>,
    method: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let written = value.as_str().filter(|text| number::is_number(text));
    let Some((written, double)) = written.and_then(|text| Some((text, text.parse::<f64>().ok()?)))
    else {
        return filters::round(value, precision, method, options);
    };
    let places = precision.or(options.peek("precision").ok()).unwrap_or(0);
    if double.abs() * 10_f64.powi(places) >= 10_f64.powi(number::SAFE_DIGITS as i32) {
        return Err(invalid(format!(
            "{} to {places} places has more digits than the {} that a decimal holds",
            text::head(written, 80),
            number::SAFE_DIGITS
        )));
    }
    filters::round(double.into(), precision, method, options)
}

/// Passes on an operand of `+` or `*`, which would join or repeat a long number as the text it is.
fn operand(value: Value, operator: &str) -> Result<Value, Error> {
    match value.as_str().filter(|text| is_long_amount(text)) {
        Some(long) => Err(kept_as_text(operator, long)),
        None => Ok(value),
    }
}
