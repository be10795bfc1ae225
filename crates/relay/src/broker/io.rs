//! What passes between the broker and whatever runs it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::scp::{Instance, Limits, Refusal, Request, Response};

use crate::{Answered, Login, PolicyFile, Question};

/// One connection. Its number is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

impl ConnectionId {
    /// This stands for what the broker does in an endpoint's name.
    pub(crate) const NONE: Self = Self(0);
}

/// Where the answer to a request goes.
#[derive(Debug, Clone)]
pub(crate) struct Ticket {
    pub(crate) connection: ConnectionId,
    pub(crate) id: Option<Value>,
}

/// What stays the same while a broker runs.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub limits: Limits,
    /// The providers for which there is a waker (19.2).
    pub wakers: BTreeSet<String>,
    /// What `hello` says of the broker, besides its policy.
    pub about: serde_json::Map<String, Value>,
    pub role: Role,
}

#[derive(Debug, Clone, Default)]
pub enum Role {
    /// One machine's broker.
    #[default]
    Alone,
    /// One machine's broker, with a bridge to a hub (14.2).
    Linked(Login),
    /// An account's hub (14.1).
    Hub(Card),
}

/// Who a hub is to other hubs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub account: String,
    pub url: String,
    /// This is its public key.
    pub key: String,
}

/// How a connection came to a hub. A string is the hash of its bearer credential.
#[derive(Debug, Clone)]
pub enum Door {
    Socket(String),
    Http(String),
    Mcp(String),
    /// The console's and the command line's way to manage the account.
    Account(String),
    /// Another hub's request, whose signature has been verified.
    Peer(PeerHeader),
    /// The hub's own process.
    Operator,
}

/// What every request of another hub's says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeerHeader {
    pub account: String,
    pub key: String,
    pub nonce: String,
    /// The time is in milliseconds since 1970.
    pub at: i64,
}

/// Why a hub does not take a connection (14.1).
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Rejection {
    Invalid,
    Revoked,
    Expired,
    /// It has as many as it may.
    Busy,
}

/// What happens on the bridge's socket.
#[derive(Debug)]
pub enum FromHub {
    Connected,
    Frame(Value),
    /// With `for_good`, it is not dialled again until [`ToHub::Relink`].
    Lost {
        why: String,
        for_good: bool,
    },
}

#[derive(Debug)]
pub enum ToHub {
    Frame(Value),
    /// Hang up, and dial again after a pause, unless `for_good`.
    HangUp {
        why: String,
        for_good: bool,
    },
    /// Read the login again, and dial at once.
    Relink,
}

/// A request to another hub.
#[derive(Debug, Clone)]
pub enum PeerCall {
    /// It asks for the [`Card`] of whichever hub is at this address.
    Card(String),
    Signed {
        to: Card,
        method: &'static str,
        params: Value,
    },
}

/// One call of a machine's waker (19.3).
#[derive(Debug, Clone)]
pub struct Webhook {
    pub url: String,
    pub secret: String,
    pub payload: Value,
}

/// The questions that the broker asks of its machine.
pub trait Host {
    fn random(&self, bytes: &mut [u8]);

    fn is_running(&self, pid: u32) -> bool;

    /// Where a client's process stands, as the kernel tells it.
    fn descent(&self, pid: u32) -> Descent;

    /// An existing path, with its symbolic links resolved.
    fn real_path(&self, path: &str) -> Option<PathBuf>;

    fn time_zone(&self) -> TimeZone;

    /// What links this machine to a hub now.
    fn login(&self) -> Result<Option<Login>, String> {
        Ok(None)
    }
}

/// A process and those above it.
#[derive(Debug, Clone, Default)]
pub struct Descent {
    pub own: Option<Instance>,
    /// The nearest comes first.
    pub ancestors: Vec<Instance>,
    /// A run's task started it.
    pub in_task: bool,
}

/// Something that happened.
#[derive(Debug)]
pub enum Event {
    /// `pid` is that of the process at the other end, if the kernel knows it.
    Opened {
        connection: ConnectionId,
        pid: Option<u32>,
    },
    Request(ConnectionId, Request),
    Closed(ConnectionId),
    /// A watcher fell behind.
    Unsubscribed(ConnectionId),
    Policy(PolicyFile),
    /// What came of an [`Effect::Judge`].
    Judged {
        case: u64,
        answer: Answered,
    },
    /// What came of an [`Effect::Wake`] or an [`Effect::Webhook`].
    Woke {
        run: u64,
        outcome: WakeOutcome,
    },
    Hub(FromHub),
    /// What came of each of an [`Effect::Call`]'s requests.
    Answered {
        call_id: u64,
        answers: Vec<Result<Value, Refusal>>,
    },
    /// The deadline has come.
    Timer,
    /// The broker is about to exit. Every wait ends, and new requests are refused.
    Stopping,
}

/// Something to do, in order.
#[derive(Debug)]
pub enum Effect {
    Respond(ConnectionId, Response),
    /// The parameters of a `fleet` notification.
    Notify(ConnectionId, Value),
    /// Close the connection once its answers are out, and then send [`Event::Closed`].
    Close(ConnectionId),
    /// Write a session's marker (E.6).
    Mark {
        session: String,
        marker: Value,
    },
    /// See to it that the process goes on having this key, whatever the clock and the time zone do.
    RememberKey(Instance),
    Judge {
        case: u64,
        question: Question,
    },
    Wake {
        run: u64,
        waker: WakeRun,
    },
    Hub(ToHub),
    /// Stop, for a broker with the new login to start.
    Restart,
    /// The rest are a hub's. This is a notification, by its method and parameters.
    Push(ConnectionId, &'static str, Value),
    /// This is [`Effect::Close`], with a WebSocket's code and a reason.
    Dismiss(ConnectionId, u16, &'static str),
    Call {
        call_id: u64,
        calls: Vec<PeerCall>,
    },
    Webhook {
        run: u64,
        webhook: Webhook,
    },
    /// The hashes of the credentials and the keys of the contacts. Whoever has none is a stranger.
    Acquainted(BTreeSet<String>),
}

/// One run of a provider's waker (19.2).
#[derive(Debug, Clone)]
pub struct WakeRun {
    pub provider: String,
    /// It holds no body and no credential.
    pub request: Value,
    pub ticket: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum WakeOutcome {
    Resumed,
    /// It holds a token that gives the reason.
    Declined(String),
    Failed {
        code: Option<i32>,
        error: String,
    },
}
