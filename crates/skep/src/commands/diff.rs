//! `skep diff`.

use std::io::IsTerminal;

use anyhow::Result;
use skep_access::supervised::SupervisedAgent;
use skep_protocol::text;

use crate::print;
use crate::style::{BAD, BUSY, GOOD, STRONG};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Its name in `skep list`. Without a worktree of its own, all changes to its folder since it began are shown
    name: String,
}

impl Args {
    pub(super) fn execute(self) -> Result<()> {
        skep_access::require_person("reading another agent's changes")?;
        let agent = SupervisedAgent::named(&self.name)?;
        let diff = agent.known()?.diff()?;
        if diff.is_empty() {
            print::note(format_args!("{} has changed nothing.", agent.name));
            return Ok(());
        }
        // A pipe gets a patch that `git apply` takes.
        if !std::io::stdout().is_terminal() {
            return print::exactly(&format!("{diff}\n"));
        }
        for line in diff.lines() {
            let style = match line.chars().next() {
                _ if line.starts_with("diff --git") => STRONG,
                Some('+') => GOOD,
                Some('-') => BAD,
                Some('@') => BUSY,
                _ => anstyle::Style::new(),
            };
            print::line(format_args!("{style}{}{style:#}", text::printable(line)))?;
        }
        Ok(())
    }
}
