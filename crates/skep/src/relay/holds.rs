//! `skep holds`.

use anyhow::Result;
use skep_access::short_name;
use skep_harness::tools::describe;
use skep_protocol::scp::methods::{HoldList, ListHolds, RefuseHold, ReleaseHold, ShowHold};
use skep_protocol::scp::{Attachment, HoldState, HoldView, clean, frame, short};

use super::{Act, Invocation, one_of, say};
use crate::exit::Exit;
use crate::{print, style};

#[derive(Debug, clap::Args)]
pub(crate) struct Holds {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the messages that wait for you
    #[command(alias = "ls")]
    List {
        /// List those that were resolved instead
        #[arg(long, value_parser = one_of::<HoldState>(&["held", "released", "refused", "expired"]))]
        state: Option<HoldState>,
    },
    /// Read one
    Show { id: String },
    /// Deliver one
    Release {
        id: String,
        /// Without the personal data that the judge found
        #[arg(long)]
        redacted: bool,
    },
    /// Drop one, and tell its sender why
    Refuse {
        id: String,
        #[arg(default_value = "no reason was given")]
        reason: String,
    },
}

fn why(hold: &HoldView) -> String {
    if hold.categories.is_empty() {
        hold.reason.clone()
    } else {
        format!("{}: {}", hold.categories.join(", "), hold.reason)
    }
}

fn print_list(HoldList { holds }: HoldList) -> Result<()> {
    if holds.is_empty() {
        print::note("There are none on this machine. What a hub holds is in its console.");
        return Ok(());
    }
    let row = |hold: &HoldView| {
        [
            short(&hold.id).into(),
            style::time(hold.created_at),
            short_name(&hold.from).into(),
            hold.to.join(", "),
            why(hold),
        ]
    };
    print::table(["ID", "WHEN", "FROM", "TO", "WHY"], holds.iter().map(row))
}

/// Writes out the characters that a terminal would not show, and that a frame would leave out.
fn reveal(text: &str) -> String {
    let mut revealed = String::with_capacity(text.len());
    for character in text.chars() {
        // A run of these selectors can carry a whole text behind one visible character.
        let is_selector = matches!(character, '\u{fe00}'..='\u{fe0d}' | '\u{e0100}'..='\u{e01ef}');
        if clean::is_control(character) || is_selector {
            revealed.extend(character.escape_unicode());
        } else {
            revealed.push(character);
        }
    }
    revealed
}

fn print_hold(hold: HoldView) -> Result<()> {
    say(format!("From {} to {}, {}: {}", hold.from, hold.to.join(", "), hold.state, why(&hold)))?;
    if let Some(body) = &hold.body {
        print::text(&format!("\n{}\n", frame::held(&hold.id, &hold.from, &reveal(body))))?;
        for Attachment::Path { path } in &hold.attachments {
            say(format!("Attached: {}", reveal(path)))?;
        }
        print::note(format_args!(
            "Decide with `skep holds release {0}` or `skep holds refuse {0} REASON`.",
            short(&hold.id)
        ));
    }
    Ok(())
}

impl Act for Holds {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        match self.action.unwrap_or(Action::List { state: None }) {
            Action::List { state } => relay.show(ListHolds { state }, print_list),
            Action::Show { id } => relay.show(ShowHold { id }, print_hold),
            Action::Release { id, redacted } => {
                relay.show(ReleaseHold { id, redacted }, |sent| say(describe(&sent, false)))
            }
            Action::Refuse { id, reason } => relay.show(RefuseHold { id, reason }, |hold| {
                let fate = if hold.sender_gone { "is gone" } else { "has been told" };
                say(format!("Refused. {} {fate}.", hold.from))
            }),
        }
    }
}
