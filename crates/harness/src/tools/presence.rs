//! The tools that say who is on the relay, and what one is doing.

use anyhow::Result;
use serde_json::{Value, json};

use super::Kind::{Flag, OneOf, Text};
use super::{Handler, Relay, Tool, prune};

pub(super) fn tools<R: Relay>() -> [Tool<Handler<R>>; 7] {
    [
        Tool {
            name: "relay_whoami",
            about: "Your address, parent and status.",
            needs: &[],
            takes: &[],
            call: |caller, args| caller.pass("whoami", args),
        },
        Tool {
            name: "relay_list",
            about: "The agents, and what they do. One that is resting and has no wake reads mail at its next turn.",
            needs: &[],
            takes: &[("all", Flag), ("contacts", Flag)],
            call: |caller, args| {
                if args["contacts"] == true {
                    return rows(caller, "list", args, &["contacts"]);
                }
                rows(
                    caller,
                    "snapshot",
                    json!({ "all": args["all"], "activity": 0 }),
                    &["endpoints", "starting"],
                )
            },
        },
        Tool {
            name: "relay_peers",
            about: "Whom you may message.",
            needs: &[],
            takes: &[("all", Flag)],
            call: |caller, args| rows(caller, "peers", args, &["peers"]),
        },
        Tool {
            name: "relay_leave",
            about: "Leave the relay.",
            needs: &[],
            takes: &[],
            call: |caller, args| caller.done("leave", args),
        },
        Tool {
            name: "relay_set_status",
            about: "Set your state.",
            needs: &[("state", OneOf(&["working", "waiting", "blocked", "done"]))],
            takes: &[("note", Text)],
            call: |caller, args| caller.done("status", args),
        },
        Tool {
            name: "relay_set_now",
            about: "Say in a line what you do now.",
            needs: &[("now", Text)],
            takes: &[],
            call: |caller, args| caller.done("status", json!({ "note": args["now"] })),
        },
        Tool {
            name: "relay_set_title",
            about: "Name your task.",
            needs: &[("title", Text)],
            takes: &[],
            call: |caller, args| caller.done("title", json!({ "text": args["title"] })),
        },
    ]
}

/// One line for each item of the result's lists.
fn rows(caller: &mut impl Relay, method: &str, params: Value, lists: &[&str]) -> Result<String> {
    let mut result: Value = caller.call(method, params)?;
    prune(&mut result);
    let rows = lists.iter().filter_map(|name| result[name].as_array()).flatten();
    Ok(caller.data(&Vec::from_iter(rows.map(Value::to_string)).join("\n")))
}
