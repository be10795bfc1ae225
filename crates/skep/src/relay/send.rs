//! `skep send`, `skep ask` and `skep reply`.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use skep_harness::tools::{as_reply, describe};
use skep_protocol::scp::{Asked, LINE_BYTES, Sent, frame};
use skep_swarm::Period;

use super::inbox::seconds;
use super::{Act, Session, say, word};
use crate::exit::{Exit, usage};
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
    fn params(self) -> Result<Value> {
        let body = text_or_input(self.text)?;
        if body.trim().is_empty() && self.attach.is_empty() {
            return Err(usage("the message is empty"));
        }
        let attach = |path: &PathBuf| {
            Ok(json!({ "kind": "path", "path": std::path::absolute(path)?.to_string_lossy() }))
        };
        Ok(json!({
            "body": body,
            "attachments": self.attach.iter().map(attach).collect::<Result<Value>>()?,
            "data_class": self.private.then_some("private"),
            "ttl_s": self.ttl.map(|period| period.0.as_secs()),
            // With one, the send can be repeated if the broker dies before it answers.
            "client_id": self.once.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        }))
    }
}

impl Letter {
    fn params(self) -> Result<Value> {
        let mut params = self.content.params()?;
        params["to"] = self
            .to
            .split(',')
            .map(|name| name.trim().trim_start_matches('@'))
            .filter(|it| !it.is_empty())
            .collect();
        (params["thread"], params["live"]) = (json!(self.thread), json!(self.live));
        Ok(params)
    }
}

impl Act for Send {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let mut params = self.letter.params()?;
        params["kind"] = json!(self.notice.then_some("status"));
        relay.show("send", params, |sent| say(describe(&sent, self.notice)))
    }
}

impl Session {
    /// Sends a reply to the message that `reference` names.
    pub(crate) fn reply(&mut self, reference: &str, params: Value) -> Result<Value> {
        let found: Value = self.call("message", json!({ "id": reference, "member": true }))?;
        self.call("send", as_reply(reference, &found, params)?)
    }
}

impl Act for Reply {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let sent = relay.reply(&self.reference, self.content.params()?)?;
        relay.tell(sent, |sent| say(describe(&sent, false)))
    }
}

impl Act for Ask {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let (mut params, start) = (self.letter.params()?, Instant::now());
        relay.stays = self.wait > 0.0;
        (params["kind"], params["require_reply"]) = ("request".into(), self.require_reply.into());
        let mut result: Value = relay.call("send", params)?;
        let sent: Sent = serde_json::from_value(result.clone())?;
        let Some(id) = &sent.id else {
            return relay.tell(result, |sent| say(describe(&sent, false))).map(|_| Exit::Waiting);
        };
        if !relay.json {
            print::note(skep_protocol::text::printable(&describe(&sent, false)));
        }
        let outcome = loop {
            let left = (self.wait - start.elapsed().as_secs_f64()).max(0.0);
            let outcome: Value = relay.call("ask_wait", json!({ "id": id, "wait_s": left }))?;
            if outcome["pending"] != true
                || !outcome["ended"].is_null()
                || start.elapsed().as_secs_f64() >= self.wait
            {
                break outcome;
            }
        };
        outcome
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| result[name] = value.clone());
        let asked: Asked = serde_json::from_value(outcome)?;
        relay.tell(result.clone(), |_: Value| {
            asked
                .reply
                .iter()
                .try_for_each(|it| print::text(&frame::messages(std::slice::from_ref(it))))
        })?;
        match asked {
            Asked { reply: Some(_), .. } => Ok(Exit::Success),
            Asked { expired: true, .. } => bail!("the question expired without a reply"),
            _ if self.wait == 0.0 => Ok(Exit::Success),
            Asked { ended, .. } => {
                let why = if ended.is_empty() {
                    "No reply yet".to_owned()
                } else {
                    format!("{} is gone", word(&result["ended"][0]["address"]))
                };
                print::note(format_args!("{why}. A later reply comes to `skep inbox`."));
                Ok(Exit::Waiting)
            }
        }
    }
}
