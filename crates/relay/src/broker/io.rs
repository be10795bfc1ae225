//! What passes between the broker and whatever runs it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde_json::Value;
use skep_protocol::scp::{Instance, Limits, Request, Response};

use crate::{Answered, PolicyFile, Question};

/// One connection. Its number is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Where the answer to a request goes.
#[derive(Debug, Clone)]
pub(super) struct Ticket {
    pub(super) connection: ConnectionId,
    pub(super) id: Option<Value>,
}

/// What stays the same while a broker runs.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub limits: Limits,
    /// The providers for which there is a waker (19.2).
    pub wakers: BTreeSet<String>,
    /// What `hello` says of the broker, besides its policy.
    pub about: serde_json::Map<String, Value>,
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
}

/// A process and those above it.
#[derive(Debug, Clone, Default)]
pub struct Descent {
    pub own: Option<Instance>,
    /// Nearest first.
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
    /// What came of an [`Effect::Wake`].
    Woke {
        run: u64,
        outcome: WakeOutcome,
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
    Judge {
        case: u64,
        question: Question,
    },
    Wake {
        run: u64,
        waker: WakeRun,
    },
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
    /// With a reason token.
    Declined(String),
    Failed {
        code: Option<i32>,
        error: String,
    },
}
