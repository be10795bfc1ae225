//! Telling a sender that a message which the hub took will not arrive.
//!
//! A bounce for a contact is stored as a parcel, under `ACCOUNT/ID`, until its hub has answered it.

use serde_json::Value;
use skep_protocol::scp::Code;

use super::Hub;
use super::peers::PeerRequest;
use crate::Result;
use crate::methods::{Bounce, Empty};
use crate::model::{Contact, ContactState, Parcel};

/// How many bounces are on their way to one contact at a time.
const IN_FLIGHT: usize = 8;

impl Hub {
    /// Tries again the bounces that found a contact's hub out of reach.
    pub(super) fn send_bounces(&mut self) {
        for contact in self.store.records::<Contact>() {
            self.send_bounces_to(&contact.account);
        }
    }

    /// Drops the bounces instead if the account is no longer a contact.
    pub(super) fn send_bounces_to(&mut self, account: &str) {
        let contact = self.store.record::<Contact>(account);
        let contact = contact.filter(|contact| contact.state == ContactState::Active);
        let parcels = self.store.records_from::<Parcel>(&format!("{account}/"));
        for (at, (key, Parcel { mut draft, expires, .. })) in parcels.into_iter().enumerate() {
            let bounce = draft.reply_to.zip(draft.to.pop()).filter(|_| self.now < expires);
            let Some((contact, (id, to))) = contact.as_ref().zip(bounce) else {
                self.store.delete_record::<Parcel>(&key);
                continue;
            };
            let is_on_its_way = (self.peer_requests.values())
                .any(|(_, peer_request)| matches!(peer_request, PeerRequest::Bounce(other) if *other == key));
            if at < IN_FLIGHT && !is_on_its_way {
                let call = contact.call(Bounce { id, to });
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
    pub(super) fn on_bounce(&mut self, contact: &Contact, params: Bounce) -> Result<Empty> {
        let Bounce { id, to } = params;
        let to = self.store.by_handle(&format!("{}/{to}", contact.account));
        if let Some(delivery) = to.and_then(|to| self.store.delivery_to(&to.id, &id)) {
            self.store.delete_delivery(delivery.seq);
            self.bounce(&delivery, "its machine did not take it");
        }
        Ok(Empty {})
    }
}
