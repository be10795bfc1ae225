//! How each agent fared in one run.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Board;
use crate::Run;
use crate::scheduler::state::State;
use crate::view::Standing;

#[derive(Clone, Default, Serialize)]
pub struct Tally {
    /// The attempts that succeeded or failed.
    tasks: u64,
    failed: u64,
    running: u64,
    queued: u64,
    total_ms: f64,
    slowest_ms: f64,
}

impl Board {
    /// Adds up what each agent did, under its name.
    pub fn tallies(&self, run: &Run) -> BTreeMap<String, Tally> {
        let mut tallies = BTreeMap::<&str, Tally>::new();
        let is_live = !self.is_orphaned && run.status() == skep_store::Status::Running;
        for attempt in self.tries.values().flatten() {
            let Some(agent) = &attempt.agent else { continue };
            let tally = tallies.entry(agent).or_default();
            match (attempt.ended, attempt.standing) {
                (Some(end), Standing::Succeeded | Standing::Failed) => {
                    let took = end.duration_since(attempt.started).as_millis_f64();
                    tally.tasks += 1;
                    tally.failed += u64::from(attempt.standing == Standing::Failed);
                    (tally.total_ms, tally.slowest_ms) =
                        (tally.total_ms + took, tally.slowest_ms.max(took));
                }
                (None, _) => tally.running += u64::from(is_live),
                _ => {}
            }
        }
        let ready = run.tasks.iter().filter(|task| is_live && task.state == State::Ready);
        for call in ready.filter_map(|task| task.call()) {
            tallies.entry(&call.agent.agent).or_default().queued += 1;
        }
        tallies.into_iter().map(|(agent, tally)| (agent.into(), tally)).collect()
    }
}
