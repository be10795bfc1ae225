//! `skep send`, `skep ask` and `skep reply`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use skep_harness::tools::describe;
use skep_home::usage;
use skep_protocol::scp::methods::{AwaitReply, Exchange, SendMessage};
use skep_protocol::scp::{Asked, Attachment, DataClass, LINE_BYTES, MessageKind, frame};
use skep_swarm::Period;

use super::inbox::seconds;
use super::{Act, Invocation, say};
use crate::exit::{Exit, complain};
use crate::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Send {
    #[command(flatten)]
    letter: Letter,
    /// Send it as a notice, which wakes nobody
    #[arg(long)]
    notice: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Ask {
    #[command(flatten)]
    letter: Letter,
    /// Hold the recipient's stop until it replies, at most three times
    #[arg(long)]
    require_reply: bool,
    /// How many seconds to wait. Without a reply by then, the exit code is 3
    #[arg(long, value_name = "S", default_value = "30", value_parser = seconds)]
    wait: f64,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Reply {
    /// The message's id, its short id, or `last`
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    content: Content,
}

#[derive(Debug, clap::Args)]
struct Letter {
    /// Handles, with commas between them: also `me/` for the human, group:NAME and tree:children
    to: String,
    #[command(flatten)]
    content: Content,
    /// Continue this thread, or start one of this name
    #[arg(long)]
    thread: Option<String>,
    /// Fail, rather than queue it, if a recipient is not there
    #[arg(long)]
    live: bool,
}

#[derive(Debug, clap::Args)]
struct Content {
    /// The message, or `-` to read it from standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// Point to a file under your working directory
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Mark it as private data, which stays on this machine
    #[arg(long)]
    private: bool,
    /// Let it expire after this long, such as 1h [default: 7d]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Period>,
    /// Send it only once under this name, however often the command is run
    #[arg(long, value_name = "NAME")]
    once: Option<String>,
}

/// An argument, or standard input for `-`.
pub(super) fn text_or_input(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let mut bytes = Vec::new();
    if io::stdin().take(LINE_BYTES as u64).read_to_end(&mut bytes)? == LINE_BYTES {
        return Err(usage(
            "standard input is too long: the limit `bodyBytes` is 64 KiB unless set; use --attach",
        ));
    }
    let text = String::from_utf8(bytes)
        .map_err(|why| usage(format!("standard input is not UTF-8 text: {why}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']).to_owned())
}

impl Content {
    fn message(self) -> Result<SendMessage> {
        let body = text_or_input(self.text)?;
        if body.trim().is_empty() && self.attach.is_empty() {
            return Err(usage("the message is empty"));
        }
        let attach = |path: &PathBuf| {
            Ok(Attachment::Path { path: std::path::absolute(path)?.to_string_lossy().into() })
        };
        Ok(SendMessage {
            body,
            attachments: self.attach.iter().map(attach).collect::<Result<_>>()?,
            data_class: if self.private { DataClass::Private } else { DataClass::Public },
            ttl_s: self.ttl.map(|period| period.0.as_secs()),
            client_id: self.once,
            ..SendMessage::default()
        })
    }
}

impl Letter {
    fn message(self, kind: MessageKind) -> Result<SendMessage> {
        let names = self.to.split(',').map(|name| name.trim().trim_start_matches('@'));
        let to = names.filter(|name| !name.is_empty()).map(Into::into).collect();
        Ok(SendMessage {
            to,
            kind,
            thread: self.thread,
            live: self.live,
            ..self.content.message()?
        })
    }
}

impl Act for Send {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let kind = if self.notice { MessageKind::Status } else { MessageKind::Message };
        relay.show(self.letter.message(kind)?, |sent| say(describe(&sent, self.notice)))
    }
}

impl Act for Reply {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let sent = relay.reply(&self.reference, self.content.message()?)?;
        relay.tell(sent, |sent| say(describe(&sent, false)))
    }
}

impl Act for Ask {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let (message, start) = (self.letter.message(MessageKind::Request)?, Instant::now());
        relay.stays = self.wait > 0.0;
        let sent = relay.call(SendMessage { require_reply: self.require_reply, ..message })?;
        let Some(id) = sent.id.clone() else {
            return relay.tell(sent, |sent| say(describe(&sent, false))).map(|_| Exit::Waiting);
        };
        if !relay.json {
            print::note(skep_protocol::text::printable(&describe(&sent, false)));
        }
        let left = || (self.wait - start.elapsed().as_secs_f64()).max(0.0);
        let asked = loop {
            let asked = relay.call(AwaitReply { id: id.clone(), wait_s: Some(left()) })?;
            if !asked.pending || !asked.ended.is_empty() || left() == 0.0 {
                break asked;
            }
        };
        relay.tell(Exchange { sent, asked: asked.clone() }, |_| match asked.reply.as_slice() {
            [] => Ok(()),
            reply => print::text(&frame::messages(reply)),
        })?;
        match asked {
            Asked { reply: Some(_), .. } => Ok(Exit::Success),
            Asked { expired: true, .. } => {
                // Under `--json`, the result that has been printed says so already.
                complain("the question expired without a reply");
                Ok(Exit::Failed)
            }
            _ if self.wait == 0.0 => Ok(Exit::Success),
            Asked { ended, .. } => {
                let why = ended
                    .first()
                    .map_or("No reply yet".into(), |gone| format!("{} is gone", gone.address));
                print::note(format_args!("{why}. A later reply comes to `skep inbox`."));
                Ok(Exit::Waiting)
            }
        }
    }
}
