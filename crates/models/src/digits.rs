//! Keeps the digits of long numbers in a tool call's arguments, which genai parses into doubles.

use serde_json::Value;
use skep_protocol::{json, number};

use crate::{Part, Prompt, ToolCall, Turn};

/// Reads each call's arguments anew where the response has them as text, as OpenAI's has. Where it
/// has them as an object, the digits are gone, so this returns a flaw for the model to mend.
pub(crate) fn restore(parts: &mut [Part], body: &Value, prompt: &Prompt) -> Option<String> {
    let mut written = written_arguments(body);
    for part in parts {
        let Part::Call(ToolCall { name, args, .. }) = part else { continue };
        if let Some(exact) = written.next().and_then(|text| json::read(text.as_str()?).ok()) {
            *args = exact;
        } else if let Some(rounded) = find_rounded(args, prompt) {
            return Some(format!(
                "no tool was called: a number near {rounded:e} in the arguments for `{name}` has \
                 too many digits to arrive whole; write it as a string, or with fewer digits"
            ));
        }
    }
    None
}

/// The arguments of each call in turn, in the Chat Completions API or the Responses API.
fn written_arguments(body: &Value) -> impl Iterator<Item = &Value> {
    let calls = body["choices"][0]["message"]["tool_calls"].as_array().into_iter().flatten();
    let items = body["output"].as_array().into_iter().flatten();
    let items = items.filter(|item| item["type"] == "function_call");
    calls.map(|call| &call["function"]).chain(items).map(|call| &call["arguments"])
}

/// A double that was an integer over 64 bits, or that a long number in the prompt rounds to.
fn find_rounded(args: &Value, prompt: &Prompt) -> Option<f64> {
    let mut doubles = Vec::new();
    collect_doubles(args, &mut doubles);
    if doubles.is_empty() {
        return None;
    }
    let shown = prompt.turns.iter().filter(|turn| !matches!(turn, Turn::Model(_)));
    let shown = Vec::from_iter(shown.map(Turn::transcript).chain(prompt.system.clone())).join("\n");
    let copies = Vec::from_iter(number::find_long(&shown).flat_map(str::parse::<f64>));
    doubles.into_iter().find(|double| {
        let digits = number::significant_digits(&double.to_string()).len();
        copies.contains(double)
            || (double.abs() >= i64::MAX as f64 && digits >= number::SAFE_DIGITS)
    })
}

fn collect_doubles(value: &Value, doubles: &mut Vec<f64>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_doubles(item, doubles)),
        Value::Object(fields) => fields.values().for_each(|item| collect_doubles(item, doubles)),
        _ => doubles.extend(value.as_f64().filter(|_| value.is_f64())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(args: &str) -> [Part; 1] {
        let args = serde_json::from_str(args).expect("it is JSON");
        [Part::Call(ToolCall { id: "1".into(), name: "pay".into(), args })]
    }

    #[test]
    fn the_responses_api_gives_every_digit() {
        let written = r#"{"id": 123456789012345678901}"#;
        let items =
            json!([{ "type": "reasoning" }, { "type": "function_call", "arguments": written }]);
        let mut parts = call(written);
        assert_eq!(restore(&mut parts, &json!({ "output": items }), &Prompt::default()), None);
        assert_eq!(parts, call(r#"{"id": "123456789012345678901"}"#));
    }

    #[test]
    fn arguments_that_were_rounded_on_the_way_go_back_to_the_model() {
        let asked = Turn::User("Pay 1.000000000000000001.".into());
        let prompt = Prompt { turns: vec![asked], ..Prompt::default() };
        for (args, is_flawed) in [
            (r#"{"ids": [123456789012345678901]}"#, true),
            (r#"{"sum": 1.000000000000000001}"#, true),
            (
                r#"{"sum": 0.30000000000000004, "atoms": 6.022e23, "id": 18446744073709551615}"#,
                false,
            ),
        ] {
            assert_eq!(
                restore(&mut call(args), &json!({}), &prompt).is_some(),
                is_flawed,
                "{args}"
            );
        }
    }
}
