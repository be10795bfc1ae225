//! `skep runs signal`.

use anyhow::Result;
use serde_json::Value;
use skep_store::RunId;

use super::answer::{json_value, what_follows};
use crate::print;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[arg(value_name = "ID")]
    run: RunId,
    /// The name in the step's `wait`
    name: String,
    /// The step's result
    #[arg(value_name = "JSON", default_value = "null", value_parser = json_value, allow_negative_numbers = true)]
    value: Value,
    /// Signals of one name and key count once
    #[arg(long, value_name = "KEY")]
    id: Option<String>,
}

impl Args {
    pub(super) async fn execute(self) -> Result<()> {
        skep_access::refuse_task("sending a signal")?;
        let (Self { run: id, name, value, id: key }, runs) = (self, skep_access::runs()?);
        let run = runs.load(&id).await?;
        if !runs.signal(&run, &name, key, value.into(), Some(skep_access::signature()?)).await? {
            return print::line("That signal has come before, and counts once.");
        }
        if run.waits().all(|wait| wait.signal.as_ref() != Some(&name)) {
            return print::line(format_args!(
                "Sent `{name}`. It is kept until a step waits for it."
            ));
        }
        print::line(format_args!("Sent `{name}`. {}", what_follows(&runs, &id).await?))
    }
}
