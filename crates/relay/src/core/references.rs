//! `message` and `receipts`: naming a message by its id, its short id, its number or `last`
//! (7.10, 7.13).

use skep_protocol::scp::methods::{Author, FindMessage, Found, FoundMessage, GetReceipts, Header};
use skep_protocol::scp::{Receipt, Receipts};
use skep_protocol::{refuse, require};

use super::Caller;
use super::registry::Registry;
use crate::model::{Delivery, Message, MessageId};
use crate::{Result, parse};

/// The only one of some matches, which are newest first.
fn only<T>(
    reference: &str,
    mut matches: Vec<T>,
    id: impl Fn(&T) -> &MessageId,
) -> Result<Option<T>> {
    let ids =
        || Vec::from_iter(matches.iter().take(5).map(|found| id(found).to_string())).join(", ");
    require!(matches.len() <= 1, InvalidParams, "`{reference}` could be any of {}", ids());
    Ok(matches.pop())
}

impl Registry {
    /// The messages that a suffix may name, newest first.
    fn with_suffix(&self, suffix: &str) -> Vec<Message> {
        let is_suffix = suffix.len() >= 4
            && suffix.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase());
        if is_suffix { self.store.messages_ending(suffix) } else { Vec::new() }
    }

    pub(super) fn named(&self, reference: &str) -> Vec<Message> {
        let by_id = self.store.message(&MessageId::new(reference));
        by_id.map_or_else(|| self.with_suffix(reference), |message| vec![message])
    }

    /// The unexpired delivery to the caller that a reference names.
    pub(super) fn delivered(&self, caller: &Caller, reference: &str) -> Result<Option<Delivery>> {
        let me = &caller.me.id;
        if reference == "last" {
            let newest = self.store.newest(me, self.now, 1).pop();
            if let Some(unseen @ Delivery { acked: None, shown: None, .. }) = &newest {
                let sender =
                    self.envelope(unseen).map(|envelope| envelope.from.address).unwrap_or_default();
                refuse!(
                    InvalidParams,
                    "a newer message arrived from {sender} ({}); read it first or name the id",
                    unseen.message.short()
                );
            }
            return Ok(newest);
        }
        let seq = reference.parse().ok().filter(|_| reference.len() <= 15);
        let named = self.named(reference).into_iter();
        let by_id = named.filter_map(|message| self.store.delivery_to(me, &message.id));
        let mut matches: Vec<_> =
            by_id.chain(seq.and_then(|seq| self.store.delivery(seq))).collect();
        matches.retain(|delivery| delivery.endpoint == *me && self.now < delivery.expires);
        matches.sort_by_key(|delivery| std::cmp::Reverse(delivery.seq));
        matches.dedup();
        only(reference, matches, |delivery| &delivery.message)
    }

    pub(crate) fn message(&self, caller: &Caller, params: FindMessage) -> Result<FoundMessage> {
        let FindMessage { id, member } = params;
        if let Some(delivery) = self.delivered(caller, &id)? {
            let message = self.envelope(&delivery).map(|envelope| Found::Whole(envelope.into()));
            return Ok(FoundMessage { message });
        }
        let mut others = if member { self.named(&id) } else { Vec::new() };
        others.retain(|message| {
            message.sender != caller.me.id
                && self.now < message.expires
                && self.store.in_thread(&caller.me.id, &message.thread)
        });
        let header = only(&id, others, |message| &message.id)?.map(|message| {
            let sender = self.store.living(&message.sender);
            let address = sender.map_or(message.from, |sender| sender.address());
            let from = Author { address, endpoint: message.sender.to_string() };
            let (id, created_at) = (message.id.to_string(), message.created.stamp());
            Header { id, thread: message.thread, kind: message.kind, created_at, from }
        });
        Ok(FoundMessage { message: header.map(Found::Header) })
    }

    pub(super) fn receipts(&self, caller: &Caller, params: GetReceipts) -> Result<Receipts> {
        let GetReceipts { id } = params;
        let mut sent = if id == "last" {
            Vec::from_iter(self.store.last_sent(&caller.me.id))
        } else {
            self.named(&id)
        };
        sent.retain(|message| message.sender == caller.me.id);
        let Some(message) = only(&id, sent, |message| &message.id)? else {
            refuse!(NotFound, "you sent no message `{}`", parse::quote(&id))
        };
        let receipt = |delivery: Delivery| {
            let to = self.store.living(&delivery.endpoint);
            let forwarded = delivery.acked.is_some()
                && to.as_ref().is_none_or(|to| to.mirrored.is_some())
                && delivery.to.matches('/').count() > 1;
            let read = delivery.acked.filter(|_| delivery.deferred.is_none() && !forwarded);
            Receipt {
                address: to.map_or(delivery.to, |to| to.address()),
                read_at: read.map(|at| at.stamp()),
                delivered_at: delivery.deferred.map(|at| at.stamp()),
                shown_at: delivery.shown.map(|at| at.stamp()),
                expired: delivery.acked.is_none() && delivery.expires <= self.now,
                forwarded,
            }
        };
        let recipients = self.store.deliveries_of(&message.id).into_iter().map(receipt).collect();
        Ok(Receipts { id: message.id.to_string(), thread: message.thread, recipients })
    }
}
