//! What a run logs, and keeping the values that it redacts out of that.

use std::sync::atomic::{AtomicBool, Ordering};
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
    /// It is there if the host withholds what is private, and is set once the run may have any.
    is_private: Option<Arc<AtomicBool>>,
    _filter: Arc<LogFilter>,
}

impl RedactedLog {
    /// `None` if nothing is logged, or nothing is kept out of the log.
    pub(super) fn new(run: &Run, host: &Host) -> Option<Self> {
        if host.log.is_none() || !(run.redactor().is_active() || host.withholds_private) {
            return None;
        }
        let redactor = Arc::new(Mutex::new(run.redactor().clone()));
        let mut agents = run.bundle().swarms().iter().flat_map(|swarm| swarm.agents.values());
        let may_be_private = || agents.any(|agent| agent.private) || run.has_private_data();
        let is_private =
            host.withholds_private.then(may_be_private).map(AtomicBool::new).map(Arc::new);
        let (copy, is_withheld) = (redactor.clone(), is_private.clone());
        let filter: Arc<LogFilter> = Arc::new(move |text| {
            let is_withheld = is_withheld.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
            if is_withheld && !text.is_empty() {
                Taint::WITHHELD.into()
            } else {
                lock(&copy).text(text)
            }
        });
        host.filter_log(&filter);
        Some(Self { redactor, is_private, _filter: filter })
    }

    /// Takes in what the run has learned since.
    pub(super) fn catch_up(&self, run: &Run) {
        if let Some(is_private) = &self.is_private {
            is_private.fetch_or(run.has_private_data(), Ordering::Relaxed);
        }
        let mut redactor = lock(&self.redactor);
        let known = redactor.values().len();
        redactor.extend(run.redactor().values()[known..].iter().cloned());
    }
}
