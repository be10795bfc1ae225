//! Messages, on their way and delivered.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use skep_protocol::scp::{Attachment, Claims, DataClass, HoldState, MessageKind, Sent};

use super::{EndpointId, MessageId, Rates, Time};
use crate::judge::{Ruling, Side};

/// What a sender asked for, checked as far as it can be without looking at the recipients.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Draft {
    pub(crate) to: Vec<String>,
    pub(crate) body: String,
    pub(crate) kind: MessageKind,
    pub(crate) thread: Option<String>,
    pub(crate) reply_to: Option<MessageId>,
    pub(crate) data_class: DataClass,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) client_id: Option<String>,
    pub(crate) ttl_s: u64,
    pub(crate) mime: Option<String>,
    pub(crate) require_reply: bool,
    pub(crate) live: bool,
    /// It asks the recipient to sit under the sender.
    pub(crate) link: bool,
    #[serde(rename = "abroad")]
    pub(crate) cross_account: Option<ContactOrigin>,
}

/// What another account's hub said of a message, besides what any sender says.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ContactOrigin {
    /// This is the message's id at that hub.
    pub(crate) id: String,
    pub(crate) hop: u64,
    pub(crate) tty: bool,
    pub(crate) limits: Rates,
}

/// Where a message from another machine was sent.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The sender's handle here.
    pub(crate) handle: String,
    pub(crate) auth: String,
    /// The id by which another account's hub knows it.
    pub(crate) id: Option<String>,
}

/// A message for another machine that has no caller to try again, such as a handback.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub(crate) sender: EndpointId,
    pub(crate) draft: Draft,
    pub(crate) expires: Time,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Message {
    pub(crate) id: MessageId,
    pub(crate) thread: String,
    pub(crate) reply_to: Option<MessageId>,
    pub(crate) kind: MessageKind,
    pub(crate) sender: EndpointId,
    /// The sender's incarnation and address when it sent this.
    pub(crate) life: u32,
    pub(crate) from: String,
    pub(crate) origin: Option<Origin>,
    pub(crate) claims: Claims,
    pub(crate) hop: u64,
    pub(crate) created: Time,
    pub(crate) expires: Time,
    pub(crate) data_class: DataClass,
    pub(crate) mime: Option<String>,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) require_reply: bool,
    pub(crate) link: bool,
    /// A handback says here whether a stop waits for it.
    pub(crate) handback: Option<bool>,
    pub(crate) body: String,
}

/// One message in one inbox (7.11).
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Delivery {
    #[serde(skip)]
    pub(crate) seq: u64,
    pub(crate) endpoint: EndpointId,
    /// The recipient's incarnation and address when it got this.
    pub(crate) life: u32,
    pub(crate) to: String,
    /// At a hub, the machine whose bridge is to fetch it.
    pub(crate) machine: Option<String>,
    /// Whether the recipient was there then.
    pub(crate) present: bool,
    pub(crate) message: MessageId,
    pub(crate) sender: EndpointId,
    pub(crate) expires: Time,
    /// A request has this until it is answered.
    pub(crate) owed: Option<Owed>,
    /// The hold under which it was last offered, and when that lapses.
    pub(crate) offer: Option<(String, Time)>,
    pub(crate) shown: Option<Time>,
    pub(crate) acked: Option<Time>,
    /// When a showing that has not settled acknowledged it.
    pub(crate) deferred: Option<Time>,
    /// A parent's message that was shown after the recipient's last tool call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) late: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restated: bool,
}

/// Where an unanswered request stands.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Owed {
    Welcome,
    Nudged,
    Required,
    /// A reply is still required, but the asker has been told not to count on it.
    GivenUp,
}

impl Delivery {
    /// Puts it into another inbox, as if it had never been shown.
    pub(crate) fn reopen(&mut self, inbox: &EndpointId) {
        self.endpoint = inbox.clone();
        (self.offer, self.shown, self.acked, self.deferred) = (None, None, None, None);
        (self.late, self.restated) = (false, false);
    }

    pub(crate) fn is_offered(&self, now: Time) -> bool {
        self.offer.as_ref().is_some_and(|(_, until)| now < *until)
    }

    /// No hook has shown it or holds it (8.3).
    pub(crate) fn is_fresh(&self, now: Time) -> bool {
        self.acked.is_none() && self.shown.is_none() && !self.is_offered(now)
    }
}

/// What a send with a `client_id` came to (7.7).
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SendRecord {
    pub(crate) digest: String,
    pub(crate) expires: Time,
    pub(crate) sent: Sent,
}

/// A message that waits for the human's review (15.7).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) id: String,
    pub(crate) state: HoldState,
    #[serde(default)]
    pub(crate) side: Side,
    pub(crate) sender: EndpointId,
    pub(crate) life: u32,
    pub(crate) from: String,
    pub(crate) tty: bool,
    /// Its body is dropped once the hold is resolved.
    pub(crate) draft: Draft,
    pub(crate) bytes: usize,
    pub(crate) sha256: String,
    pub(crate) ruling: Ruling,
    pub(crate) created: Time,
    /// While it is held, when it expires. Afterwards, when it is forgotten.
    pub(crate) until: Time,
}
