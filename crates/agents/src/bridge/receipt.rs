//! Keeps a task from making its SQL write twice.
//!
//! A runner can stop after the database has committed and before the run's journal has the result,
//! and the task is then attempted again. So a receipt goes into skep's store just before each commit.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::{Data, Failure, value};
use skep_store::RECEIPTS;

use crate::Task;
use crate::performer::Declaration;

/// A write that was about to be committed.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The transaction's id, by which PostgreSQL can tell what became of it.
    pub(super) transaction: Option<String>,
    pub(super) rows: Vec<Value>,
}

/// Where one task's receipt is kept.
pub(super) struct Receipts<'a> {
    declaration: Declaration<'a>,
    name: String,
}

pub(super) fn in_doubt() -> Failure {
    Failure::lasting(
        "an earlier attempt came as far as its commit, so its write may have been made, and is \
         not made again; look in the database, and fork the run if it is missing",
    )
}

impl<'a> Receipts<'a> {
    pub(super) fn of(declaration: Declaration<'a>, task: &Task) -> Self {
        let call =
            value::digest((&task.capsule.idempotency_key, &task.call.agent, &task.call.args));
        Self { declaration, name: format!("sql/{call}") }
    }

    pub(super) async fn earlier(&self) -> Result<Option<Receipt>, Failure> {
        let kept = self.declaration.store().recall(RECEIPTS, &self.name).await?;
        kept.map_or(Ok(None), |kept| Option::deserialize(&*kept.value).map_err(|_| in_doubt()))
    }

    /// `None` withdraws the receipt of a commit that is known to have failed.
    pub(super) async fn keep(&self, receipt: Option<Receipt>) -> Result<(), Failure> {
        let mut kept = Data::new(value::json(receipt));
        self.declaration.mask.data(&mut kept);
        Ok(self.declaration.store().keep(RECEIPTS, &self.name, kept, None).await?)
    }
}
