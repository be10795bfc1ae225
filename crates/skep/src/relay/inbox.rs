//! `skep inbox`, `skep show` and `skep status`.

use std::time::Instant;

use anyhow::Result;
use skep_harness::tools::fate;
use skep_protocol::scp::methods::{Acknowledge, FindMessage, GetReceipts, ReadInbox};
use skep_protocol::scp::{Code, EndpointKind, Envelope, MessageKind, frame, short};
use skep_relay_client::CallError;
use skep_store::Topic;
use skep_swarm::Period;

use super::questions::{self, Asking};
use super::{Act, Invocation, say};
use crate::exit::Exit;
use crate::{block_on, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Inbox {
    /// If there is nothing, wait up to so many seconds for a message or a new question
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

/// How long a person's wait for a message lasts, before it looks whether a question has come.
const QUESTION_PERIOD: f64 = 0.25;

#[derive(serde::Serialize)]
struct Listing<'a, Page> {
    #[serde(flatten)]
    page: &'a Page,
    #[serde(flatten)]
    asking: Option<&'a Asking>,
}

impl Act for Inbox {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let start = Instant::now();
        relay.stays = self.wait > 0.0;
        let is_person =
            relay.me()?.kind == EndpointKind::Human && skep_access::refuse_task("").is_ok();
        let runs = is_person.then(skep_access::runs).transpose()?;
        let list =
            || runs.as_ref().map_or(Ok(Asking::default()), |runs| block_on(Asking::read(runs)));
        let mut changes =
            runs.as_ref().filter(|_| relay.stays).map(|runs| runs.store().watch(Topic::Questions));
        let (mut asking, turn) = (list()?, if is_person { QUESTION_PERIOD } else { f64::MAX });
        let shown = is_person.then(questions::Shown::open).transpose()?;
        let page = loop {
            let has_news = shown.as_ref().map_or(Ok(false), |shown| shown.lacks_any(&asking))?;
            let left =
                if has_news { 0.0 } else { (self.wait - start.elapsed().as_secs_f64()).max(0.0) };
            let page = relay.call(ReadInbox::waiting(left.min(turn)))?;
            if changes.as_mut().is_some_and(|changes| changes.take_change()) {
                asking = list()?;
            } else if is_person {
                asking.read_workers()?;
            }
            if has_news || !page.messages.is_empty() || start.elapsed().as_secs_f64() >= self.wait {
                break page;
            }
        };
        if relay.stays {
            // Some may have been answered meanwhile.
            asking = list()?;
        }
        let seqs = Vec::from_iter(page.messages.iter().filter_map(|message| message.seq));
        // Only what has been printed is marked as read.
        relay.tell(Listing { page: &page, asking: is_person.then_some(&asking) }, |_| {
            questions::print_all(&asking)?;
            if seqs.is_empty() { Ok(()) } else { print_messages(&page.messages) }
        })?;
        if let Some(shown) = shown.filter(|_| !self.keep) {
            shown.set(&asking)?;
        }
        if seqs.is_empty() {
            if !relay.json && asking.is_empty() {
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
