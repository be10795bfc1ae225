//! How many tasks a server carries out at once.

use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::gate::{Gate, Pass};
use crate::lock;

pub struct Slots {
    pub total: usize,
    gate: Gate,
}

/// A task's slot. It is given up while the task waits for another task or a person: tasks that
/// held every slot would otherwise wait for ever.
#[derive(Debug)]
pub(crate) struct Slot {
    gate: Gate,
    priority: i32,
    state: Mutex<SlotState>,
}

#[derive(Debug)]
struct SlotState {
    pass: Option<Pass>,
    /// How many answers the task is waiting for.
    awaited: usize,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        Self { total, gate: Gate::new(total) }
    }

    pub fn free(&self) -> usize {
        self.gate.free()
    }

    fn slot(&self, pass: Pass, priority: i32) -> Arc<Slot> {
        let state = Mutex::new(SlotState { pass: Some(pass), awaited: 0 });
        Arc::new(Slot { gate: self.gate.clone(), priority, state })
    }

    pub(crate) async fn take(&self, priority: i32) -> Arc<Slot> {
        self.slot(self.gate.enter(priority).await, priority)
    }

    pub(crate) fn try_take(&self, priority: i32) -> Option<Arc<Slot>> {
        Some(self.slot(self.gate.try_enter()?, priority))
    }
}

impl Slot {
    /// Waits for something that another task may be holding while it waits for a slot.
    pub(crate) async fn lend_during<T>(slot: Option<&Self>, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        let Some(slot) = slot else { return wait.await };
        if let Poll::Ready(outcome) = futures::poll!(&mut wait) {
            return outcome;
        }
        slot.step_aside();
        let outcome = wait.await;
        slot.come_back().await;
        outcome
    }

    pub(crate) fn step_aside(&self) {
        let mut state = lock(&self.state);
        state.pass = None;
        state.awaited += 1;
    }

    /// Waits for a slot, unless the task is waiting for more answers.
    pub(crate) async fn come_back(&self) {
        let is_last = {
            let mut state = lock(&self.state);
            state.awaited -= 1;
            state.awaited == 0
        };
        if is_last {
            let pass = self.gate.enter(self.priority).await;
            let mut state = lock(&self.state);
            state.pass = (state.awaited == 0).then_some(pass);
        }
    }
}
