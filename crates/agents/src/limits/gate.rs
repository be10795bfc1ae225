//! A limit on how many tasks are somewhere at once, with a line that goes by priority.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::lock;

/// A place in a line: by priority, and then by arrival.
pub(crate) type Rank = (Reverse<i32>, u64);

#[derive(Debug, Clone)]
pub(crate) struct Gate(Arc<Mutex<GateState>>);

/// Nobody waits while there is room.
#[derive(Debug)]
struct GateState {
    free: usize,
    arrivals: u64,
    line: BTreeMap<Rank, oneshot::Sender<Pass>>,
}

/// Room for one task. Dropping it lets the next one in.
#[derive(Debug)]
pub(crate) struct Pass(Gate);

impl Drop for Pass {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        match state.line.pop_first() {
            None => state.free += 1,
            Some((_, next)) => {
                // If that task has just given up, the pass comes back here.
                drop(state);
                let _ = next.send(Self(self.0.clone()));
            }
        }
    }
}

impl Gate {
    pub(crate) fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(GateState { free: limit, arrivals: 0, line: BTreeMap::new() })))
    }

    pub(crate) fn free(&self) -> usize {
        lock(&self.0).free
    }

    pub(crate) fn try_enter(&self) -> Option<Pass> {
        let mut state = lock(&self.0);
        state.free = state.free.checked_sub(1)?;
        Some(Pass(self.clone()))
    }

    pub(crate) async fn enter(&self, priority: i32) -> Pass {
        let (sender, pass) = oneshot::channel();
        let rank = {
            let mut state = lock(&self.0);
            if state.free > 0 {
                state.free -= 1;
                return Pass(self.clone());
            }
            state.arrivals += 1;
            let rank = (Reverse(priority), state.arrivals);
            state.line.insert(rank, sender);
            rank
        };
        // A task that stops waiting leaves the line.
        scopeguard::defer!(drop(lock(&self.0).line.remove(&rank)));
        pass.await.expect("a task leaves the line only with a pass")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_line_goes_by_priority_and_one_who_leaves_it_takes_no_room() {
        let gate = Gate::new(1);
        let first = gate.try_enter().unwrap();
        let [mut low, mut high, mut gone, mut later] =
            [0, 5, 9, 5].map(|rank| gate.enter(rank).boxed());
        for waiter in [&mut low, &mut high, &mut gone, &mut later] {
            assert!(waiter.now_or_never().is_none());
        }
        drop((first, gone));
        for mut next in [high, later, low] {
            assert_eq!(gate.free(), 0);
            assert!((&mut next).now_or_never().is_some());
        }
        assert_eq!(gate.free(), 1);
    }
}
