//! A bridge's `rate`: turns that are evenly spaced, in one process or in a whole cluster.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use skep_protocol::Failure;
use skep_store::Store;
use tokio::time::{Instant, sleep, sleep_until};

use super::gate::Gate;
use crate::lock;

pub(crate) struct Pace {
    gap: Duration,
    /// Only the first in line waits for the clock, so a task that is cancelled costs no turn.
    line: Gate,
    next: Mutex<Instant>,
    store: Arc<dyn Store>,
    /// A cluster's store has the turns of all nodes under this name.
    name: String,
}

impl Pace {
    pub(crate) fn new(gap: Duration, store: Arc<dyn Store>, name: String) -> Self {
        Self { gap, line: Gate::new(1), next: Mutex::new(Instant::now()), store, name }
    }

    /// Waits for a turn. The first in line also waits for `pause`, which so holds up all the others.
    pub(crate) async fn turn(
        &self,
        priority: i32,
        pause: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let _first = self.line.enter(priority).await;
        let next = *lock(&self.next);
        if next > Instant::now() {
            sleep_until(next).await;
        }
        pause.await;
        if let Some(cluster) = self.store.cluster().filter(|_| !self.gap.is_zero()) {
            while let wait = cluster.turn(&self.name, self.gap).await?
                && !wait.is_zero()
            {
                sleep(wait).await;
            }
        }
        *lock(&self.next) = Instant::now() + self.gap;
        Ok(())
    }
}
