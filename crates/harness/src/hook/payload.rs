//! What a harness writes to a hook's standard input. The names of its fields differ a little.

use std::collections::HashMap;
use std::io::{self, Read};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_with::Bytes;
use serde_with::de::DeserializeAsWrap;
use skep_protocol::scp::Subagent;

use super::Result;
use crate::call::Call;
use crate::input;

const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Payload {
    pub(super) event: Option<String>,
    pub(super) session: String,
    pub(super) transcript: Option<String>,
    pub(super) cwd: Option<String>,
    /// Why a session starts or ends.
    pub(super) reason: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) answer: Option<String>,
    pub(super) calls: Vec<Call>,
    pub(super) subagent: Option<Subagent>,
}

/// Fields are read one by one. A tool's result is never parsed: it can be large, and is often cut
/// in the middle of a surrogate pair.
#[derive(Deserialize)]
struct Fields<'a>(#[serde(borrow)] HashMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    fn get<T: Deserialize<'a>>(&self, names: &[&str]) -> Option<T> {
        names.iter().find_map(|name| serde_json::from_str(self.0.get(*name)?.get()).ok())
    }

    /// Read as bytes, since half of a surrogate pair is no `String`.
    fn prose(&self, names: &[&str]) -> Option<String> {
        let bytes: DeserializeAsWrap<Vec<u8>, Bytes> = self.get(names)?;
        Some(String::from_utf8_lossy(&bytes.into_inner()).into())
    }

    fn call(&self) -> Option<Call> {
        let input = self.get(&["tool_input", "toolArgs"]).unwrap_or_default();
        Some(Call { tool: self.get(&["tool_name", "toolName"])?, input })
    }
}

impl Payload {
    pub(super) fn read() -> Result<Self> {
        let mut text = String::new();
        io::stdin().take(MAX_BYTES).read_to_string(&mut text)?;
        Self::parse(&text)
    }

    fn parse(text: &str) -> Result<Self> {
        let fields: Fields<'_> = serde_json::from_str(text)?;
        let batch: Vec<Fields<'_>> = fields.get(&["tool_calls"]).unwrap_or_default();
        let subagent =
            fields.get::<Value>(&["agent_id", "agentId"]).filter(|id| !id.is_null() && id != "");
        let subagent = subagent.map(|id| Subagent {
            id: relay_id(skep_protocol::value::as_text(&id)),
            kind: fields.get(&["agent_type", "agentType"]).filter(|kind: &String| kind.len() <= 64),
            stop: false,
        });
        Ok(Self {
            event: fields.get(&["hook_event_name"]),
            session: fields.get(&["session_id", "sessionId"]).ok_or("no session is named")?,
            transcript: fields.get(&["transcript_path", "transcriptPath"]),
            cwd: fields.get(&["cwd"]),
            reason: fields.get(&["source", "reason"]),
            prompt: fields.prose(&["prompt"]).map(|text| input::without_note(&text).into()),
            answer: fields.prose(&["last_assistant_message", "prompt_response"]),
            calls: batch.iter().chain([&fields]).filter_map(Fields::call).collect(),
            subagent,
        })
    }
}

/// An id that the relay would refuse gets a stand-in (6.9).
fn relay_id(id: String) -> String {
    let fits = id.len() <= 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if fits { id } else { skep_protocol::value::hash(&id) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use skep_protocol::scp::clean;

    use super::*;

    #[test]
    fn a_prompt_that_was_cut_within_a_character_is_still_one() {
        let payload = Payload::parse(r#"{"session_id": "s", "prompt": "Go\n\ud83d"}"#).unwrap();
        assert_eq!(payload.prompt.unwrap().trim_end_matches('\u{fffd}'), "Go\n");
    }

    #[test]
    fn fuzz_payloads() {
        let call = |input| json!({ "tool_name": "Bash", "tool_input": input });
        let calls = [
            json!({ "command": "bash -lc 'A=1 /bin/ls \"x y\"'" }),
            json!({ "url": "https://me@host/x?y" }),
            json!("*** Update File: src/a.rs\n+x"),
        ];
        let samples = [
            json!({ "session_id": "s", "agent_id": "a1", "agent_type": "t", "tool_calls": calls.map(call) }),
            json!({ "sessionId": "s", "agentId": 7, "toolName": "edit", "toolArgs": { "path": "a/b" } }),
        ];
        let (texts, mut summaries) = (samples.each_ref().map(Value::to_string), 0);
        let changed = skep_fuzz::any_json(&samples).prop_map(|payload| payload.to_string());
        skep_fuzz::check(5000, prop_oneof![skep_fuzz::text(&texts), changed], |text| {
            let Ok(payload) = Payload::parse(&text) else { return };
            assert!(payload.subagent.is_none_or(|subagent| subagent.id.len() <= 64));
            for summary in payload.calls.iter().filter_map(Call::summary) {
                assert!(summary.chars().count() <= 120 && !summary.contains(clean::is_control));
                summaries += 1;
            }
        });
        assert!(summaries > 1000, "{summaries}");
    }
}
