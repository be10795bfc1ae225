//! `skep attach`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use skep_access::RelaySession;
use skep_access::supervised::SupervisedAgent;
use skep_home::usage;

use crate::exit::Exit;
use crate::print;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Its name in `skep list`. When you quit its harness, it goes on with its task, if it has one
    name: String,
}

impl Args {
    pub(super) async fn execute(self) -> Result<Exit> {
        skep_access::require_person("attaching to an agent")?;
        let agent = SupervisedAgent::named(&self.name)?;
        agent.known()?;
        ensure!(
            std::io::stdin().is_terminal(),
            usage("attaching takes a terminal; `skep logs` prints what an agent has done")
        );
        let has_ended_well = skep_supervisor::attach(&agent, &mut RelaySession::new(None)?).await?;
        let record = agent.known()?;
        if record.is_busy && record.live_supervisor().is_some() {
            print::note(format_args!(
                "{0} goes on with its task. `skep end {0}` ends it.",
                agent.name
            ));
        }
        Ok(Exit::Code((!has_ended_well).into()))
    }
}
