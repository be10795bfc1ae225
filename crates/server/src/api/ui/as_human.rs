//! What the dashboard does on the relay, each time as the human on a connection of its own.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_access::RelaySession;
use skep_access::supervised::{SupervisedAgent, WorkerQuestion, open_questions};
use skep_protocol::scp::methods::{
    Acknowledge, Filter, ListHolds, ReadInbox, ReadLog, RefuseHold, ReleaseHold, SendMessage,
    ShowHold, TakeSnapshot,
};
use skep_protocol::scp::{
    AuditRow, EndpointKind, EndpointView, Envelope, Hello, HoldState, HoldView, Snapshot,
};
use skep_protocol::{Answer, value};
use skep_relay_client::{Attestation, RelayDir};
use skep_workspace::{Lease, Leases};

/// How many held messages, requests, unread messages and passing ones a page has.
const SHOWN: usize = 50;
/// How much of the audit log is searched for the passing ones.
const LOG_ROWS: usize = 300;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RelayRequest {
    /// Counts what is `waiting` for the human, and the `unread` messages.
    Count,
    /// Gives the requests that await the human's reply, and a page of the held messages.
    Waiting {
        skip_holds: usize,
    },
    /// Gives the agents, who wrote to whom, and the page of the inbox that follows the delivery `after`.
    Look {
        after: u64,
    },
    Send {
        to: String,
        body: String,
    },
    Reply {
        id: String,
        body: String,
    },
    Read {
        seq: u64,
    },
    /// Answers a spawned worker's question. `by` is filled in by the server.
    Answer {
        worker: String,
        id: String,
        answer: Answer,
        #[serde(skip)]
        by: String,
    },
    Release {
        id: String,
        redacted: bool,
    },
    Refuse {
        id: String,
        reason: String,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) waiting: u64,
    pub(super) unread: u64,
}

#[derive(Default, Serialize)]
struct Waiting {
    /// Only the human at a terminal may, and any other is given no held message.
    may_review: bool,
    holds: Vec<HoldView>,
    all_holds: u64,
    has_more_holds: bool,
    requests: Vec<Envelope>,
    all_requests: u64,
    questions: Vec<WorkerQuestion>,
}

#[derive(Default, Serialize)]
struct Look {
    endpoints: Vec<EndpointView>,
    /// The addresses of those that have a transcript.
    supervised: Vec<String>,
    /// The keys are endpoint ids.
    unread: BTreeMap<String, u64>,
    leases: Vec<Lease>,
    flow: Vec<AuditRow>,
    inbox: Vec<Envelope>,
    all_unread: u64,
    /// Where the next page of the inbox begins, if there is one.
    more_after: Option<u64>,
}

/// Carries a request out as the human, who may be at a terminal. It blocks.
pub(super) fn carry_out(request: RelayRequest, is_at_terminal: bool) -> Result<Value> {
    let dir = RelayDir::from_environment()?;
    // Looking makes no relay where there has never been one.
    match request {
        _ if dir.database().exists() => {}
        RelayRequest::Count => return Ok(value::json(Counts::default())),
        RelayRequest::Waiting { .. } => return Ok(value::json(Waiting::default())),
        RelayRequest::Look { .. } => return Ok(value::json(Look::default())),
        _ => {}
    }
    // The broker checks the lineage itself, and takes no agent's process for the human.
    let lineage = Attestation::current(&dir).lineage;
    let hello =
        Hello { human: true, tty: is_at_terminal, brief: true, lineage, ..Hello::default() };
    let mut relay = RelaySession::saying(hello)?;
    match request {
        RelayRequest::Count => {
            let snapshot = snapshot(&mut relay)?;
            let waiting = snapshot.held.unwrap_or(0)
                + snapshot.awaited.unwrap_or(0)
                + open_questions()?.len() as u64;
            Ok(value::json(Counts { waiting, unread: own_unread(&snapshot) }))
        }
        RelayRequest::Waiting { skip_holds } => {
            waiting(&mut relay, skip_holds, is_at_terminal).map(value::json)
        }
        RelayRequest::Look { after } => look(&mut relay, after).map(value::json),
        RelayRequest::Send { to, body } => relay.call(SendMessage::new(to, body)).map(value::json),
        RelayRequest::Reply { id, body } => {
            relay.reply(&id, SendMessage { body, ..SendMessage::default() }).map(value::json)
        }
        RelayRequest::Answer { worker, id, answer, by } => {
            skep_access::require_person("answering a question")?;
            SupervisedAgent::named(&worker)?.answer(&id, answer, by).map(value::json)
        }
        RelayRequest::Read { seq } => relay.call(Acknowledge { seqs: vec![seq] }).map(value::json),
        RelayRequest::Release { id, redacted } => {
            relay.call(ReleaseHold { id, redacted }).map(value::json)
        }
        RelayRequest::Refuse { id, reason } => {
            relay.call(RefuseHold { id, reason }).map(value::json)
        }
    }
}

fn snapshot(relay: &mut RelaySession) -> Result<Snapshot> {
    relay.call(TakeSnapshot(Filter { waiting: true, ..Filter::without_activity() }))
}

fn own_unread(Snapshot { endpoints, unread, .. }: &Snapshot) -> u64 {
    let human =
        endpoints.iter().find(|row| row.kind == EndpointKind::Human && row.address == "me/");
    human.and_then(|human| unread.get(&human.id)).copied().unwrap_or(0)
}

fn waiting(relay: &mut RelaySession, skip_holds: usize, is_at_terminal: bool) -> Result<Waiting> {
    let Snapshot { held, awaited, .. } = snapshot(relay)?;
    let requests = relay.call(ReadInbox { awaited: true, ..ReadInbox::page(0, SHOWN) })?;
    let listed = if is_at_terminal { relay.call(ListHolds::default())?.holds } else { Vec::new() };
    let mut holds = Vec::new();
    for hold in listed.iter().skip(skip_holds).take(SHOWN) {
        let hold = relay.call(ShowHold { id: hold.id.clone() })?;
        if hold.state == HoldState::Held {
            holds.push(hold);
        }
    }
    Ok(Waiting {
        may_review: is_at_terminal,
        holds,
        all_holds: held.unwrap_or(0),
        has_more_holds: listed.len().saturating_sub(skip_holds) > SHOWN,
        requests: requests.messages,
        all_requests: awaited.unwrap_or(0),
        questions: open_questions()?,
    })
}

fn look(relay: &mut RelaySession, after: u64) -> Result<Look> {
    let snapshot = snapshot(relay)?;
    let all_unread = own_unread(&snapshot);
    let Snapshot { mut endpoints, starting, unread, .. } = snapshot;
    let leases = Leases::new(&skep_home::folder()?, ".".as_ref()).everywhere(&endpoints)?;
    endpoints.retain(|row| starting.iter().all(|new| new.address != row.address));
    endpoints.extend(starting);
    let rows = relay.call(ReadLog { limit: Some(LOG_ROWS), ..ReadLog::default() })?.rows;
    let flow = rows.into_iter().rev().filter(|row| row.event == "send").take(SHOWN).collect();
    let page = relay.call(ReadInbox::page(after, SHOWN))?;
    let rest = relay.call(ReadInbox::page(page.next, 1))?;
    let more_after = (!rest.messages.is_empty()).then_some(page.next);
    let has_record = |address: &&String| {
        SupervisedAgent::named(address).is_ok_and(|agent| matches!(agent.record(), Ok(Some(_))))
    };
    let supervised = endpoints.iter().map(|row| &row.address).filter(has_record).cloned().collect();
    Ok(Look {
        endpoints,
        supervised,
        unread,
        leases,
        flow,
        inbox: page.messages,
        all_unread,
        more_after,
    })
}
