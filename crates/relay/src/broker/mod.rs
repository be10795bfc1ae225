//! The broker: events and the time go in; effects and the next deadline come out.
//!
//! It owns no socket, clock or source of randomness. All that must survive it is in its [`Store`],
//! and no effect leaves before [`Broker::commit`] has stored what justifies it.

#![deny(clippy::disallowed_methods)]

pub(crate) mod io;

use std::ops::DerefMut;

use skep_protocol::scp::{Response, RpcError};

use crate::bridge::Bridge;
use crate::core::{Core, Handover};
use crate::hub::Hub;
use crate::model::Time;
use crate::{
    ConnectionId, Door, Effect, Event, Host, Rejection, Result, Settings, Store, StoreError,
};

const CHECK_SECONDS: u64 = 10;
const SWEEP_SECONDS: u64 = 600;

/// The [`Bridge`] of a machine's broker, or a [`Hub`]. Each has a core, and hears every event first.
pub(crate) trait RoleHandler: DerefMut<Target = Core> {
    /// Takes in what is the role's, and passes the rest to its core.
    fn on_event(&mut self, event: Event);

    fn on_handover(&mut self, handover: Handover);

    /// This runs every few seconds.
    fn on_check(&mut self);

    /// This runs every few minutes.
    fn on_sweep(&mut self) {}

    fn before_commit(&mut self);

    /// A commit with these effects has failed. Returns what to do instead.
    fn on_lost_commit(&mut self, lost: &[Effect]) -> Vec<Effect>;

    fn deadline(&self) -> Option<Time> {
        None
    }

    /// The clock has been set back, by so many milliseconds below zero.
    fn shift(&mut self, _milliseconds: i64) {}

    fn admit(&mut self, _: ConnectionId, _: Door) -> Result<(), Rejection> {
        Err(Rejection::Invalid)
    }

    /// Lets the role and the requests that wait act on what has happened, until neither has more to do.
    fn catch_up(&mut self) {
        loop {
            while let Some(handover) = self.seam.handovers.pop_front() {
                self.on_handover(handover);
            }
            self.poll_waits();
            if self.seam.handovers.is_empty() {
                return;
            }
        }
    }
}

/// An scp/1 broker.
pub struct Broker {
    role: Box<dyn RoleHandler>,
    next_check: Time,
    next_sweep: Time,
}

impl Broker {
    /// Takes over whatever an earlier broker left in the store (5.1). Commit before serving.
    pub fn start(store: Store, host: Box<dyn Host>, settings: Settings, now: Time) -> Self {
        let core = Core::start(store, host, settings, now);
        let role: Box<dyn RoleHandler> =
            if core.is_hub() { Box::new(Hub::new(core)) } else { Box::new(Bridge::new(core)) };
        let mut broker = Self { role, next_check: now, next_sweep: now };
        broker.handle(Event::Timer, now);
        broker
    }

    /// Takes in one event.
    pub fn handle(&mut self, event: Event, now: Time) {
        self.role.store.begin();
        self.set_clock(now);
        match event {
            Event::Timer => self.do_housekeeping(now),
            event => self.role.on_event(event),
        }
        self.role.catch_up();
    }

    /// At a hub, this takes the place of [`Event::Opened`].
    pub fn admit(&mut self, id: ConnectionId, door: Door, now: Time) -> Result<(), Rejection> {
        self.set_clock(now);
        self.role.admit(id, door)
    }

    /// Stores what has been decided, and returns what to do about it.
    ///
    /// If it cannot be stored, none of it happened. Whoever was to hear of it gets the error
    /// instead, and loses the connection, which may be bound to an endpoint that is not there.
    pub fn commit(&mut self) -> (Vec<Effect>, Result<(), StoreError>) {
        self.role.before_commit();
        let effects = std::mem::take(&mut self.role.effects);
        let Err(error) = self.role.store.commit() else { return (effects, Ok(())) };
        // What a bridge and its hub think that the other has is put right when they meet again.
        let (mut answers, mut closes) = (Vec::new(), self.role.on_lost_commit(&effects));
        for effect in effects {
            match effect {
                Effect::Respond(connection, Response { id, .. }) => {
                    let outcome =
                        Err(RpcError::internal(format!("the relay's store failed: {error}")));
                    answers.push(Effect::Respond(connection, Response { id, outcome }));
                    closes.push(Effect::Close(connection));
                }
                Effect::Close(_) | Effect::Dismiss(..) | Effect::Restart => closes.push(effect),
                _ => closes.extend(self.role.abandon(&effect).map(Effect::Close)),
            }
        }
        answers.append(&mut closes);
        (answers, Err(error))
    }

    /// Puts on the disk the commits that did not need to wait for it.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.role.store.flush()
    }

    /// When to send [`Event::Timer`], if nothing comes first.
    pub fn deadline(&self) -> Time {
        let deadlines = self.role.waits.deadline().into_iter().chain(self.role.deadline());
        deadlines.fold(self.next_check.min(self.next_sweep), Time::min)
    }

    /// Whether a model or a waker has yet to answer.
    pub fn is_busy(&self) -> bool {
        self.role.is_busy()
    }

    /// A clock that is set back must not hold up what was about to happen.
    fn set_clock(&mut self, now: Time) {
        let step = now.0 - self.role.now.0;
        if step < 0 {
            self.role.waits.shift(step);
            self.role.shift(step);
            (self.next_check, self.next_sweep) = (now, now);
        }
        self.role.live.registry.now = now;
    }

    fn do_housekeeping(&mut self, now: Time) {
        if self.next_check <= now {
            self.next_check = now.plus(CHECK_SECONDS);
            self.role.check();
            self.role.on_check();
        }
        if self.next_sweep <= now {
            self.role.on_sweep();
            self.next_sweep = now.plus(if self.role.sweep() { 1 } else { SWEEP_SECONDS });
        }
    }
}
