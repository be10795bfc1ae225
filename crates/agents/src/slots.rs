//! How many tasks a server carries out at once.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

pub struct Slots {
    pub total: usize,
    permits: Arc<Semaphore>,
}

/// A task's slot. It is given up while the task waits for another task or a person: tasks that
/// held every slot would otherwise wait for ever.
#[derive(Debug)]
pub(crate) struct Slot {
    permits: Arc<Semaphore>,
    /// With how many answers the task is waiting for.
    held: Mutex<(Option<OwnedSemaphorePermit>, usize)>,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        Self { total, permits: Semaphore::new(total).into() }
    }

    pub fn free(&self) -> usize {
        self.permits.available_permits()
    }

    fn slot(&self, permit: Option<OwnedSemaphorePermit>) -> Arc<Slot> {
        Slot { permits: self.permits.clone(), held: (permit, 0).into() }.into()
    }

    pub(crate) async fn take(&self) -> Arc<Slot> {
        self.slot(self.permits.clone().acquire_owned().await.ok())
    }

    pub(crate) fn try_take(&self) -> Option<Arc<Slot>> {
        Some(self.slot(Some(self.permits.clone().try_acquire_owned().ok()?)))
    }
}

impl Slot {
    pub(crate) fn step_aside(&self) {
        let mut held = lock(&self.held);
        *held = (None, held.1 + 1);
    }

    /// Waits for a slot, unless the task is waiting for more.
    pub(crate) async fn come_back(&self) {
        let is_last = {
            let mut held = lock(&self.held);
            held.1 -= 1;
            held.1 == 0
        };
        if is_last {
            let permit = self.permits.clone().acquire_owned().await.ok();
            let mut held = lock(&self.held);
            held.0 = permit.filter(|_| held.1 == 0);
        }
    }
}
