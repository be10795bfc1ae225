//! Sending and reading messages (7), and reviewing those that the judge holds (15.7).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::scp::{
    Asked, Attachment, DataClass, Envelope, HoldState, HoldView, Inbox, MessageKind, Receipts, Sent,
};

methods! {
    "send": SendMessage => Sent;
    "ask": AskQuestion => Exchange;
    "ask_wait": AwaitReply => Asked;
    "inbox": ReadInbox => Inbox;
    "ack": Acknowledge => Acknowledged;
    "message": FindMessage => FoundMessage;
    "receipts": GetReceipts => Receipts;
    "holds": ListHolds => HoldList;
    "hold_show": ShowHold => HoldView;
    "hold_release": ReleaseHold => Sent;
    "hold_refuse": RefuseHold => HoldView;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SendMessage {
    pub to: Vec<String>,
    pub body: String,
    pub kind: MessageKind,
    pub thread: Option<String>,
    pub reply_to: Option<String>,
    pub data_class: DataClass,
    pub attachments: Vec<Attachment>,
    /// A second send with the same id stores nothing.
    pub client_id: Option<String>,
    pub ttl_s: Option<u64>,
    pub require_reply: bool,
    /// Refuse it, rather than queue it, if a recipient is not there.
    pub live: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AskQuestion {
    #[serde(flatten)]
    pub message: SendMessage,
    pub wait_s: Option<f64>,
}

/// A request that was sent, and what has come of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exchange {
    #[serde(flatten)]
    pub sent: Sent,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AwaitReply {
    pub id: String,
    pub wait_s: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadInbox {
    pub after: Option<u64>,
    pub limit: Option<usize>,
    pub wait_s: Option<f64>,
    pub offer: bool,
    /// skep's addition: list the requests that await a reply, and not what is unread.
    pub awaited: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Acknowledge {
    pub seqs: Vec<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Acknowledged {
    pub acked: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FindMessage {
    /// An id, a short id, a delivery's number or `last`.
    pub id: String,
    /// Also find the header of a message to someone else, in a thread of the caller's.
    #[serde(default)]
    pub member: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FoundMessage {
    pub message: Option<Found>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Found {
    Whole(Box<Envelope>),
    Header(Header),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub id: String,
    pub thread: String,
    pub kind: MessageKind,
    pub created_at: Timestamp,
    pub from: Author,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Author {
    pub address: String,
    pub endpoint: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GetReceipts {
    pub id: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ListHolds {
    pub state: Option<HoldState>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HoldList {
    pub holds: Vec<HoldView>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ShowHold {
    pub id: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReleaseHold {
    pub id: String,
    #[serde(default)]
    pub redacted: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RefuseHold {
    pub id: String,
    pub reason: String,
}

impl SendMessage {
    pub fn new(to: impl Into<String>, body: impl Into<String>) -> Self {
        Self { to: vec![to.into()], body: body.into(), ..Self::default() }
    }

    /// Makes this the reply to a message.
    pub fn replying_to(self, original: Found) -> Self {
        let (id, author) = match original {
            Found::Whole(envelope) => (envelope.id, envelope.from.address),
            Found::Header(header) => (header.id, header.from.address),
        };
        Self { to: vec![author], reply_to: Some(id), kind: MessageKind::Reply, ..self }
    }
}

impl ReadInbox {
    pub fn waiting(seconds: f64) -> Self {
        Self { wait_s: Some(seconds), ..Self::default() }
    }

    pub fn page(after: u64, limit: usize) -> Self {
        Self { after: Some(after), limit: Some(limit), ..Self::default() }
    }
}

impl FoundMessage {
    /// The message, if it was delivered to the caller.
    pub fn envelope(&self) -> Option<&Envelope> {
        if let Some(Found::Whole(envelope)) = &self.message { Some(envelope) } else { None }
    }
}
