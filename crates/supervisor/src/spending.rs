//! What spawned coding agents have spent. A run's own agents are in its journal.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use skep_models::{Cost, Tokens};
use skep_store::MachineState;

/// What one run of a worker has spent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerExpense {
    pub at: Timestamp,
    pub worker: String,
    pub harness: String,
    pub tokens: Tokens,
    pub cost: Cost,
}

fn day_of(time: Timestamp) -> Date {
    time.to_zoned(TimeZone::UTC).date()
}

/// The days on which anything was spent.
fn days() -> Result<MachineState<BTreeSet<Date>>> {
    Ok(MachineState::new(&skep_home::folder()?, "spending"))
}

fn expenses_on(day: Date) -> Result<MachineState<Vec<WorkerExpense>>> {
    Ok(MachineState::new(&skep_home::folder()?, format!("spending-{day}")))
}

pub(crate) fn record(worker: &str, harness: &str, tokens: Tokens, cost: Cost) -> Result<()> {
    let at = Timestamp::now();
    days()?.update(|days| days.insert(day_of(at)))?;
    let expense =
        WorkerExpense { at, worker: worker.into(), harness: harness.into(), tokens, cost };
    Ok(expenses_on(day_of(at))?.update(|expenses| expenses.push(expense))?)
}

pub fn worker_expenses(since: Timestamp) -> Result<Vec<WorkerExpense>> {
    let mut expenses = Vec::new();
    for day in days()?.read()?.range(day_of(since)..) {
        expenses
            .extend(expenses_on(*day)?.read()?.into_iter().filter(|expense| expense.at >= since));
    }
    Ok(expenses)
}
