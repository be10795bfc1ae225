//! `skep check`.

use std::path::PathBuf;

use anyhow::Result;
use skep_protocol::text;
use skep_swarm::{AgentKind, Bundle, Graph};

use super::inputs::ModelArgs;
use crate::style::{GOOD, count};
use crate::{disk, print};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A swarm file, or its folder
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Print how the steps depend on each other, as a Mermaid flowchart
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub(super) fn execute(self) -> Result<()> {
        let bundle = disk::load_swarm(&self.path, self.model.choice())?;
        if self.graph {
            return print::text(
                &Graph::new(bundle.main().plan.steps.iter().map(|step| &**step)).mermaid(),
            );
        }
        print::line(verdict(&bundle))
    }
}

fn verdict(bundle: &Bundle) -> String {
    let swarm = bundle.main();
    let declared =
        swarm.agents.values().filter(|it| !matches!(it.kind, AgentKind::Memory)).count() as u64;
    let (agents, steps) = (count(declared, "agent"), count(swarm.plan.steps.len() as u64, "step"));
    let path = text::printable(&disk::shorten(&swarm.path).to_string_lossy());
    format!("{GOOD}✓{GOOD:#} {path} is sound: {agents}, {steps}")
}
