//! Keeps the values that a run redacts out of what its agents log.

use std::sync::{Arc, Mutex};

use skep_agents::{Host, LogFilter, lock};

use crate::{Redactor, Run};

/// A copy of the run's redactor, for the tasks that read the agents' standard error.
pub(super) struct RedactedLog {
    redactor: Arc<Mutex<Redactor>>,
    _filter: Arc<LogFilter>,
}

impl RedactedLog {
    /// `None` if nothing is logged, or nothing is redacted.
    pub(super) fn new(run: &Run, host: &Host) -> Option<Self> {
        if host.log.is_none() || !run.redactor().is_active() {
            return None;
        }
        let redactor = Arc::new(Mutex::new(run.redactor().clone()));
        let copy = redactor.clone();
        let filter: Arc<LogFilter> = Arc::new(move |text| lock(&copy).text(text));
        host.filter_log(&filter);
        Some(Self { redactor, _filter: filter })
    }

    /// Takes in what the run has learned since.
    pub(super) fn catch_up(&self, run: &Run) {
        let mut redactor = lock(&self.redactor);
        let known = redactor.values().len();
        redactor.extend(run.redactor().values()[known..].iter().cloned());
    }
}
