//! Putting fresh messages into the model's context (8.3).

use serde_json::json;
use skep_protocol::scp::methods::{ConfirmShown, Inject, Injection, Offer};
use skep_protocol::scp::{Envelope, Relation};

use super::{Hook, Result, print};
use crate::page::Page;

/// The least that any harness passes on whole, with a margin.
const CONTEXT_BYTES: usize = 9_000;
/// This room is kept for skep's own lines around the messages.
pub(super) const MARGIN_BYTES: usize = 900;

/// What to tell the broker once `page` has been printed.
pub(super) fn receipt(offer: &Offer, page: &Page) -> ConfirmShown {
    ConfirmShown {
        seqs: offer.offered.clone(),
        hold: offer.hold.clone(),
        read: page.whole.clone(),
        preamble: !offer.brief && !page.shown().is_empty(),
        ..ConfirmShown::default()
    }
}

/// Says how many messages are not on the page.
pub(super) fn rest(offer: &Offer, page: &Page, others: usize) -> String {
    match offer.messages.len() - page.shown().len() + offer.more + others {
        0 => String::new(),
        count => format!("[relay] {count} more unread message(s): read them with relay_inbox."),
    }
}

/// What to do about the messages that were shown.
fn read_line(messages: &[Envelope]) -> &'static str {
    if messages.iter().any(|message| message.relation == Some(Relation::Parent)) {
        "These are now marked read. Apply your parent's instruction before you finish; reply to \
         others only where it helps: relay_reply."
    } else {
        "These are now marked read. Reply only where it helps: relay_reply."
    }
}

impl Hook<'_> {
    pub(super) fn deliver(&mut self) -> Result {
        let injection = self.client.call(Inject::default())?;
        let offer = &injection.offer;
        let mut page = Page::new(&offer.messages, offer.brief, CONTEXT_BYTES - MARGIN_BYTES);
        let has_messages = !page.text.is_empty();
        if has_messages {
            page.add(&self.introduction(&injection).unwrap_or_default());
            if self.payload.subagent.is_none() {
                page.add(read_line(&offer.messages));
            }
        }
        // What the broker keeps back for the stop is not mentioned after every tool call.
        if !offer.offered.is_empty() {
            page.add(&rest(offer, &page, 0));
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
        if !offer.offered.is_empty() {
            let intro = has_messages && injection.intro.is_some();
            self.tell(ConfirmShown { intro, ..receipt(offer, &page) })?;
        }
        bulletin.confirm()
    }

    /// Goes with a worker's first messages (8.7), and with all of a subagent's.
    fn introduction(&self, injection: &Injection) -> Option<String> {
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
                injection.intro_key.as_ref()?,
                injection.intro.as_ref()?
            ),
        })
    }
}
