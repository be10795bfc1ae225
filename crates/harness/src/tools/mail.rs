//! The tools that send and read messages.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skep_protocol::scp::{Asked, Envelope, Inbox, Receipts, Sent, frame, short};
use skep_protocol::value::as_text as word;

use super::Kind::{Count, Flag, Text, Texts};
use super::{Handler, Relay, Tool, describe, fate};
use crate::page::{self, Page};

/// Harnesses give a call up after a minute.
pub const LONGEST_WAIT: u64 = 50;

pub(super) fn tools<R: Relay>() -> [Tool<Handler<R>>; 6] {
    [
        Tool {
            name: "relay_send",
            about: "Message agents by name, or your user as `me/`. A notice wakes nobody: use it for thanks and updates.",
            needs: &[("to", Texts), ("body", Text)],
            takes: &[("notice", Flag), ("thread", Text), ("private", Flag), ("live", Flag)],
            call: |caller, args| {
                let is_notice = args["notice"] == true;
                let mut params = letter(args)?;
                params["kind"] = json!(is_notice.then_some("status"));
                Ok(describe(&caller.call("send", params)?, is_notice))
            },
        },
        Tool {
            name: "relay_reply",
            about: "Answer a message, by its short id or `last`.",
            needs: &[("id", Text), ("body", Text)],
            takes: &[],
            call: |caller, args| {
                let (id, params) = (word(&args["id"]), letter(args)?);
                let found = caller.call("message", json!({ "id": id, "member": true }))?;
                Ok(describe(&caller.call("send", as_reply(&id, &found, params)?)?, false))
            },
        },
        Tool {
            name: "relay_ask",
            about: "Ask, and wait up to 50 s for the reply. require_reply holds their stop until they answer.",
            needs: &[("to", Texts), ("body", Text)],
            takes: &[("wait_s", Count), ("require_reply", Flag)],
            call: ask,
        },
        Tool {
            name: "relay_ask_wait",
            about: "Wait longer for the reply to a question.",
            needs: &[("id", Text)],
            takes: &[("wait_s", Count)],
            call: |caller, args| await_reply(caller, &word(&args["id"]), &args),
        },
        Tool {
            name: "relay_inbox",
            about: "Read unread messages, waiting up to 50 s for one. With id, read that message from a byte on.",
            needs: &[],
            takes: &[("wait_s", Count), ("ack", Flag), ("id", Text), ("from", Count)],
            call: |caller, args| {
                if args["id"].is_null() { inbox(caller, &args) } else { read_on(caller, &args) }
            },
        },
        Tool {
            name: "relay_status",
            about: "See whether a message of yours was read.",
            needs: &[("id", Text)],
            takes: &[],
            call: |caller, args| {
                let Receipts { id, recipients, .. } = caller.call("receipts", args)?;
                ensure!(!recipients.is_empty(), "no recipient has it any longer");
                Ok(Vec::from_iter(recipients.iter().map(|it| fate(it, short(&id)))).join("\n"))
            },
        },
    ]
}

fn letter(args: Value) -> Result<Value> {
    ensure!(!word(&args["body"]).trim().is_empty(), "the message is empty");
    Ok(json!({
        "to": args["to"], "body": args["body"], "thread": args["thread"], "live": args["live"],
        "require_reply": args["require_reply"], "data_class": (args["private"] == true).then_some("private"),
        "client_id": uuid::Uuid::new_v4().to_string(),
    }))
}

/// Makes a send the reply to what `message` found for a reference.
pub fn as_reply(reference: &str, found: &Value, mut params: Value) -> Result<Value> {
    let original = &found["message"];
    ensure!(
        !original.is_null(),
        "you have no message `{reference}`; its short id is the `short` in its frame"
    );
    ensure!(
        original["from"]["address"] != "me/relay",
        "that message is from the relay itself, which takes no reply"
    );
    (params["to"], params["reply_to"], params["kind"]) =
        (original["from"]["address"].clone(), original["id"].clone(), "reply".into());
    Ok(params)
}

pub fn wait(args: &Value, usual: u64) -> u64 {
    args["wait_s"].as_u64().unwrap_or(usual).min(LONGEST_WAIT)
}

fn ask(caller: &mut impl Relay, args: Value) -> Result<String> {
    let mut params = letter(args.clone())?;
    params["kind"] = "request".into();
    let sent: Sent = caller.call("send", params)?;
    let outcome = sent.id.as_ref().map(|id| await_reply(caller, id, &args)).transpose()?;
    Ok(format!("{}\n{}", describe(&sent, false), outcome.unwrap_or_default()))
}

fn await_reply(caller: &mut impl Relay, id: &str, args: &Value) -> Result<String> {
    let params = json!({ "id": id, "wait_s": wait(args, 30) });
    Ok(match caller.wait("ask_wait", params)? {
        Asked { reply: Some(reply), .. } => Page::new(&[reply], false, caller.room()).text,
        Asked { expired: true, .. } => bail!("the question expired without a reply"),
        Asked { ended, .. } if !ended.is_empty() => {
            "Whom you asked is gone, without a reply.".into()
        }
        Asked { .. } => format!(
            "No reply yet. It will arrive by itself, or with relay_ask_wait {}.",
            json!({ "id": id })
        ),
    })
}

/// Marks as read only what the model is shown whole.
fn acknowledge(caller: &mut impl Relay, args: &Value, seqs: &[u64]) -> Result<()> {
    if args["ack"] != false && !seqs.is_empty() && !caller.is_cancelled() {
        caller.call::<Value>("ack", json!({ "seqs": seqs }))?;
    }
    Ok(())
}

fn inbox(caller: &mut impl Relay, args: &Value) -> Result<String> {
    let Inbox { messages, .. } = caller.wait("inbox", json!({ "wait_s": wait(args, 0) }))?;
    let mut page = Page::new(&messages, false, caller.room());
    acknowledge(caller, args, &page.whole)?;
    match messages.len() - page.shown().len() {
        0 if messages.is_empty() => page.add("No unread messages."),
        0 => {}
        more => {
            page.add(&format!("[relay] {more} more unread message(s): call relay_inbox again."));
        }
    }
    Ok(page.text)
}

fn read_on(caller: &mut impl Relay, args: &Value) -> Result<String> {
    let mut found: Value = caller.call("message", json!({ "id": args["id"] }))?;
    let message: Option<Envelope> = serde_json::from_value(found["message"].take())?;
    let message = message.with_context(|| format!("you have no message {}", args["id"]))?;
    let from = args["from"].as_u64().unwrap_or(0).try_into()?;
    let (text, is_last) = page::part(&message, from, caller.room());
    acknowledge(caller, args, message.seq.filter(|_| is_last).as_slice())?;
    Ok(format!("{}\n\n{text}", frame::BRIEF_PREAMBLE))
}
