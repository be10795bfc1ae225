//! What a run logs, and keeping the values that it redacts out of that.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use skep_agents::Host;
use skep_protocol::{Taint, text};

use crate::Run;
use crate::journal::{Line, Record, TaskId};

/// A command that shows setbacks itself turns this target off.
const SETBACKS: &str = "skep_engine::setbacks";

/// Logs the attempts that will be made again. Their errors have had their secrets masked already.
pub(super) fn setbacks(run: &Run, lines: &[Line]) {
    // The start of the next attempt may be in the same commit.
    let starts = LazyCell::new(|| {
        let start = |(at, line): (usize, &Line)| match line.1 {
            Record::Started { task } => Some((task, at)),
            _ => None,
        };
        HashMap::<TaskId, usize>::from_iter(lines.iter().enumerate().filter_map(start))
    });
    for (at, Line(_, record)) in lines.iter().enumerate() {
        let (task, why, what) = match record {
            Record::Failed { task, error, retry: true, .. } => {
                let back_off = run.rest(*task).as_secs_f64();
                (*task, error, format!("has failed, and is tried again in {back_off:.2} s"))
            }
            Record::Lost { task, why } => (*task, why, "was lost".into()),
            Record::Paused { task, until, why } => (*task, why, format!("waits until {until:.0}")),
            _ => continue,
        };
        let number = || run[task].attempts - u32::from(starts.get(&task) > Some(&at));
        let why = || match run[task].private {
            Some(_) => Taint::WITHHELD.into(),
            None => text::one_line(&run.redactor().text(why), 300),
        };
        let (id, address) = (run.id().as_str(), &*run[task].address);
        tracing::warn!(target: SETBACKS, run = id,
            task = address,
            "attempt {} at `{address}` {what}: {}",
            number(),
            why()
        );
    }
}

/// Tells the host's filter what a run keeps out of its agents' standard error.
#[derive(Default)]
pub(super) struct RedactedLog {
    /// The filter has been told so many of the run's values.
    told: usize,
    /// The filter forgets none of them while this is there.
    life: Arc<()>,
}

impl RedactedLog {
    /// Returns `None` if nothing is logged.
    pub(super) fn new(run: &Run, host: &Host) -> Option<Self> {
        host.log?;
        let mut agents = run.bundle().agents();
        if host.withholds_private && agents.any(|agent| agent.private) {
            host.log_filter.withhold();
        }
        let mut log = Self::default();
        log.catch_up(run, host);
        Some(log)
    }

    /// Passes on what the run has learned since.
    pub(super) fn catch_up(&mut self, run: &Run, host: &Host) {
        if host.withholds_private && run.has_private_data() {
            host.log_filter.withhold();
        }
        let values = run.redactor().values();
        if self.told < values.len() {
            host.log_filter.redact(&self.life, values[self.told..].iter().cloned());
            self.told = values.len();
        }
    }
}
