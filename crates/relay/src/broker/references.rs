//! `message` and `receipts`: naming a message by its id, its short id, its number or `last`
//! (7.10, 7.13).

use skep_protocol::scp::methods::{Author, FindMessage, Found, FoundMessage, GetReceipts, Header};
use skep_protocol::scp::{Receipt, Receipts};
use skep_protocol::{refuse, require};

use super::Broker;
use super::caller::Caller;
use crate::model::{Delivery, Message, MessageId};
use crate::{Result, parse};

/// The only one of some matches, which are newest first.
fn only<T>(
    reference: &str,
    mut matches: Vec<T>,
    id: impl Fn(&T) -> &MessageId,
) -> Result<Option<T>> {
    let ids = || Vec::from_iter(matches.iter().take(5).map(|it| id(it).to_string())).join(", ");
    require!(matches.len() <= 1, InvalidParams, "`{reference}` could be any of {}", ids());
    Ok(matches.pop())
}

impl Broker {
    /// The messages that a suffix may name, newest first.
    pub(super) fn with_suffix(&self, suffix: &str) -> Vec<Message> {
        let is_suffix = suffix.len() >= 4
            && suffix.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase());
        if is_suffix { self.store.messages_ending(suffix) } else { Vec::new() }
    }

    fn named(&self, reference: &str) -> Vec<Message> {
        self.store
            .message(&MessageId::new(reference))
            .map_or_else(|| self.with_suffix(reference), |it| vec![it])
    }

    /// The unexpired delivery to the caller that a reference names.
    pub(super) fn delivered(&self, caller: &Caller, reference: &str) -> Result<Option<Delivery>> {
        let me = &caller.me.id;
        if reference == "last" {
            let newest = self.store.newest(me, self.now, 1).pop();
            if let Some(unseen) =
                newest.as_ref().filter(|it| it.acked.is_none() && it.shown.is_none())
            {
                let sender = self.envelope(unseen).map(|it| it.from.address).unwrap_or_default();
                refuse!(
                    InvalidParams,
                    "a newer message arrived from {sender} ({}); read it first or name the id",
                    unseen.message.short()
                );
            }
            return Ok(newest);
        }
        let seq = reference.parse().ok().filter(|_| reference.len() <= 15);
        let by_id =
            self.named(reference).into_iter().filter_map(|it| self.store.delivery_to(me, &it.id));
        let mut matches: Vec<_> =
            by_id.chain(seq.and_then(|seq| self.store.delivery(seq))).collect();
        matches.retain(|it| it.endpoint == *me && self.now < it.expires);
        matches.sort_by_key(|it| std::cmp::Reverse(it.seq));
        matches.dedup();
        only(reference, matches, |it| &it.message)
    }

    pub(super) fn message(
        &mut self,
        caller: &Caller,
        FindMessage { id, member }: FindMessage,
    ) -> Result<FoundMessage> {
        if let Some(delivery) = self.delivered(caller, &id)? {
            let message = self.envelope(&delivery).map(|envelope| Found::Whole(envelope.into()));
            return Ok(FoundMessage { message });
        }
        let mut others = if member { self.named(&id) } else { Vec::new() };
        others.retain(|it| {
            it.sender != caller.me.id
                && self.now < it.expires
                && self.store.in_thread(&caller.me.id, &it.thread)
        });
        let header = only(&id, others, |it| &it.id)?.map(|it| {
            let address =
                self.reach().living(&it.sender).map_or(it.from, |sender| sender.address());
            let from = Author { address, endpoint: it.sender.to_string() };
            let (id, created_at) = (it.id.to_string(), it.created.stamp());
            Header { id, thread: it.thread, kind: it.kind, created_at, from }
        });
        Ok(FoundMessage { message: header.map(Found::Header) })
    }

    pub(super) fn receipts(
        &mut self,
        caller: &Caller,
        GetReceipts { id }: GetReceipts,
    ) -> Result<Receipts> {
        let mut sent = if id == "last" {
            Vec::from_iter(self.store.last_sent(&caller.me.id))
        } else {
            self.named(&id)
        };
        sent.retain(|it| it.sender == caller.me.id);
        let Some(message) = only(&id, sent, |it| &it.id)? else {
            refuse!(NotFound, "you sent no message `{}`", parse::quote(&id))
        };
        let receipt = |it: Delivery| {
            let to = self.reach().living(&it.endpoint);
            let forwarded = it.acked.is_some()
                && to.as_ref().is_none_or(|to| to.mirrored.is_some())
                && it.to.matches('/').count() > 1;
            Receipt {
                address: to.map_or(it.to, |to| to.address()),
                read_at: it
                    .acked
                    .filter(|_| it.deferred.is_none() && !forwarded)
                    .map(|at| at.stamp()),
                delivered_at: it.deferred.map(|at| at.stamp()),
                shown_at: it.shown.map(|at| at.stamp()),
                expired: it.acked.is_none() && it.expires <= self.now,
                forwarded,
            }
        };
        let recipients = self.store.deliveries_of(&message.id).into_iter().map(receipt).collect();
        Ok(Receipts { id: message.id.to_string(), thread: message.thread, recipients })
    }
}
