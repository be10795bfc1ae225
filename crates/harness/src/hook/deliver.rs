//! Putting fresh messages into the model's context (8.3).

use serde::Deserialize;
use serde_json::{Value, json};
use skep_protocol::scp::{Envelope, Relation};

use super::{Hook, Result, print};
use crate::page::Page;

/// The least that any harness passes on whole, with a margin.
const CONTEXT_BYTES: usize = 9_000;
/// For skep's own lines around the messages.
pub(super) const MARGIN_BYTES: usize = 900;

/// What the broker offers a hook.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Offer {
    pub(super) messages: Vec<Envelope>,
    offered: Vec<u64>,
    hold: Option<String>,
    /// How many fresh messages are not among these.
    pub(super) more: usize,
    pub(super) brief: bool,
    intro: Option<String>,
    intro_key: Option<String>,
}

impl Offer {
    pub(super) fn is_made(&self) -> bool {
        !self.offered.is_empty()
    }

    /// The parameters of `injected`, once `page` has been printed.
    pub(super) fn receipt(&self, page: &Page) -> Value {
        let preamble = !self.brief && !page.shown().is_empty();
        json!({ "seqs": self.offered, "hold": self.hold, "read": page.whole, "preamble": preamble })
    }

    /// Says how many messages are not on the page.
    pub(super) fn rest(&self, page: &Page, others: usize) -> String {
        match self.messages.len() - page.shown().len() + self.more + others {
            0 => String::new(),
            count => format!("[relay] {count} more unread message(s): read them with relay_inbox."),
        }
    }
}

/// What to do about the messages that were shown.
fn read_line(messages: &[Envelope]) -> &'static str {
    if messages.iter().any(|it| it.relation == Some(Relation::Parent)) {
        "These are now marked read. Apply your parent's instruction before you finish; reply to \
         others only where it helps: relay_reply."
    } else {
        "These are now marked read. Reply only where it helps: relay_reply."
    }
}

impl Hook<'_> {
    pub(super) fn deliver(&mut self) -> Result {
        let offer: Offer = self.call("inject", json!({}))?;
        let mut page = Page::new(&offer.messages, offer.brief, CONTEXT_BYTES - MARGIN_BYTES);
        let has_messages = !page.text.is_empty();
        if has_messages {
            page.add(&self.introduction(&offer).unwrap_or_default());
            if self.payload.subagent.is_none() {
                page.add(read_line(&offer.messages));
            }
        }
        // What the broker keeps back for the stop is not mentioned after every tool call.
        if offer.is_made() {
            page.add(&offer.rest(&page, 0));
        }
        let bulletin = self.bulletin(CONTEXT_BYTES.saturating_sub(page.text.len() + 2));
        page.add(&bulletin.text);
        if !page.text.is_empty() {
            let context = json!({ "additionalContext": page.text });
            print(&if self.harness.hooks.nests {
                let mut specific = context;
                specific["hookEventName"] = self.event.into();
                json!({ "hookSpecificOutput": specific })
            } else {
                context
            })?;
        }
        if offer.is_made() {
            let mut receipt = offer.receipt(&page);
            receipt["intro"] = (has_messages && offer.intro.is_some()).into();
            self.tell("injected", receipt)?;
        }
        bulletin.confirm()
    }

    /// Goes with a worker's first messages (8.7), and with all of a subagent's.
    fn introduction(&self, offer: &Offer) -> Option<String> {
        let me = &self.me.address;
        Some(match &self.payload.subagent {
            Some(_) => format!(
                "[relay] You are {me}, a subagent. The relay's tools act as {}, so answer with \
                 relay_send, and leave relay_inbox alone.",
                self.me.parent.as_ref()?
            ),
            None => format!(
                "[relay] You are {me}. Messages with relation=\"parent\" and key=\"{}\" come from \
                 {}, the agent that gave you your task.",
                offer.intro_key.as_ref()?,
                offer.intro.as_ref()?
            ),
        })
    }
}
