//! A broker as an account's hub (14.1): who may come in, how often they may call, and what.
//!
//! Sends, scopes, guards, holds and the audit log are those of any broker. Every endpoint here is of
//! some machine, and either mirrors a bridge's or is claimed by one of the hub's own clients.

mod account;
mod bounces;
mod contacts;
mod credentials;
mod cross_account;
mod hello;
mod hosted;
mod machines;
mod peers;
mod queue;
mod sessions;
mod uplink;
mod waker;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde_json::{Map, Value, json};
use skep_protocol::scp::methods::{self, Method};
use skep_protocol::scp::{Code, Limit};
use skep_protocol::{refuse, require};

use self::hosted::Breaker;
pub(super) use self::peers::PeerRequest;
use self::uplink::Uplink;
use super::caller::Connection;
use super::dispatch::Step;
use super::io::Ticket;
use super::{Broker, ConnectionId, Door, Effect, Rejection};
use crate::model::{Contact, Credential, EndpointId, Power, Time};
use crate::{Result, parse};

/// What a hub's clients may call besides `hello`, and `machines`.
const METHODS: [&str; 18] = [
    methods::WhoAmI::NAME,
    methods::SendMessage::NAME,
    methods::AskQuestion::NAME,
    methods::AwaitReply::NAME,
    methods::ReadInbox::NAME,
    methods::Acknowledge::NAME,
    methods::FindMessage::NAME,
    methods::GetReceipts::NAME,
    methods::SetTitle::NAME,
    methods::SetStatus::NAME,
    methods::Leave::NAME,
    methods::ListEndpoints::NAME,
    methods::TakeSnapshot::NAME,
    methods::Watch::NAME,
    methods::ListPeers::NAME,
    methods::ReadLog::NAME,
    methods::ExplainReach::NAME,
    methods::ShowRules::NAME,
];
/// How many refusals for its rate in a minute close a socket.
const TOLERATED: u64 = 120;
/// How many messages the console shows as they flow.
const FLOW: usize = 100;

/// What a hub has that need not outlive it.
#[derive(Default)]
pub(super) struct Hub {
    visitors: BTreeMap<ConnectionId, Visitor>,
    /// The hashes of the console's credentials that this process issued. No other is valid: an open
    /// page sends its credential to whatever listens on the port while the hub is down.
    consoles: BTreeSet<String>,
    /// The keys are the machines' names.
    uplinks: BTreeMap<String, Uplink>,
    /// The requests that are with other hubs.
    peer_requests: BTreeMap<u64, (Option<Ticket>, PeerRequest)>,
    /// The calls of machine wakers that are in flight: the machine, and whose message it is for.
    waking: BTreeMap<u64, (String, EndpointId)>,
    /// When each rate's minute began, and the count since.
    meters: HashMap<String, (Time, u64)>,
    flow: VecDeque<Value>,
    pub(super) breaker: Breaker,
    /// Whoever runs the broker knows who is no stranger.
    is_introduced: bool,
    is_full: bool,
}

#[derive(Clone)]
struct Visitor {
    door: Door,
    /// Only another hub and the operator have none.
    credential: Option<Credential>,
}

impl Hub {
    pub(super) fn uplinks(&self) -> impl Iterator<Item = ConnectionId> {
        self.uplinks.values().map(|uplink| uplink.connection)
    }

    /// Returns the connection that waited for it.
    pub(super) fn abandon(&mut self, call_id: u64) -> Option<ConnectionId> {
        Some(self.peer_requests.remove(&call_id)?.0?.connection)
    }

    pub(super) fn abandon_wake(&mut self, run: u64) {
        self.waking.remove(&run);
    }

    pub(super) fn reintroduce(&mut self) {
        self.is_introduced = false;
    }

    pub(super) fn note_flow(&mut self, event: Value) {
        self.flow.push_front(event);
        self.flow.truncate(FLOW);
    }
}

impl Broker {
    /// At a hub, this takes the place of [`super::Event::Opened`].
    pub fn admit(
        &mut self,
        connection: ConnectionId,
        door: Door,
        now: Time,
    ) -> Result<(), Rejection> {
        self.set_clock(now);
        let credential = match &door {
            Door::Socket(hash) | Door::Http(hash) | Door::Mcp(hash) | Door::Account(hash) => {
                Some(self.valid(hash)?)
            }
            Door::Peer(_) | Door::Operator => None,
        };
        let fits = match (credential.as_ref().map(|credential| credential.power), &door) {
            (Some(Power::Mcp), door) => matches!(door, Door::Mcp(_)),
            (Some(Power::Console), door) => matches!(door, Door::Account(_)),
            _ => true,
        };
        // Sockets and requests have room of their own, so that neither shuts the other out.
        // The console always gets in, to revoke whoever takes that room.
        let is_alike = |visitor: &&Visitor| {
            std::mem::discriminant(&visitor.door) == std::mem::discriminant(&door)
        };
        let is_full =
            self.hub.visitors.values().filter(is_alike).count() >= self.most(Limit::Sockets);
        if !fits {
            return Err(Rejection::Invalid);
        } else if is_full
            && credential.as_ref().is_none_or(|credential| credential.power != Power::Console)
        {
            return Err(Rejection::Busy);
        }
        self.hub.visitors.insert(connection, Visitor { door, credential });
        self.connections.insert(connection, Connection::new(None, now));
        Ok(())
    }

    fn valid(&self, hash: &str) -> Result<Credential, Rejection> {
        match self.store.record::<Credential>(hash) {
            None => Err(Rejection::Invalid),
            Some(Credential { revoked: Some(_), .. }) => Err(Rejection::Revoked),
            Some(credential) if credential.expires <= self.now => Err(Rejection::Expired),
            Some(credential) if self.is_earlier_console(&credential) => Err(Rejection::Expired),
            Some(credential) => Ok(credential),
        }
    }

    /// Whether it signed a browser in before the hub's last start.
    fn is_earlier_console(&self, credential: &Credential) -> bool {
        credential.power == Power::Console && !self.hub.consoles.contains(&credential.hash)
    }

    pub(super) fn perform_at_hub(
        &mut self,
        connection: ConnectionId,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        let Some(Visitor { door, credential }) = self.hub.visitors.get(&connection).cloned() else {
            refuse!(Unauthorized, "this connection has been dismissed")
        };
        let credential = match (&door, credential) {
            (Door::Peer(peer_header), _) => {
                return self.perform_for_peer(peer_header, name, params);
            }
            (Door::Account(hash), _) if self.valid(hash).is_err() => {
                refuse!(Unauthorized, "the credential is no longer valid")
            }
            (Door::Account(_), credential) | (_, credential @ None) => {
                return self.manage(connection, credential.as_ref(), name, params);
            }
            (_, Some(credential)) => credential,
        };
        let machine = self.machine_bridged_by(connection);
        if name != "mcp_unread" {
            self.meter_call(connection, &credential, machine.is_some(), name)?;
        }
        match (name, machine) {
            (_, None) if matches!(door, Door::Mcp(_)) && name.starts_with("mcp_") => {
                self.perform_for_mcp(connection, &credential, name, params)
            }
            ("hello", _) => {
                self.hello_at_hub(connection, &door, &credential, params).map(Step::Done)
            }
            ("machines", _) => self.caller(connection).map(|_| self.machine_views().into()),
            (_, Some(machine)) if uplink::METHODS.contains(&name) => {
                self.perform_for_bridge(connection, &machine, &credential, name, params)
            }
            _ if METHODS.contains(&name) || self.binding(connection).is_none() => {
                self.perform_bound(connection, name, params)
            }
            _ => refuse!(
                MethodNotFound,
                "a hub has no method `{}` for this connection",
                parse::quote(name)
            ),
        }
    }

    fn meter_call(
        &mut self,
        connection: ConnectionId,
        credential: &Credential,
        is_bridge: bool,
        name: &str,
    ) -> Result<()> {
        let (own, shared) = match name {
            "ack" | "reject" | "local_events" => {
                (Limit::AcksPerMinute, Limit::AccountAcksPerMinute)
            }
            _ if is_bridge => (Limit::BridgeCallsPerMinute, Limit::AccountCallsPerMinute),
            _ => (Limit::CallsPerMinute, Limit::AccountCallsPerMinute),
        };
        for (who, limit) in [(credential.id(), own), ("", shared)] {
            if let Some(seconds) = self.meter(format!("{limit} {who}"), self.limit(limit)) {
                if self.meter(format!("refused {}", connection.0), TOLERATED).is_some() {
                    self.dismiss(connection, 1013, "too many calls");
                }
                return Err(Code::RateLimited
                    .because(format_args!("too many calls: at the hub, {}", self.cite(limit)))
                    .retry_after(seconds));
            }
        }
        Ok(())
    }

    /// Counts one more, or else gives the seconds until there is room for it.
    fn meter(&mut self, key: String, per_minute: u64) -> Option<u64> {
        let (since, count) = self.hub.meters.entry(key).or_default();
        if !(*since..since.plus(60)).contains(&self.now) {
            (*since, *count) = (self.now, 0);
        }
        *count += 1;
        (*count > per_minute).then(|| self.now.seconds_until(since.plus(60)))
    }

    /// Nothing more that it has sent is carried out.
    fn dismiss(&mut self, connection: ConnectionId, code: u16, reason: &'static str) {
        self.remove_visitor(connection);
        self.effects.push(Effect::Dismiss(connection, code, reason));
    }

    pub(super) fn remove_visitor(&mut self, connection: ConnectionId) {
        self.hub.visitors.remove(&connection);
        if let Some(machine) = self.machine_bridged_by(connection) {
            self.hub.uplinks.remove(&machine);
            self.edit_machine(&machine, |machine, now| machine.seen = Some(now));
            self.mark_unreachable(Some(&machine));
            // Mail may have gone to a socket that was dead already.
            self.wake_sleepers(&machine);
        }
    }

    pub(super) fn longest_wait(&self, connection: ConnectionId) -> u64 {
        let limit = match self.hub.visitors.get(&connection).map(|visitor| &visitor.door) {
            Some(Door::Http(_)) => Limit::HttpWaitS,
            Some(Door::Mcp(_)) => Limit::McpWaitS,
            _ => Limit::WaitMaxS,
        };
        self.limit(limit).min(self.limit(Limit::WaitMaxS))
    }

    /// Dismisses whoever's credential has been revoked or has expired.
    fn revalidate(&mut self) {
        // A request about the account is answered, though it may be the one that revokes.
        let bearers = self
            .hub
            .visitors
            .iter()
            .filter(|(_, visitor)| !matches!(visitor.door, Door::Account(_)))
            .filter_map(|(id, visitor)| Some((*id, visitor.credential.as_ref()?)));
        let lapsed =
            bearers.filter_map(|(id, credential)| Some((id, self.valid(&credential.hash).err()?)));
        for (connection, why) in Vec::from_iter(lapsed) {
            if why == Rejection::Expired {
                self.dismiss(connection, 4001, "the credential has expired");
            } else {
                self.effects.push(Effect::Push(
                    connection,
                    "revoked",
                    json!({ "reason": "revoked" }),
                ));
                self.dismiss(connection, 1008, "the credential has been revoked");
            }
        }
    }

    pub(super) fn check_hub(&mut self) {
        self.revalidate();
        let now = self.now;
        self.hub.meters.retain(|_, (since, _)| now < since.plus(60));
        self.hub.is_full = self.store.used_bytes() > self.limit(Limit::StoredBytes);
        self.retry_wakers();
        self.send_bounces();
        // So that it is about right after a crash.
        for machine in self.hub.uplinks.keys() {
            self.edit_machine(machine, |machine, now| {
                machine.seen = machine.seen.filter(|seen| now < seen.plus(60)).or(Some(now));
            });
        }
    }

    pub(super) fn sweep_hub(&mut self) {
        self.sweep_credentials();
        self.sweep_machines();
        self.sweep_sessions();
        self.sweep_invitations();
    }

    pub(super) fn check_storage(&self) -> Result<()> {
        require!(
            !self.hub.is_full,
            InboxFull,
            "the hub's store is full: {}",
            self.cite(Limit::StoredBytes)
        );
        Ok(())
    }

    /// This runs before each commit. A bridge hears of an endpoint before it gets a message from it.
    pub(super) fn update_uplinks(&mut self) {
        if !std::mem::replace(&mut self.hub.is_introduced, true) {
            let hashes =
                self.store.records::<Credential>().into_iter().map(|credential| credential.hash);
            let keys = self
                .store
                .records::<Contact>()
                .into_iter()
                .filter(Contact::is_heard)
                .map(|contact| contact.key);
            self.effects.push(Effect::Acquainted(BTreeSet::from_iter(hashes.chain(keys))));
        }
        self.relay_mirrors();
        self.push_queues();
    }
}
