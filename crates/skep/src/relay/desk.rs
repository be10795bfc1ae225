//! The dashboard's errands on the relay, each run as the human on a connection of its own.

use anyhow::Result;
use serde_json::{Value, json};
use skep_protocol::scp::{AuditRow, Hello, HoldView, Inbox, Snapshot};
use skep_relay::unix::{Attestation, RelayDir};
use skep_server::Errand;
use skep_workspace::Leases;

use super::Session;
use crate::home;

/// How many held messages, unread ones and passing ones are shown.
const SHOWN: usize = 50;
/// How much of the audit log is searched for the passing ones.
const LOG_ROWS: usize = 300;

pub(crate) fn attend(errand: Errand, is_at_terminal: bool) -> Result<Value, String> {
    run(errand, is_at_terminal).map_err(|why| format!("{why:#}"))
}

fn run(errand: Errand, is_at_terminal: bool) -> Result<Value> {
    let dir = RelayDir::from_environment()?;
    // Looking makes no relay where there has never been one.
    match errand {
        _ if dir.database().exists() => {}
        Errand::Count => return Ok(Value::Null),
        Errand::Holds => return Ok(json!([])),
        Errand::Look => {
            return Ok(
                json!({ "endpoints": [], "unread": {}, "leases": [], "flow": [], "inbox": [] }),
            );
        }
        _ => {}
    }
    // The broker checks the lineage itself, and takes no agent's process for the human.
    let lineage = Attestation::current(&dir).lineage;
    let hello =
        Hello { human: true, tty: is_at_terminal, brief: true, lineage, ..Hello::default() };
    let mut relay = Session::saying(hello)?;
    match errand {
        Errand::Count => {
            let unread = inbox(&mut relay)?.messages.len();
            Ok(json!({ "holds": holds(&mut relay).map_or(0, |it| it.len()), "unread": unread }))
        }
        Errand::Holds => {
            let listed = holds(&mut relay)?.into_iter().take(SHOWN);
            let whole =
                |hold: HoldView| relay.call("hold_show", json!({ "id": hold.id })).unwrap_or(hold);
            Ok(json!(Vec::from_iter(listed.map(whole))))
        }
        Errand::Look => look(&mut relay),
        Errand::Send { to, body } => relay.call("send", json!({ "to": to, "body": body })),
        Errand::Reply { id, body } => relay.reply(&id, json!({ "body": body })),
        Errand::Read { seq } => relay.call("ack", json!({ "seqs": [seq] })),
        Errand::Release { id, redacted } => {
            relay.call("hold_release", json!({ "id": id, "redacted": redacted }))
        }
        Errand::Refuse { id, reason } => {
            relay.call("hold_refuse", json!({ "id": id, "reason": reason }))
        }
    }
}

fn holds(relay: &mut Session) -> Result<Vec<HoldView>> {
    Ok(serde_json::from_value(relay.call::<Value>("holds", json!({}))?["holds"].take())?)
}

fn inbox(relay: &mut Session) -> Result<Inbox> {
    relay.call("inbox", json!({ "limit": SHOWN }))
}

fn look(relay: &mut Session) -> Result<Value> {
    let Snapshot { mut endpoints, starting, unread, .. } =
        relay.call("snapshot", json!({ "activity": 0 }))?;
    let leases = Leases::new(&home::folder()?, ".".as_ref()).everywhere(&endpoints)?;
    endpoints.retain(|row| starting.iter().all(|new| new.address != row.address));
    endpoints.extend(starting);
    let log: Vec<AuditRow> = serde_json::from_value(
        relay.call::<Value>("log", json!({ "limit": LOG_ROWS }))?["rows"].take(),
    )?;
    let flow = Vec::from_iter(log.into_iter().rev().filter(|row| row.event == "send").take(SHOWN));
    let inbox = inbox(relay)?.messages;
    Ok(
        json!({ "endpoints": endpoints, "unread": unread, "leases": leases, "flow": flow, "inbox": inbox }),
    )
}
