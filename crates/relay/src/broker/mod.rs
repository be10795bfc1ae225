//! The broker: events and the time go in; effects and the next deadline come out.
//!
//! It owns no socket, clock or source of randomness. All that must survive it is in its [`Store`],
//! and no effect leaves before [`Broker::commit`] has stored what justifies it.

#![deny(clippy::disallowed_methods)]

mod address;
mod admins;
mod ask;
mod audit;
mod bridge;
mod caller;
mod claim;
mod deliver;
mod dispatch;
mod envelope;
mod gate;
mod grants;
mod groups;
mod guards;
mod handback;
mod hello;
mod hibernate;
mod holds;
mod hub;
mod inbox;
mod inject;
mod io;
mod link;
mod list;
mod mirror;
mod notices;
mod occupy;
mod peek;
mod presence;
mod push;
mod redeem;
mod references;
mod reflect;
mod rename;
mod rest;
mod route;
mod rules;
mod send;
mod status;
mod stop;
mod subagent;
mod sweep;
mod turns;
mod waits;
mod wakes;
mod why;
mod widen;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use serde_json::Value;
use skep_protocol::scp::{EndpointKind, Limit, Response, RpcError};
use skep_protocol::value::sha256;

use self::bridge::Bridge;
use self::caller::Connection;
use self::gate::Case;
use self::hub::Hub;
use self::io::Ticket;
pub use self::io::{
    Card, ConnectionId, Descent, Door, Effect, Event, FromHub, Host, PeerCall, PeerHeader,
    Rejection, Role, Settings, ToHub, WakeOutcome, WakeRun, Webhook,
};
use self::waits::Parked;
use self::wakes::Waking;
use crate::model::{Endpoint, EndpointId, Mirror, Time};
use crate::scope::Reach;
use crate::{Login, Policy, PolicyFile, Store, StoreError};

/// One client that leaks connections must leave room for the others.
const CONNECTIONS_PER_PROCESS: usize = 450;

/// An scp/1 broker.
pub struct Broker {
    store: Store,
    host: Box<dyn Host>,
    settings: Settings,
    policy: Policy,
    policy_file: PolicyFile,
    now: Time,
    stopping: bool,
    connections: BTreeMap<ConnectionId, Connection>,
    /// The requests that wait for something to happen.
    parked: Vec<Parked>,
    /// The messages that are with the judge's model.
    cases: BTreeMap<u64, Case>,
    /// The runs of wakers that are in flight.
    waking: BTreeMap<u64, Waking>,
    /// The number of the last case or run.
    last_call_id: u64,
    /// Titles for subagents that have no endpoint yet: the root, the subagent's id, the title.
    titles: VecDeque<(EndpointId, String, String)>,
    /// This has each row as the hub, or at a hub the bridges, last heard of it.
    mirrors: HashMap<EndpointId, Mirror>,
    /// Only the one that its [`Role`] calls for is used.
    bridge: Bridge,
    hub: Hub,
    next_check: Time,
    next_sweep: Time,
    effects: Vec<Effect>,
}

impl Broker {
    /// Takes over whatever an earlier broker left in the store (5.1). Commit before serving.
    pub fn start(store: Store, host: Box<dyn Host>, settings: Settings, now: Time) -> Self {
        let mut broker = Self {
            store,
            host,
            settings,
            policy: Policy::default(),
            policy_file: PolicyFile::default(),
            now,
            stopping: false,
            connections: BTreeMap::new(),
            parked: Vec::new(),
            cases: BTreeMap::new(),
            waking: BTreeMap::new(),
            last_call_id: 0,
            titles: VecDeque::new(),
            mirrors: HashMap::new(),
            bridge: Bridge::new(now),
            hub: Hub::default(),
            next_check: now,
            next_sweep: now,
            effects: Vec::new(),
        };
        broker.store.begin();
        for (id, handle, kind) in [
            (EndpointId::system(), "_relay", EndpointKind::System),
            (EndpointId::human(), "_human", EndpointKind::Human),
        ] {
            if broker.store.endpoint(&id).is_none() {
                let (tree, handle) = (id.clone(), handle.into());
                let row = Endpoint {
                    id,
                    tree,
                    handle,
                    kind,
                    created: now,
                    seen: now,
                    ..Endpoint::default()
                };
                broker.store.add_endpoint(row);
            }
        }
        match broker.settings.role {
            Role::Alone => {
                for row in &broker.store.remote("") {
                    broker.store.delete_endpoint(&row.id);
                }
            }
            Role::Linked(_) | Role::Hub(_) => broker.mark_unreachable(None),
        }
        // The store may hold keys that the relay's folder lacks.
        broker.effects.extend(broker.store.process_keys().into_iter().map(Effect::RememberKey));
        broker.outlive_restart();
        broker.do_housekeeping();
        broker
    }

    /// Takes in one event.
    pub fn handle(&mut self, event: Event, now: Time) {
        self.store.begin();
        self.set_clock(now);
        match event {
            Event::Opened { connection, pid } => {
                let own = self.connections.values().filter(|open| pid.is_some() && open.pid == pid);
                self.effects.extend(
                    (own.count() >= CONNECTIONS_PER_PROCESS).then_some(Effect::Close(connection)),
                );
                self.connections.insert(connection, Connection::new(pid, now));
            }
            Event::Request(connection, request) => self.serve(connection, request),
            Event::Closed(connection) => self.close(connection),
            Event::Unsubscribed(connection) => self.unwatch(connection),
            Event::Policy(file) => self.load_policy(file),
            Event::Judged { case, answer } => self.on_judge(case, answer),
            Event::Woke { run, outcome } if self.is_hub() => self.on_machine_waker(run, outcome),
            Event::Hub(event) => self.on_hub(event),
            Event::Answered { call_id, answers } => self.on_peers(call_id, answers),
            Event::Woke { run, outcome } => self.on_waker(run, outcome),
            Event::Timer => self.do_housekeeping(),
            Event::Stopping => {
                self.stopping = true;
                self.give_up_waits(|_| true);
            }
        }
        self.poll_waits();
    }

    /// Stores what has been decided, and returns what to do about it.
    ///
    /// If it cannot be stored, none of it happened. Whoever was to hear of it gets the error
    /// instead, and loses the connection, which may be bound to an endpoint that is not there.
    pub fn commit(&mut self) -> (Vec<Effect>, Result<(), StoreError>) {
        match self.settings.role {
            Role::Alone => drop(self.store.take_changes()),
            Role::Linked(_) => self.update_bridge(),
            Role::Hub(_) => self.update_uplinks(),
        }
        let effects = std::mem::take(&mut self.effects);
        let Err(error) = self.store.commit() else { return (effects, Ok(())) };
        // What a bridge and its hub think that the other has is put right when they meet again.
        let (mut answers, mut closes) = (Vec::new(), self.abandon_bridge());
        closes.extend(self.hub.uplinks().map(Effect::Close));
        for effect in effects {
            match effect {
                Effect::Respond(connection, Response { id, .. }) => {
                    let outcome =
                        Err(RpcError::internal(format!("the relay's store failed: {error}")));
                    answers.push(Effect::Respond(connection, Response { id, outcome }));
                    closes.push(Effect::Close(connection));
                }
                Effect::Close(_) | Effect::Dismiss(..) | Effect::Restart => closes.push(effect),
                Effect::Call { call_id, .. } => {
                    closes.extend(self.hub.abandon(call_id).map(Effect::Close));
                }
                Effect::Webhook { run, .. } => self.hub.abandon_wake(run),
                Effect::Acquainted(_) => self.hub.reintroduce(),
                Effect::Judge { case, .. } => {
                    let ticket = self.cases.remove(&case).and_then(Case::into_ticket);
                    closes.extend(ticket.map(|ticket| Effect::Close(ticket.connection)));
                }
                Effect::Wake { run, .. } => drop(self.waking.remove(&run)),
                Effect::Notify(..)
                | Effect::Mark { .. }
                | Effect::RememberKey(_)
                | Effect::Hub(_)
                | Effect::Push(..) => {}
            }
        }
        answers.append(&mut closes);
        (answers, Err(error))
    }

    /// Puts on the disk the commits that did not need to wait for it.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.store.flush()
    }

    /// When to send [`Event::Timer`], if nothing comes first.
    pub fn deadline(&self) -> Time {
        self.parked
            .iter()
            .map(Parked::due)
            .chain(self.bridge.deadline())
            .fold(self.next_check.min(self.next_sweep), Time::min)
    }

    /// Whether a model or a waker has yet to answer.
    pub fn is_busy(&self) -> bool {
        !self.cases.is_empty() || !self.waking.is_empty()
    }

    /// A clock that is set back must not hold up what was about to happen.
    fn set_clock(&mut self, now: Time) {
        if now < self.now {
            for parked in &mut self.parked {
                parked.shift(now.0 - self.now.0);
            }
            (self.next_check, self.next_sweep) = (now, now);
            self.bridge.shift(now.0 - self.now.0);
        }
        self.now = now;
    }

    fn load_policy(&mut self, mut file: PolicyFile) {
        self.policy = Policy::default();
        if let Some(Ok(document)) = &file.document {
            let running = self.store.groups().into_iter().map(|group| (group.name, group.id));
            let (digest, keep) =
                (sha256(&document.to_string()), self.limit(Limit::PolicyLoadsKept));
            match Policy::new(document, &self.store.bind_policy(&digest, running.collect(), keep)) {
                Ok(policy) => self.policy = policy,
                Err(why) => file.document = Some(Err(why.message)),
            }
        }
        self.policy_file = file;
        self.store.reshape();
    }

    fn reach(&self) -> Reach<'_> {
        Reach {
            store: &self.store,
            policy: &self.policy,
            machine: self.login().map(|login| &*login.machine),
        }
    }

    fn is_hub(&self) -> bool {
        matches!(self.settings.role, Role::Hub(_))
    }

    fn login(&self) -> Option<&Login> {
        if let Role::Linked(login) = &self.settings.role { Some(login) } else { None }
    }

    fn account(&self) -> &str {
        match &self.settings.role {
            Role::Alone => "me",
            Role::Linked(Login { account, .. }) | Role::Hub(Card { account, .. }) => account,
        }
    }

    fn limit(&self, limit: Limit) -> u64 {
        self.settings.limits[limit]
    }

    /// A limit that is a length.
    fn most(&self, limit: Limit) -> usize {
        self.settings.limits.count(limit)
    }

    fn cite(&self, limit: Limit) -> String {
        self.settings.limits.cite(limit)
    }

    /// Whether `then` was at most a limit's seconds ago (2.3).
    fn within(&self, then: Time, limit: Limit) -> bool {
        self.now <= then.plus(self.limit(limit))
    }

    fn ago(&self, limit: Limit) -> Time {
        self.now.minus(self.limit(limit))
    }

    fn human(&self) -> Rc<Endpoint> {
        self.store.latest(&Endpoint { id: EndpointId::human(), ..Endpoint::default() })
    }

    /// The person to tell about an endpoint. At a hub, that is the human of its machine.
    fn keeper(&self, row: &Endpoint) -> Rc<Endpoint> {
        let machine = row.place().machine.filter(|_| self.is_hub());
        machine
            .and_then(|name| self.store.by_handle(&format!("{name}/")))
            .unwrap_or_else(|| self.human())
    }

    fn random_hex<const BYTES: usize>(&self) -> String {
        let mut bytes = [0; BYTES];
        self.host.random(&mut bytes);
        hex::encode(bytes)
    }

    /// An id, which sorts by the time at which it was made (6.1).
    fn new_id(&self, prefix: &str) -> String {
        format!("{prefix}_{}{}", base_36(self.now.0.unsigned_abs(), 9), self.random_hex::<8>())
    }

    /// A bearer token, and the hash under which it is stored.
    fn new_token(&self, prefix: &str) -> (String, String) {
        let token = format!("{prefix}_{}", self.random_hex::<32>());
        let hash = sha256(&token);
        (token, hash)
    }

    fn respond(&mut self, ticket: Ticket, outcome: crate::Result<Value>) {
        if ticket.connection == ConnectionId::NONE {
            self.settle_parcel(ticket.id, &outcome);
        } else if let Some(id) = ticket.id {
            let response = Response { id, outcome: outcome.map_err(Into::into) };
            self.effects.push(Effect::Respond(ticket.connection, response));
        }
    }

    /// Does all of `work`, or none of it if it is refused.
    fn atomically<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> crate::Result<T>,
    ) -> crate::Result<T> {
        let effects = self.effects.len();
        self.store.attempt();
        let outcome = work(self);
        self.store.settle(outcome.is_ok());
        if outcome.is_err() {
            for undone in self.effects.split_off(effects) {
                if let Effect::Wake { run, .. } = undone {
                    self.waking.remove(&run);
                }
            }
        }
        outcome
    }
}

/// The last `digits` digits of a number.
fn base_36(number: u64, digits: u32) -> String {
    let digit = |place| char::from_digit((number / 36_u64.pow(place) % 36) as u32, 36);
    (0..digits).rev().filter_map(digit).collect()
}
