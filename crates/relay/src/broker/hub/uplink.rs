//! What a machine's bridge calls (14.2). Whatever it says is taken to be of its own machine.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skep_protocol::scp::Limit;
use skep_protocol::{refuse, require};

use crate::broker::caller::{Auth, Caller};
use crate::broker::dispatch::{Step, call};
use crate::broker::send::Purpose;
use crate::broker::{Broker, ConnectionId, Effect};
use crate::model::{Credential, Endpoint, EndpointId, Mirror, Time};
use crate::{Result, parse};

pub(super) const METHODS: [&str; 7] =
    ["mirror", "forward", "subscribe", "ack", "reject", "local_events", "machine_wake"];
const SYNC_PARTS: u64 = 4096;

/// A bridge that is connected.
pub(super) struct Uplink {
    pub(super) connection: ConnectionId,
    /// Once it has subscribed, the last delivery that it was sent.
    pub(super) cursor: Option<u64>,
    /// Those that it has yet to acknowledge.
    pub(super) in_flight: BTreeSet<u64>,
    /// More may be waiting in its queue.
    pub(super) has_new_mail: bool,
    /// The last part of a full mirror, how many have come, and their rows.
    sync: Option<(Sync, u64, Vec<EndpointId>)>,
}

impl Uplink {
    pub(super) fn new(connection: ConnectionId) -> Self {
        Self {
            connection,
            cursor: None,
            in_flight: BTreeSet::new(),
            has_new_mail: false,
            sync: None,
        }
    }
}

#[derive(Deserialize)]
struct MirrorParams {
    endpoints: Vec<Mirror>,
    #[serde(default)]
    full: bool,
    sync: Option<Sync>,
}

#[derive(Deserialize)]
struct Sync {
    id: String,
    part: u64,
    parts: u64,
}

#[derive(Deserialize)]
struct Forward {
    from: String,
    params: Map<String, Value>,
    #[serde(default)]
    hop_floor: u64,
    #[serde(default)]
    tty: bool,
}

#[derive(Deserialize)]
struct LocalEvents {
    events: Vec<LocalEvent>,
}

#[derive(Deserialize)]
struct LocalEvent {
    from: String,
    to: Vec<String>,
    kind: String,
    at: Time,
    id: String,
    thread: String,
}

impl Broker {
    pub(super) fn machine_bridged_by(&self, connection: ConnectionId) -> Option<String> {
        self.hub
            .uplinks
            .iter()
            .find(|(_, uplink)| uplink.connection == connection)
            .map(|(name, _)| name.clone())
    }

    pub(super) fn perform_for_bridge(
        &mut self,
        connection: ConnectionId,
        machine: &str,
        credential: &Credential,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        match name {
            "mirror" => call(params, |params| self.take_mirror(machine, credential, params)),
            "forward" => call(params, |params| self.send_for(connection, machine, params)),
            "subscribe" => call(params, |params| self.subscribe(machine, params)),
            "ack" => call(params, |params| self.fetched(machine, params)),
            "reject" => call(params, |params| self.reject(machine, params)),
            "local_events" => call(params, |params| self.local_events(machine, params)),
            _ => call(params, |params| self.set_waker(machine, params)),
        }
    }

    fn on_machine(&self, machine: &str, name: &str) -> Option<Rc<Endpoint>> {
        self.store
            .by_handle(&format!("{machine}/{name}"))
            .filter(|row| row.mirrored.is_some() && !row.is_contact())
    }

    fn take_mirror(
        &mut self,
        machine: &str,
        credential: &Credential,
        params: MirrorParams,
    ) -> Result<Value> {
        let MirrorParams { mut endpoints, full, sync } = params;
        let sync = sync.unwrap_or(Sync { id: String::new(), part: 0, parts: 1 });
        require!(
            (1..=SYNC_PARTS).contains(&sync.parts) && sync.id.len() <= 64,
            InvalidParams,
            "a sync has 1 to {SYNC_PARTS} parts, and an id of at most 64 characters"
        );
        for mirror in &mut endpoints {
            mirror.labels.extend(credential.labels.clone());
        }
        let before = self.store.of_machine(Some(machine));
        let (mut heard, outcome) = self.reflect(machine, &endpoints);
        let is_same = |id: &&EndpointId| {
            before.iter().any(|old| old.id == **id && Some(old) == self.store.endpoint(id).as_ref())
        };
        let changed = heard.len() - heard.iter().filter(is_same).count();
        if let Some(uplink) = self.hub.uplinks.get_mut(machine).filter(|_| full) {
            // The specification does not say whether parts count from 0 or from 1.
            let seen = match uplink
                .sync
                .take()
                .filter(|(last, ..)| last.id == sync.id && sync.parts > 1)
            {
                None if sync.part <= 1 => 1,
                Some((last, seen @ 1.., rows)) if last.part + 1 == sync.part => {
                    heard.extend(rows);
                    seen + 1
                }
                _ => 0,
            };
            match seen == sync.parts {
                true => self.set_rest_offline(machine, &heard),
                false => uplink.sync = Some((sync, seen, heard)),
            }
        }
        outcome.map(|()| json!({ "changed": changed }))
    }

    /// Tells the other bridges of the rows that have changed.
    pub(super) fn relay_mirrors(&mut self) {
        let mut machines: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for mirror in self.fresh_mirrors(BTreeSet::new()) {
            machines.entry(mirror.machine.clone().unwrap_or_default()).or_default().push(mirror);
        }
        for (machine, mirrors) in machines {
            let params =
                json!({ "machine": machine, "endpoints": mirrors, "full": false, "own": true });
            let others = self.hub.uplinks.iter().filter(|(name, _)| **name != machine);
            self.effects.extend(
                others.map(|(_, uplink)| {
                    Effect::Push(uplink.connection, "endpoints", params.clone())
                }),
            );
        }
    }

    fn send_for(
        &mut self,
        connection: ConnectionId,
        machine: &str,
        forward: Forward,
    ) -> Result<Step> {
        let Forward { from, params, hop_floor, tty } = forward;
        require!(
            !from.contains('/'),
            InvalidParams,
            "`from` is a handle on the bridge's own machine"
        );
        require!(hop_floor <= 1000, InvalidParams, "`hop_floor` is from 0 to 1000");
        let Some(me) = self.on_machine(machine, &from) else {
            refuse!(
                NotFound,
                "`{}` is not mirrored at the hub; `skep machines` says if something went wrong",
                parse::quote(&from)
            )
        };
        if let Some(hop) = hop_floor.min(self.limit(Limit::HopMax) + 1).checked_sub(1) {
            self.receive_at(&me, hop);
        }
        let auth = match (me.is_agent(), tty) {
            (true, _) => Auth::Session,
            (false, true) => Auth::Tty,
            (false, false) => Auth::Unverified,
        };
        let caller = Caller { connection, me: self.store.latest(&me), auth };
        let draft = self.draft(&caller, params)?;
        self.submit(&caller, draft, Purpose::Send, None)
    }

    fn local_events(
        &mut self,
        machine: &str,
        LocalEvents { events }: LocalEvents,
    ) -> Result<Value> {
        const KINDS: [&str; 6] = ["message", "request", "reply", "status", "handback", "spawn"];
        let is_hash = |text: &str| text.len() == 32 && hex::decode(text).is_ok();
        let is_sound = |event: &LocalEvent| {
            KINDS.contains(&&*event.kind) && is_hash(&event.id) && is_hash(&event.thread)
        };
        for LocalEvent { from, to, kind, at, id, thread } in
            events.into_iter().take(200).filter(is_sound)
        {
            let to = Vec::from_iter(
                to.iter().take(64).filter_map(|name| self.on_machine(machine, name)),
            );
            let Some(from) = self.on_machine(machine, &from).filter(|_| !to.is_empty()) else {
                continue;
            };
            let event = json!({
                "at": at.clamp(self.now.minus(300), self.now).stamp(), "kind": kind, "id": id, "thread": thread, "local": true,
                "machine": machine, "from": from.address(), "to": Vec::from_iter(to.iter().map(|row| row.address())),
            });
            self.broadcast("message", |hub, watcher| {
                to.iter().chain([&from]).all(|row| hub.sees(watcher, row)).then(|| event.clone())
            });
            self.hub.note_flow(event);
        }
        Ok(json!({}))
    }
}
