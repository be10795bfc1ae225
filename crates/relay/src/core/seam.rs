//! All that the core knows of the bridge or the hub around it.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;
use skep_protocol::scp::Refusal;
use skep_protocol::scp::methods::{Hibernated, SetMachineWaker};

use super::Cleared;
use crate::Result;
use crate::broker::io::Ticket;
use crate::model::{Endpoint, Message};

#[derive(Default)]
pub(crate) struct Seam {
    /// The role takes these before the event that caused them is over.
    pub(crate) handovers: VecDeque<Handover>,
    /// A bridge says here why nothing can go to the hub now.
    pub(crate) hub_fault: Option<Refusal>,
    /// A hub says here that its store is over `storedBytes`.
    pub(crate) is_store_full: bool,
}

/// What the core leaves for its role to act on.
pub(crate) enum Handover {
    /// The role answers this request, once it has asked beyond this broker.
    Request(Ticket, Remote),
    /// A request that the role made in an endpoint's name has its outcome.
    Settled(Ticket, Result<Value>),
    /// A message has been stored for these recipients.
    Posted(Box<Message>, Vec<Rc<Endpoint>>),
    /// Mail waits for a row that mirrors another broker's.
    Mail(Rc<Endpoint>),
    /// A parcel has been stored under this key.
    Parcel(String),
}

/// What a request still needs from another broker.
pub(crate) enum Remote {
    Send(Box<Cleared>),
    ListContacts,
    /// This result is given once the hub has heard of the change.
    Mirror(Box<Hibernated>),
    SetWaker(SetMachineWaker),
}

impl Seam {
    pub(super) fn hand_over(&mut self, handover: Handover) {
        self.handovers.push_back(handover);
    }

    pub(crate) fn require_hub(&self) -> Result<()> {
        self.hub_fault.clone().map_or(Ok(()), Err)
    }
}
