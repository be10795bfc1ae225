//! `skep machines`.

use anyhow::Result;
use serde_json::json;
use skep_access::RelaySession;
use skep_home::disk;
use skep_protocol::scp::methods::{BridgeStatus, GetHubLink, SetMachineWaker};
use skep_protocol::text;
use skep_relay::methods::{ListMachines, MachineView};

use super::linked;
use crate::{print, style};

#[derive(Debug, clap::Args)]
pub(in crate::commands) struct Args {
    #[command(subcommand)]
    wake: Option<Wake>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Wake {
    /// Have the hub call a webhook when mail waits for this machine's hibernated agents
    ///
    /// The secret that signs each call is read from standard input, and has 16 to 256 characters.
    Wake {
        /// The webhook's address
        #[arg(required_unless_present = "off")]
        url: Option<String>,
        /// Call it no more
        #[arg(long, conflicts_with = "url")]
        off: bool,
    },
}

impl Args {
    pub(super) async fn execute(self) -> Result<()> {
        let (login, account) = linked()?;
        if let Some(Wake::Wake { url, .. }) = self.wake {
            let secret = url.as_ref().map(|_| disk::read_text(std::io::stdin())).transpose()?;
            let secret = secret.map(|secret| secret.trim().into());
            let waker = SetMachineWaker { url, secret };
            let result = RelaySession::new(None)?.call(waker)?;
            let words = if result.set {
                "The hub will call it to wake this machine."
            } else {
                "The hub wakes this machine no more."
            };
            return if self.json { print::json(&result) } else { print::line(words) };
        }
        let link = RelaySession::observing()?.call(GetHubLink {})?;
        let machines = account.call(ListMachines {}).await?.machines;
        if self.json {
            return print::json(&json!({ "machines": machines, "link": link }));
        }
        let row = |machine: MachineView| {
            let since = machine.last_seen.filter(|_| machine.state == "offline");
            let since = since.map(|at| format!(" since {}", style::time(at)));
            [
                text::one_line(&machine.name, 32)
                    + if machine.name == login.machine { " (this)" } else { "" },
                text::one_line(&machine.state, 16) + &since.unwrap_or_default(),
                format!("{} of {}", machine.present, machine.agents),
                if machine.queued > 0 { machine.queued.to_string() } else { String::new() },
                if machine.wake { "webhook" } else { "" }.into(),
            ]
        };

        print::table(
            ["MACHINE", "STATE", "AGENTS PRESENT", "QUEUED", "WAKER"],
            machines.into_iter().map(row),
        )?;
        if let Some(BridgeStatus { state, error: Some(error), .. }) = link.bridge {
            print::note(format_args!(
                "This machine's link is {state}: {}",
                text::printable(&error)
            ));
        }
        Ok(())
    }
}
