//! Telling a sender that a message which the hub took will not arrive.
//!
//! A bounce for a contact is stored as a parcel, under `ACCOUNT/ID`, until its hub has answered it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_protocol::scp::{Code, Limit, MessageKind};
use skep_protocol::value;

use super::PeerRequest;
use crate::Result;
use crate::broker::Broker;
use crate::model::{Contact, ContactState, Delivery, Draft, Endpoint, Message, MessageId, Parcel};

/// How many bounces are on their way to one contact at a time.
const IN_FLIGHT: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Bounce {
    id: MessageId,
    to: String,
}

impl Broker {
    /// Drops what waits for a row, and tells the senders why.
    pub(in crate::broker) fn bounce_all(&mut self, row: &Endpoint, because: &str) {
        for delivery in Vec::from_iter(self.store.unread(&row.id, 0, self.now)) {
            self.store.delete_delivery(delivery.seq);
            self.bounce(&delivery, because);
        }
    }

    /// Tells a delivery's sender that it will not arrive. Only one of this account's hears why.
    pub(super) fn bounce(&mut self, delivery: &Delivery, because: &str) {
        let sender = self.reach().living(&delivery.sender).filter(|sender| !sender.is_local());
        let message = self
            .store
            .message(&delivery.message)
            .filter(|message| message.kind != MessageKind::Status);
        if let Some((sender, message)) = sender.zip(message) {
            match sender.place().account {
                Some(account) => self.queue_bounce(account, delivery, message),
                None => {
                    let (id, to) = (message.id.short(), &delivery.to);
                    let text = format!("Your message {id} did not reach {to}: {because}.");
                    self.notify(&sender, Some(&message), text);
                }
            }
        }
        self.store.spare_body(&delivery.message);
    }

    fn queue_bounce(&mut self, account: &str, delivery: &Delivery, message: Message) {
        let their_id = message.origin.and_then(|origin| origin.id);
        let Some((id, to)) = their_id.zip(self.store.endpoint(&delivery.endpoint)) else { return };
        let key = format!("{account}/{id}");
        let draft = Draft {
            to: vec![to.handle.clone()],
            reply_to: Some(MessageId::new(id)),
            ..Draft::default()
        };
        let expires = self.now.plus(self.limit(Limit::TtlMaxS));
        self.store.put_record(&key, &Parcel { sender: delivery.sender.clone(), draft, expires });
        self.send_bounces_to(account);
    }

    /// Tries again the bounces that found a contact's hub out of reach.
    pub(super) fn send_bounces(&mut self) {
        for contact in self.store.records::<Contact>() {
            self.send_bounces_to(&contact.account);
        }
    }

    /// Drops the bounces instead if the account is no longer a contact.
    pub(super) fn send_bounces_to(&mut self, account: &str) {
        let contact = self
            .store
            .record::<Contact>(account)
            .filter(|contact| contact.state == ContactState::Active);
        let parcels = self.store.records_from::<Parcel>(&format!("{account}/"));
        for (at, (key, Parcel { mut draft, expires, .. })) in parcels.into_iter().enumerate() {
            let bounce = draft.reply_to.zip(draft.to.pop()).filter(|_| self.now < expires);
            let Some((contact, (id, to))) = contact.as_ref().zip(bounce) else {
                self.store.delete_record::<Parcel>(&key);
                continue;
            };
            let is_on_its_way = (self.hub.peer_requests.values())
                .any(|(_, peer_request)| matches!(peer_request, PeerRequest::Bounce(other) if *other == key));
            if at < IN_FLIGHT && !is_on_its_way {
                let call = contact.call("bounce", value::json(Bounce { id, to }));
                self.call_peers(None, PeerRequest::Bounce(key), vec![call]);
            }
        }
    }

    /// Keeps the bounce that is stored under `key` only if another try may go better.
    pub(super) fn settle_bounce(&mut self, key: &str, answer: Result<Value>) {
        if !answer.is_err_and(|why| matches!(why.code(), Code::Unavailable | Code::RateLimited)) {
            self.store.delete_record::<Parcel>(key);
        }
    }

    /// It counts once, and only for a message that went to that endpoint of the contact's.
    pub(super) fn on_bounce(
        &mut self,
        contact: &Contact,
        Bounce { id, to }: Bounce,
    ) -> Result<Value> {
        let to = self.store.by_handle(&format!("{}/{to}", contact.account));
        if let Some(delivery) = to.and_then(|to| self.store.delivery_to(&to.id, &id)) {
            self.store.delete_delivery(delivery.seq);
            self.bounce(&delivery, "its machine did not take it");
        }
        Ok(json!({}))
    }
}
