//! `skep list`, `skep peers` and `skep peek`.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use skep_access::short_name;
use skep_home::usage;
use skep_protocol::scp::methods::{
    Filter, ListEndpoints, ListPeekers, ListPeers, Listing, PeekAt, PeekLevel, SetPeek,
    TakeSnapshot,
};
use skep_protocol::scp::{
    self, EndpointKind, EndpointView, HELD_WAKE, PeerView, Presence, Snapshot, State, Status, frame,
};
use skep_protocol::text;

use super::{Act, Invocation, say, word};
use crate::exit::Exit;
use crate::print;
use crate::style::{self, BAD, BUSY, FAINT, GOOD, HEED, STRONG};

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// Show who is under whom
    #[arg(long)]
    tree: bool,
    /// Also those that have done nothing for an hour
    #[arg(long)]
    all: bool,
    /// Show the agents that your contacts let you reach instead
    #[arg(long, conflicts_with_all = ["tree", "all"])]
    contacts: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Peers {
    /// Also those that have done nothing for an hour
    #[arg(long)]
    all: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Peek {
    /// The agent [default: you]
    name: Option<String>,
    /// How many turns, from 1 to 10
    #[arg(long, default_value_t = 3)]
    turns: u8,
    /// Show up to 2,000 characters of each turn, rather than 600
    #[arg(long)]
    full: bool,
    /// Let others peek at the agent
    #[arg(long, group = "other")]
    on: bool,
    /// Stop that, and delete its digest
    #[arg(long, group = "other")]
    off: bool,
    /// Show who has peeked at it
    #[arg(long, group = "other")]
    who: bool,
}

fn doing(title: Option<&String>, status: Option<&Status>) -> String {
    let parts = title.into_iter().chain(status.and_then(|status| status.note.as_ref()));
    Vec::from_iter(parts.map(String::as_str)).join(" · ")
}

/// Whether its spawn reported an exit code other than 0.
fn has_failed(row: &EndpointView) -> bool {
    let note =
        row.status.as_ref().and_then(|status| status.note.as_deref()?.strip_prefix("exited "));
    note.is_some_and(|code| !code.starts_with('0'))
}

/// One endpoint of a listing.
struct ListRow<'a> {
    row: &'a EndpointView,
    is_starting: bool,
    is_viewer: bool,
    unread: u64,
}

impl ListRow<'_> {
    /// A mark, and a word or two.
    fn state(&self) -> (String, String) {
        let (row, state) = (self.row, self.row.status.as_ref().map(|status| status.state));
        let age =
            row.last_seen.map(|at| Timestamp::now().duration_since(at).unsigned_abs().as_secs());
        let age = match age.unwrap_or(0) {
            ..60 => String::new(),
            seconds @ ..3600 => format!(" {}m", seconds / 60),
            seconds @ ..86_400 => format!(" {}h", seconds / 3600),
            seconds => format!(" {}d", seconds / 86_400),
        };
        let (style, mark, words) = match (row.presence, state) {
            _ if row.kind == EndpointKind::Human => (STRONG, '◆', "human".into()),
            _ if self.is_starting => (BUSY, '◌', "running".into()),
            (Presence::Hibernated, _) => (BUSY, 'z', "hibernated".into()),
            (Presence::Online | Presence::Idle, Some(State::Done))
                if row.wake.as_deref() == Some(HELD_WAKE) =>
            {
                let (style, mark, word) =
                    if has_failed(row) { (BAD, '✗', "failed") } else { (GOOD, '✓', "done") };
                (style, mark, format!("{word}{age}, resumable"))
            }
            (_, Some(State::Done)) if has_failed(row) => (BAD, '✗', format!("failed{age}")),
            (_, Some(State::Done)) => (FAINT, '✓', format!("done{age}")),
            (Presence::Offline, _) => (FAINT, '○', format!("offline{age}")),
            (_, Some(State::Blocked)) => (BAD, '!', "blocked".into()),
            (_, Some(State::Waiting)) => (HEED, '?', "waiting".into()),
            _ if row.resting && row.wake.is_none() => {
                (HEED, '◐', format!("idle{age}, cannot be woken"))
            }
            (Presence::Online, _) if row.resting => (HEED, '◐', format!("idle{age}")),
            (Presence::Idle, _) => (HEED, '◐', format!("idle{age}")),
            (Presence::Online, state) => {
                (GOOD, '●', state.map_or("online".into(), |state| state.to_string()))
            }
        };
        (format!("{style}{mark}{style:#}"), words)
    }

    fn cells(&self, branch: &str, with_parent: bool) -> [String; 5] {
        let (row, (mark, state)) = (self.row, self.state());
        let you = if self.is_viewer { " (you)" } else { "" };
        let under = row.parent.as_deref().filter(|_| with_parent).map(|parent| {
            format!(" {FAINT}under {}{FAINT:#}", text::one_line(short_name(parent), 70))
        });
        [
            format!(
                "{FAINT}{branch}{FAINT:#}{mark} {}{you}{}",
                text::one_line(short_name(&row.address), 70),
                under.unwrap_or_default()
            ),
            state,
            text::one_line(row.harness.as_deref().unwrap_or_default(), 40),
            match self.unread {
                0 => String::new(),
                n if n < scp::MAX_COUNT as u64 => format!("{HEED}{n}{HEED:#}"),
                n => format!("{HEED}{}+{HEED:#}", n - 1),
            },
            text::one_line(&doing(row.title.as_ref(), row.status.as_ref()), 100),
        ]
    }
}

/// Each row after its parent, with the lines that lead to it.
fn branches<'a>(rows: &[&'a EndpointView]) -> Vec<(String, &'a EndpointView)> {
    let listed: HashSet<_> = rows.iter().map(|row| &row.address).collect();
    let mut below = HashMap::<_, Vec<_>>::new();
    for row in rows {
        // A root's `parent` is only a label, unless it is on another machine.
        let is_below = |parent: &String| {
            row.depth > Some(0) || parent.matches('/').count() > 1 || row.machine.is_some()
        };
        let parent =
            row.parent.as_ref().filter(|parent| is_below(parent) && listed.contains(parent));
        below.entry(parent).or_default().push(*row);
    }
    let roots = below.remove(&None).unwrap_or_default().into_iter().rev();
    let (mut rest, mut ordered) =
        (Vec::from_iter(roots.map(|row| (String::new(), String::new(), row))), Vec::new());
    while let Some((own, trunk, row)) = rest.pop() {
        ordered.push((own, row));
        for (from_end, child) in
            below.remove(&Some(&row.address)).unwrap_or_default().into_iter().rev().enumerate()
        {
            let (twig, stem) = if from_end == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            rest.push((format!("{trunk}{twig}"), format!("{trunk}{stem}"), child));
        }
    }
    // Labels can make a ring, which has no root.
    ordered.extend(below.into_values().flatten().map(|row| (String::new(), row)));
    ordered
}

pub(super) fn print_snapshot(snapshot: &Snapshot, viewer: &str, tree: bool) -> Result<()> {
    let is_replaced =
        |row: &&EndpointView| snapshot.starting.iter().any(|new| new.address == row.address);
    let rows = Vec::from_iter(
        snapshot.endpoints.iter().filter(|row| !is_replaced(row)).chain(&snapshot.starting),
    );
    let ordered =
        if tree { branches(&rows) } else { rows.iter().map(|row| (String::new(), *row)).collect() };
    let lines = ordered.iter().map(|(branch, row)| {
        let is_starting = snapshot.starting.iter().any(|starting| starting.id == row.id);
        let line = ListRow {
            row,
            is_starting,
            is_viewer: row.id == viewer,
            unread: snapshot.unread.get(&row.id).copied().unwrap_or(0),
        };
        line.cells(branch, branch.is_empty())
    });
    print::columns(["NAME", "STATE", "HARNESS", "UNREAD", "DOING"], lines)?;
    if rows.iter().all(|row| row.kind != EndpointKind::Agent) {
        print::note(
            "No agent is active. After `skep hooks install`, coding agents join by themselves. `skep spawn -- COMMAND` starts one.",
        );
    }
    Ok(())
}

fn print_contacts(listing: Listing) -> Result<()> {
    let contacts = listing.contacts.unwrap_or_default();
    for contact in &contacts {
        if let Some(error) = &contact.error {
            print::note(text::printable(&format!(
                "The hub of {:?} did not answer ({error}).",
                contact.account
            )));
        }
    }
    let rows = Vec::from_iter(contacts.iter().flat_map(|contact| &contact.endpoints).map(|row| {
        let harness = row.harness.as_deref().unwrap_or_default();
        [&row.address, &row.presence.to_string(), harness].map(|cell| text::one_line(cell, 130))
    }));
    if rows.is_empty() {
        anyhow::ensure!(
            contacts.iter().all(|contact| contact.error.is_none()),
            "no agent could be listed"
        );
        print::note("No contact has an agent for you to reach. `skep contacts` lists them.");
        return Ok(());
    }
    print::table(["NAME", "STATE", "HARNESS"], rows)
}

impl Act for List {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        if self.contacts {
            return relay.show(
                ListEndpoints(Filter { contacts: true, ..Filter::default() }),
                print_contacts,
            );
        }
        let me = relay.me()?.id;
        relay.show(
            TakeSnapshot(Filter { all: self.all, ..Filter::without_activity() }),
            |snapshot| print_snapshot(&snapshot, &me, self.tree),
        )
    }
}

impl Act for Peers {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        relay.show(ListPeers(Filter { all: self.all, ..Filter::default() }), |list| {
            let row = |peer: PeerView| {
                [
                    short_name(&peer.address).into(),
                    peer.presence.to_string(),
                    peer.reason,
                    doing(peer.title.as_ref(), peer.status.as_ref()),
                ]
            };
            print::table(["NAME", "PRESENCE", "WHY", "DOING"], list.peers.into_iter().map(row))
        })
    }
}

impl Act for Peek {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let endpoint = self.name;
        if self.on || self.off {
            let level = if self.on { "on" } else { "off" };
            return relay.show(SetPeek { endpoint, level: PeekLevel::new(self.on) }, |set| {
                say(format!("Peek is {level} for {}.", set.endpoint))
            });
        }
        if self.who {
            return relay.show(ListPeekers { endpoint }, |peekers| {
                let when = |peek: &Value| {
                    serde_json::from_value(peek["at"].clone()).map(style::time).unwrap_or_default()
                };
                let peeks = peekers.peeked_by.iter();
                print::table(
                    ["WHEN", "WHO", "TURNS"],
                    peeks.map(|peek| [when(peek), word(&peek["by"]), word(&peek["turns"])]),
                )
            });
        }
        let endpoint = endpoint.ok_or_else(|| usage("name the agent to peek at"))?;
        let params = PeekAt { endpoint, turns: Some(self.turns.into()), full: self.full };
        relay.show(params, |peek| print::text(&frame::peek(&peek)))
    }
}
