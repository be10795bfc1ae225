//! The tools that place an agent on this machine's relay, and say who may reach whom.

use anyhow::Result;
use serde_json::{Value, json};
use skep_harness::tools::Relay;
use skep_protocol::scp::{Join, Peek, frame};

use super::Caller;
use super::tool::Kind::{Count, Flag, OneOf, Text, Texts};
use super::tool::{Tool, text};
use crate::relay::word;

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "relay_join",
        about: "Take a name, sit under another agent, or come back.",
        needs: &[],
        takes: &[("name", Text), ("under", Text)],
        call: |caller, args| {
            let me =
                caller.join(Join { handle: text(&args, "name"), under: text(&args, "under") })?;
            let me = me.unwrap_or_default();
            Ok(format!(
                "You are {}{}.",
                me.address,
                me.parent.map(|it| format!(", under {it}")).unwrap_or_default()
            ))
        },
    },
    Tool {
        name: "relay_link_accept",
        about: "Accept a request to become its sender's worker.",
        needs: &[("id", Text)],
        takes: &[],
        call: |caller, args| caller.pass("link_accept", args),
    },
    Tool {
        name: "relay_rules",
        about: "Show or change whom you or a worker may reach, by selectors such as ep:NAME. why explains a refusal.",
        needs: &[("action", OneOf(&["show", "set", "widen", "lift", "why"]))],
        takes: &[
            ("endpoint", Text),
            ("scope", OneOf(&["open", "tree", "parent", "none"])),
            ("in", Texts),
            ("out", Texts),
            ("allow", Texts),
            ("cap", Text),
            ("from", Text),
            ("to", Text),
        ],
        call: |caller, mut args| match &*word(&args["action"].take()) {
            "show" => caller.pass("rules", args),
            "why" => {
                let from =
                    text(&args, "from").map_or_else(|| caller.me().map(|it| it.address), Ok)?;
                caller.pass("why", json!({ "from": from, "to": args["to"] }))
            }
            change => caller.pass(&format!("rules_{change}"), args),
        },
    },
    Tool {
        name: "relay_group",
        about: "Manage groups, which are messaged as group:NAME.",
        needs: &[("action", OneOf(&["ls", "show", "create", "add", "remove", "rules", "drop"]))],
        takes: &[("name", Text), ("endpoint", Text), ("in", Texts), ("out", Texts)],
        call: |caller, args| caller.pass("group", args),
    },
    Tool {
        name: "relay_peek",
        about: "Read an agent's last turns, or who peeked at it.",
        needs: &[("endpoint", Text)],
        takes: &[("turns", Count), ("full", Flag), ("who", Flag)],
        call: |caller, args| match args["who"] == true {
            true => caller.pass("peek_who", args),
            false => peek(caller, args),
        },
    },
    Tool {
        name: "relay_set_peek",
        about: "Let others peek at you, or not.",
        needs: &[("on", Flag)],
        takes: &[],
        call: |caller, args| {
            caller
                .done("peek_set", json!({ "level": if args["on"] == true { "on" } else { "off" } }))
        },
    },
];

/// The oldest turns go, until the frame fits whole.
fn peek(caller: &mut Caller, args: Value) -> Result<String> {
    let mut peek: Peek = caller.relay()?.call("peek", args)?;
    while frame::peek(&peek).len() > caller.room() && !peek.turns.is_empty() {
        (_, peek.truncated) = (peek.turns.remove(0), true);
    }
    Ok(frame::peek(&peek))
}
