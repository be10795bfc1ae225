//! What a server turns out not to take.
//!
//! That varies with the server and the model, and no provider gives it a code, so the words of a
//! refusal are the only guide. Only what skep added of its own accord is ever left out.

use std::collections::BTreeSet;

use crate::error::Kind;
use crate::wire::{Request, Wire};
use crate::{ModelError, Settings};

/// The fields in which servers of the Chat Completions wire take a model's reasoning back.
const REASONING_FIELDS: [&str; 4] =
    ["reasoning_content", "reasoning_details", "reasoning", "extra_content"];

#[derive(Debug, Clone)]
pub(crate) struct Quirks {
    pub(crate) wire: Wire,
    /// OpenAI's newer models refuse `max_tokens`, and other servers ignore its new name.
    pub(crate) has_new_name_for_max_tokens: bool,
    /// The fields that are left out.
    refused: BTreeSet<&'static str>,
    /// The digests of the schemas to which it cannot hold a reply.
    refused_schemas: BTreeSet<String>,
}

impl Quirks {
    pub(crate) fn new(wire: Wire, host: &str) -> Self {
        let (refused, refused_schemas) = Default::default();
        Self {
            wire,
            has_new_name_for_max_tokens: host == "api.openai.com",
            refused,
            refused_schemas,
        }
    }

    pub(crate) fn takes(&self, field: &str) -> bool {
        !self.refused.contains(field)
    }

    pub(crate) fn takes_schema(&self, schema: &serde_json::Value) -> bool {
        !self.refused_schemas.contains(&skep_protocol::value::digest(schema))
    }
}

impl Request<'_> {
    /// Changes what a refusal may have been about. Returns whether that is worth another try.
    pub(crate) fn give_way(&mut self, refusal: &ModelError) -> bool {
        let Kind::Refused { status: status @ (400 | 404 | 422), complaint } = &refusal.kind else {
            return false;
        };
        let has_thinking = self.has_thinking();
        let (complaint, quirks) = (complaint.to_lowercase(), &mut self.quirks);
        let names = |words: &str| complaint.contains(words);
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let names_field =
            |field: &&str| complaint.split(|c| !is_word(c)).any(|word| word == *field);
        let is_chat = quirks.wire == Wire::ChatCompletions;
        if is_chat
            && ["v1/responses", "responses api", "chatcompletion operation"].into_iter().any(names)
        {
            quirks.wire = Wire::Responses;
            return true;
        }
        if *status == 404 {
            return false;
        }
        if is_chat && names("max_completion_tokens") && !quirks.has_new_name_for_max_tokens {
            quirks.has_new_name_for_max_tokens = true;
            return true;
        }
        let mut named = own_additions(quirks.wire, self.settings, has_thinking)
            .filter(names_field)
            // One long prompt says nothing of how long other replies may be.
            .filter(|field| *field != "max_tokens" || !names("context"));
        if named.any(|field| quirks.refused.insert(field)) {
            return true;
        }
        // Thinking is signed for the tools and the turns before it, which may have changed.
        if ["thinking", "encrypted"].into_iter().any(names) && has_thinking {
            self.thinking_from = self.prompt.turns.len();
            return true;
        }
        let schema = self.schema().map(skep_protocol::value::digest);
        schema.is_some_and(|digest| self.quirks.refused_schemas.insert(digest))
    }
}

/// The fields that skep sends unasked, and can do without.
fn own_additions(
    wire: Wire,
    settings: &Settings,
    has_thinking: bool,
) -> impl Iterator<Item = &'static str> {
    let is_chat = wire == Wire::ChatCompletions;
    let fields = [
        ("stream_options", is_chat),
        ("stream", is_chat || wire == Wire::Responses),
        ("cache_control", true),
        ("encrypted", wire == Wire::Responses && !has_thinking),
        ("temperature", settings.is_steady),
        ("max_tokens", wire == Wire::Messages && settings.max_tokens.is_none()),
    ];
    let fields = fields.into_iter().filter_map(|(field, is_added)| is_added.then_some(field));
    fields.chain(REASONING_FIELDS.into_iter().filter(move |_| is_chat))
}
