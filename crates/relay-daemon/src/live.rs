//! A broker on the real clock, as the daemon and a hub both run it.

use std::time::Duration;

use jiff::Timestamp;
use skep_relay::{Broker, Effect, Event, Settings, Store, Time};
use tokio::time::Instant;

use crate::Machine;

/// How long a commit that did not wait for the disk may stay off it.
const FLUSH: Duration = Duration::from_secs(1);

pub fn now() -> Time {
    Timestamp::now().into()
}

pub struct LiveBroker {
    pub broker: Broker,
    flush_at: Option<Instant>,
}

impl LiveBroker {
    pub fn start(store: Store, machine: Machine, settings: Settings) -> Self {
        let broker = Broker::start(store, Box::new(machine), settings, now());
        Self { broker, flush_at: Some(Instant::now()) }
    }

    pub fn handle(&mut self, event: Event) {
        if !matches!(event, Event::Timer) {
            self.flush_at.get_or_insert_with(|| Instant::now() + FLUSH);
        } else if self.flush_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.flush();
        }
        self.broker.handle(event, now());
    }

    /// When to send [`Event::Timer`], if nothing comes first.
    pub fn deadline(&self) -> Instant {
        let wait = self.broker.deadline().0.saturating_sub(now().0).max(0).unsigned_abs();
        self.flush_at.into_iter().fold(Instant::now() + Duration::from_millis(wait), Instant::min)
    }

    /// Commits, and gives the effects if there are any. Acting on them may close a connection,
    /// which is again something to commit.
    pub fn commit(&mut self) -> Option<Vec<Effect>> {
        let (effects, stored) = self.broker.commit();
        stored.unwrap_or_else(|why| tracing::error!("the store failed: {why}"));
        (!effects.is_empty()).then_some(effects)
    }

    pub fn flush(&self) {
        self.broker.flush().unwrap_or_else(|why| tracing::error!("cannot flush the store: {why}"));
    }
}
