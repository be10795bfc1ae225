//! A stored message as its recipient gets it (7.2, 8.7).

use skep_protocol::scp::{Body, Envelope, Link, Relation, Sender};

use super::registry::Registry;
use crate::model::{Delivery, Endpoint, HandleParts, Message};

impl Registry {
    pub(crate) fn envelope(&self, delivery: &Delivery) -> Option<Envelope> {
        let message = self.store.message(&delivery.message)?;
        let sender = self.store.living(&message.sender);
        let same = sender.as_deref().filter(|sender| sender.life == message.life);
        let recipient = self.store.endpoint(&delivery.endpoint);
        let pair = same.zip(recipient.as_deref());
        let (relation, parent_key) =
            pair.and_then(|(from, to)| self.relation(from, to, &message)).unzip();
        let address = sender.as_ref().map_or(message.from, |sender| sender.address());
        let place = message.origin.as_ref().map(|origin| HandleParts::of(&origin.handle));
        let account = place.and_then(|place| place.account);
        Some(Envelope {
            seq: Some(delivery.seq),
            id: message.id.to_string(),
            thread: message.thread,
            reply_to: message.reply_to.map(|id| id.to_string()),
            kind: message.kind,
            link: message.link.then(|| Link { parent: address.clone() }),
            from: Sender {
                address,
                endpoint: message.sender.to_string(),
                user: account.unwrap_or(if place.is_some() { self.account() } else { "me" }).into(),
                auth: message.origin.as_ref().map_or("local-uid", |origin| &origin.auth).into(),
                machine: place.and_then(|place| place.machine).map(Into::into),
                account: account.map(Into::into),
                human: place.is_some_and(|place| place.name.is_empty()),
                rel: pair.and_then(|(from, to)| {
                    self.reach().kinship(from, message.claims.tty == Some(true), to)
                }),
                claims: message.claims,
            },
            to: delivery.to.clone(),
            body: Body {
                text: message.body,
                mime: message.mime.unwrap_or_else(|| "text/markdown".into()),
            },
            data_class: message.data_class,
            attachments: message.attachments,
            hop: message.hop,
            created_at: message.created.stamp(),
            expires_at: message.expires.stamp(),
            require_reply: message.require_reply,
            relation,
            parent_key: parent_key.flatten(),
            shown_at: None,
            for_subagent: None,
        })
    }

    /// The envelope of a delivery that is from its recipient's parent.
    pub(super) fn as_steer(&self, delivery: &Delivery) -> Option<Envelope> {
        self.envelope(delivery).filter(|envelope| envelope.relation == Some(Relation::Parent))
    }

    /// Gives the sender's relation to the recipient, with the steer key where there is one.
    fn relation(
        &self,
        from: &Endpoint,
        to: &Endpoint,
        message: &Message,
    ) -> Option<(Relation, Option<String>)> {
        let grant = self.store.grant_of(to).filter(|grant| !grant.revoked);
        let issued = from.is_agent() && grant.as_ref().is_some_and(|grant| grant.issuer == from.id);
        if !issued && !self.reach().is_above(&from.id, to) {
            return self.reach().is_above(&to.id, from).then_some((Relation::Child, None));
        }
        Some(match grant.and_then(|grant| Some((grant.created, grant.spawn?.key))) {
            None => (Relation::Parent, None),
            Some((minted, key)) if issued && minted <= message.created => {
                (Relation::Parent, Some(key))
            }
            Some(_) => (Relation::Ancestor, None),
        })
    }
}
