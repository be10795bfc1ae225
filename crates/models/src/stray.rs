//! What stands in a reply's text, and is no part of the answer: reasoning, or a call of a tool.
//!
//! A server lets these through when it does not know the model's own markup.

use serde_json::Value;

use crate::chat::unfenced;

/// How open models begin a call. The name of the tool soon follows.
const CALL_MARKERS: [&str; 10] = [
    "<tool_call>",
    "<tool_use>",
    "<function=",
    "<function_call",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "to=functions.",
];

/// The text after any reasoning. A chat template may have opened the tag itself, so a closing tag
/// on a line of its own is enough. An answer that quotes the tags is left whole.
pub(crate) fn without_reasoning(text: &str) -> &str {
    let is_opened = text.trim_start().starts_with("<think>");
    match text.split_once("</think>") {
        Some((_, answer)) if is_opened => answer.trim_start(),
        Some((before, answer))
            if !before.contains("<think>")
                && !is_quoted(before)
                && (before.is_empty() || before.ends_with('\n'))
                && answer.starts_with('\n') =>
        {
            answer.trim_start()
        }
        None if is_opened => "",
        _ => text,
    }
}

/// Holds the start of a streamed text back for as long as it is, or may be, reasoning.
#[derive(Default)]
pub(crate) struct ThinkingFilter {
    held: String,
    is_past: bool,
}

impl ThinkingFilter {
    pub(crate) fn pass(&mut self, more: String) -> Option<String> {
        if self.is_past {
            return Some(more).filter(|more| !more.is_empty());
        }
        let seen = self.held.floor_char_boundary(self.held.len().saturating_sub("</think>".len()));
        self.held += &more;
        if self.held.trim_start().starts_with("<think>") {
            let end = self.held[seen..].find("</think>")?;
            self.held = self.held[seen + end + "</think>".len()..].trim_start().into();
        }
        self.is_past = !"<think>".starts_with(self.held.trim_start());
        self.is_past.then(|| std::mem::take(&mut self.held))
    }
}

/// Whether what follows this text is in a span or a block of code.
fn is_quoted(before: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default();
    before.matches("```").count() % 2 == 1 || line.matches('`').count() % 2 == 1
}

/// The tool, of those with these names, of which the text is or has a call.
pub(crate) fn written_call<'a>(
    text: &str,
    mut tools: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let last_paragraph = text.trim().rsplit("\n\n").next().unwrap_or_default();
    let as_json = [text, last_paragraph].map(|part| {
        serde_json::from_str::<Value>(unfenced(part)).ok().and_then(|json| name_in_call(&json))
    });
    let marked = CALL_MARKERS.map(|marker| {
        let at = text.find(marker).filter(|at| !is_quoted(&text[..*at]))?;
        Some(&text[at..text.floor_char_boundary(at + 400)])
    });
    tools.find(|tool| {
        as_json.iter().flatten().any(|name| name == tool)
            || marked.iter().flatten().any(|call| call.contains(tool))
    })
}

fn name_in_call(json: &Value) -> Option<String> {
    let call = json.get("tool_calls").unwrap_or(json);
    let call = call.get(0).unwrap_or(call);
    let call = call.get("function").filter(|inner| inner.is_object()).unwrap_or(call);
    ["arguments", "parameters", "args", "input"].iter().find_map(|field| call.get(field))?;
    ["name", "tool", "function"].iter().find_map(|field| call[field].as_str()).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_cut_and_an_answer_about_its_tags_is_not() {
        for text in
            ["<think>Hm.</think>Yes.", "\n<think>\nHm.\n</think>\n\nYes.", "Hm.\n</think>\n\nYes."]
        {
            assert_eq!(without_reasoning(text), "Yes.");
        }
        for text in [
            "It stands between <think> and </think>\nas a rule.",
            "Cut at `</think>`.",
            "The last tag is </think>\nas a rule.",
            "```\n</think>\n```",
        ] {
            assert_eq!(without_reasoning(text), text);
        }
        assert_eq!(without_reasoning("<think>Never finished"), "");
    }

    #[test]
    fn a_call_is_told_from_words_about_one() {
        let found = |text| written_call(text, ["save"].into_iter()).is_some();
        for call in [
            r#"{"name": "save", "arguments": {}}"#,
            "Saving.\n```json\n[{\"type\": \"function\", \"function\": {\"name\": \"save\", \"parameters\": {}}}]\n```",
            "I will save it.\n\n{\"name\": \"save\", \"parameters\": {}}",
            "<tool_call>\n{\"name\": \"save\"}\n</tool_call>",
            "On it.\n<function=save>\n</function>",
            "[TOOL_CALLS]save[ARGS]{}",
        ] {
            assert!(found(call), "{call}");
        }
        for answer in [
            r#"{"name": "save"}"#,
            r#"{"name": "load", "arguments": {}}"#,
            "Write `<function=save>` there.",
            "I used save.",
        ] {
            assert!(!found(answer), "{answer}");
        }
    }
}
