//! Requests that wait. Each is looked at again when its endpoint is woken, or its time comes.

use serde_json::Value;
use skep_protocol::scp::Limit;
use skep_protocol::scp::methods::ReadInbox;
use skep_protocol::value;

use super::push::StopWait;
use super::{Caller, Core};
use crate::broker::io::Ticket;
use crate::model::{EndpointId, MessageId, Time};

/// How often a wait is looked at, if it can end without a delivery.
const RECHECK_SECONDS: u64 = 1;

pub(crate) enum Wait {
    Inbox(ReadInbox),
    Inject,
    /// It waits for the reply to a request. The result extends the value.
    Ask(MessageId, Value),
    Stop(StopWait),
    Wake,
}

/// How much time a wait has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TimeLeft {
    Left,
    /// Answer with what there is.
    Spent,
    /// Nobody may be listening: answer, and hand nothing over.
    Gone,
}

struct Parked {
    ticket: Ticket,
    endpoint: Option<EndpointId>,
    wait: Wait,
    until: Time,
    due: Time,
}

#[derive(Default)]
pub(crate) struct Waits(Vec<Parked>);

impl Waits {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.0.iter().map(|parked| parked.due).min()
    }

    pub(crate) fn shift(&mut self, milliseconds: i64) {
        for parked in &mut self.0 {
            parked.until.0 += milliseconds;
            parked.due.0 += milliseconds;
        }
    }

    /// Something has happened that an endpoint may be waiting for.
    pub(super) fn wake(&mut self, endpoint: &EndpointId, now: Time) {
        for parked in &mut self.0 {
            if parked.endpoint.as_ref() == Some(endpoint) {
                parked.due = now;
            }
        }
    }

    fn take_due(&mut self, now: Time) -> Option<Parked> {
        Some(self.0.remove(self.0.iter().position(|parked| parked.due <= now)?))
    }
}

impl Core {
    pub(super) fn park(&mut self, ticket: Ticket, wait: Wait, seconds: f64) {
        let limit =
            self.connections.get(ticket.connection).map_or(Limit::WaitMaxS, |open| open.wait);
        let seconds = seconds.clamp(0.0, self.limit(limit).min(self.limit(Limit::WaitMaxS)) as f64);
        // Nobody would hear the answer to a notification, and nothing bounds how many there are.
        let until =
            self.now.plus_ms(if ticket.id.is_some() { (seconds * 1000.0) as u64 } else { 0 });
        let endpoint =
            self.connections.binding(ticket.connection).map(|binding| binding.endpoint.clone());
        self.waits.0.push(Parked { ticket, endpoint, wait, until, due: self.now });
    }

    pub(crate) fn poll_waits(&mut self) {
        while let Some(parked) = self.waits.take_due(self.now) {
            let time_left = if self.now < parked.until { TimeLeft::Left } else { TimeLeft::Spent };
            self.poll(parked, time_left);
        }
    }

    pub(super) fn give_up_waits(&mut self, chosen: impl Fn(&Ticket) -> bool) {
        for parked in Vec::from_iter(self.waits.0.extract_if(.., |parked| chosen(&parked.ticket))) {
            self.poll(parked, TimeLeft::Gone);
        }
    }

    fn poll(&mut self, mut parked: Parked, time_left: TimeLeft) {
        let time_left = if self.stopping { TimeLeft::Gone } else { time_left };
        let caller = self.caller(parked.ticket.connection);
        let outcome = caller.map(|caller| self.look(&caller, &mut parked.wait, time_left));
        if let Some(outcome) = outcome.transpose() {
            return self.respond(parked.ticket, outcome);
        }
        let recheck = self.now.plus(RECHECK_SECONDS);
        let due = match &parked.wait {
            Wait::Inbox(params) if !params.offer => parked.until,
            Wait::Stop(wait) => wait.gathered_at().unwrap_or(parked.until).min(recheck),
            _ => parked.until.min(recheck),
        };
        self.waits.0.push(Parked { due: due.max(self.now.plus_ms(1)), ..parked });
    }

    fn look(&mut self, caller: &Caller, wait: &mut Wait, time_left: TimeLeft) -> Option<Value> {
        match wait {
            Wait::Inbox(params) => self.look_in_inbox(caller, params, time_left).map(value::json),
            Wait::Inject => self.look_for_injection(caller, time_left).map(value::json),
            Wait::Ask(request, sent) => self.look_for_reply(caller, request, sent, time_left),
            Wait::Stop(wait) => self.look_for_push(caller, wait, time_left).map(value::json),
            Wait::Wake => self.look_for_wake(caller, time_left).map(value::json),
        }
    }
}
