//! Taking, giving up and listing leases on files.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use skep_protocol::scp::EndpointKind;
use skep_protocol::scp::methods::{Filter, ListEndpoints};
use skep_swarm::Period;
use skep_workspace::{Holder, Lease, Leases};

use crate::RelaySession;

const USUAL: Period = Period(Duration::from_secs(30 * 60));
const LONGEST: Period = Period(Duration::from_secs(24 * 3600));

#[derive(Debug, clap::Args)]
#[command(
    after_help = "A lease stops nobody. A coding agent that edits a leased file is told who \
    holds it. It holds in every worktree of the repository, and lapses when its holder's session ends."
)]
pub struct LeaseOrder {
    /// Files, folders or quoted globs. Without any, the leases are listed
    #[arg(value_name = "GLOB")]
    pub globs: Vec<String>,
    /// For how long, up to 24h. Taking a lease again renews it [default: 30m]
    #[arg(long = "for", value_name = "TIME", requires = "globs")]
    pub time: Option<Period>,
    /// Give these up, or all of yours. A person ends anyone's
    #[arg(long, conflicts_with = "time")]
    pub release: bool,
}

impl LeaseOrder {
    /// Returns the leases that it took, ended or found, and that in words.
    pub fn apply(self, relay: &mut RelaySession, here: &Path) -> Result<(Vec<Lease>, String)> {
        let (me, leases) = (relay.me()?, Leases::new(&skep_home::folder()?, here));
        // A holder may be someone whom this agent cannot see.
        let mut observer = RelaySession::observing()?;
        let endpoints =
            observer.call(ListEndpoints(Filter::historic()))?.endpoints.unwrap_or_default();
        let holder = Holder::from(&me);
        if self.release {
            let ended = leases
                .release(&self.globs, Some(&holder).filter(|_| me.kind == EndpointKind::Agent))?;
            let globs =
                Vec::from_iter(ended.iter().map(|lease| format!("`{}`", lease.glob))).join(", ");
            ensure!(
                !ended.is_empty() || self.globs.is_empty(),
                "you hold no lease with that very glob"
            );
            return Ok((
                ended,
                if globs.is_empty() {
                    "You hold no lease.".into()
                } else {
                    format!("Released {globs}.")
                },
            ));
        }
        let Period(time) = self.time.unwrap_or(USUAL);
        ensure!(!time.is_zero() && time <= LONGEST.0, "a lease lasts for some time, up to 24h");
        let found = match &self.globs[..] {
            [] => leases.in_force(&endpoints)?,
            globs => leases.take(globs, &holder, Timestamp::now() + time, &endpoints)?,
        };
        let lines = Vec::from_iter(found.iter().map(|lease| format!("{lease}."))).join("\n");
        Ok((found, if lines.is_empty() { "No file here is leased.".into() } else { lines }))
    }
}
