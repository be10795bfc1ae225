//! What a run logs, and keeping the values that it redacts out of that.

use std::sync::{Arc, Mutex};

use skep_agents::{Host, LogFilter, lock};
use skep_protocol::{Taint, text};

use crate::journal::{Line, Record};
use crate::{Redactor, Run};

/// Logs the attempts that will be made again. Their errors have had their secrets masked already.
pub(super) fn setbacks(run: &Run, lines: &[Line]) {
    for Line(_, record) in lines {
        let (task, why, what) = match record {
            Record::Failed { task, error, retry: true } => {
                (task, error, "has failed, and is tried again")
            }
            Record::Lost { task, why } => (task, why, "was lost"),
            _ => continue,
        };
        let why = || match run[*task].private {
            Some(_) => Taint::WITHHELD.into(),
            None => text::one_line(&run.redactor().text(why), 300),
        };
        tracing::info!("an attempt at `{}` {what}: {}", run[*task].address, why());
    }
}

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
