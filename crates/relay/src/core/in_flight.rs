//! Calls that have gone out, each under the number that its answer comes back with.

use std::collections::BTreeMap;
use std::ops::Deref;

pub(crate) struct InFlight<T> {
    calls: BTreeMap<u64, T>,
    last: u64,
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self { calls: BTreeMap::new(), last: 0 }
    }
}

impl<T> Deref for InFlight<T> {
    type Target = BTreeMap<u64, T>;

    fn deref(&self) -> &Self::Target {
        &self.calls
    }
}

impl<T> InFlight<T> {
    /// Returns the call's number, which is never used again.
    pub(crate) fn begin(&mut self, call: T) -> u64 {
        self.last += 1;
        self.calls.insert(self.last, call);
        self.last
    }

    pub(crate) fn end(&mut self, number: u64) -> Option<T> {
        self.calls.remove(&number)
    }
}
