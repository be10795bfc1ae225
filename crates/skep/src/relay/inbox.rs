//! `skep inbox`, `skep show` and `skep status`.

use std::time::Instant;

use anyhow::Result;
use skep_harness::tools::fate;
use skep_protocol::scp::methods::{Acknowledge, FindMessage, GetReceipts, ReadInbox};
use skep_protocol::scp::{Code, Envelope, MessageKind, frame, short};
use skep_relay_client::CallError;
use skep_swarm::Period;

use super::{Act, Invocation, say};
use crate::exit::Exit;
use crate::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Inbox {
    /// If there is nothing, wait up to so many seconds for a message
    #[arg(long, value_name = "S", default_value = "0", value_parser = seconds)]
    wait: f64,
    /// Leave them unread
    #[arg(long)]
    keep: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Show {
    /// The message's id, its short id, or `last`
    #[arg(value_name = "REF")]
    reference: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// The id or short id of a message that you sent
    #[arg(value_name = "REF", default_value = "last")]
    reference: String,
}

/// A number of seconds, or a length of time such as `5m`.
pub(super) fn seconds(text: &str) -> Result<f64, String> {
    let plain = text.parse::<f64>().ok().filter(|seconds| seconds.is_finite() && *seconds >= 0.0);
    plain
        .or_else(|| Some(text.parse::<Period>().ok()?.0.as_secs_f64()))
        .ok_or_else(|| "write seconds, or a time such as 5m".into())
}

/// The frames name the MCP tool, which a shell does not have.
fn print_messages(messages: &[Envelope]) -> Result<()> {
    print::text(&frame::messages(messages))?;
    if let Some(question) = messages.iter().rfind(|message| message.kind == MessageKind::Request) {
        print::note(format_args!(
            "\nFrom a shell, reply with `skep reply {} TEXT`.",
            short(&question.id)
        ));
    }
    Ok(())
}

impl Act for Inbox {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let start = Instant::now();
        relay.stays = self.wait > 0.0;
        let page = loop {
            let left = (self.wait - start.elapsed().as_secs_f64()).max(0.0);
            let page = relay.call(ReadInbox::waiting(left))?;
            if !page.messages.is_empty() || start.elapsed().as_secs_f64() >= self.wait {
                break page;
            }
        };
        let seqs = Vec::from_iter(page.messages.iter().filter_map(|message| message.seq));
        // Only what has been printed is marked as read.
        relay.tell(
            &page,
            |page| if seqs.is_empty() { Ok(()) } else { print_messages(&page.messages) },
        )?;
        if seqs.is_empty() {
            if !relay.json {
                print::note("No unread messages.");
            }
            return Ok(Exit::Success);
        }
        if self.keep {
            return Ok(Exit::Success);
        }
        match relay
            .call(Acknowledge { seqs })
            .and_then(|_| relay.call(ReadInbox::page(page.next, 1)))
        {
            Ok(rest) if rest.messages.is_empty() => {}
            Ok(_) => print::note("There are more: run `skep inbox` again."),
            // Under `--json`, the page stays the only document.
            Err(why) => return Ok(crate::exit::report(&why)),
        }
        Ok(Exit::Success)
    }
}

impl Act for Show {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let found = relay.call(FindMessage { id: self.reference.clone(), member: false })?;
        let message = found.envelope().cloned().ok_or_else(|| {
            let why = format!(
                "you have no message `{}`; for one that you sent, use `skep status`",
                self.reference
            );
            CallError::Refused(Code::NotFound.because(why))
        })?;
        relay.tell(found, |_| print_messages(&[message]))
    }
}

impl Act for Status {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        relay.show(GetReceipts { id: self.reference }, |receipts| match &receipts.recipients[..] {
            [] => say("No recipient has it any longer."),
            all => all.iter().try_for_each(|receipt| say(fate(receipt, short(&receipts.id)))),
        })
    }
}
