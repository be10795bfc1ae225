//! Requests between hubs. scp/1 leaves their transport open; `docs/peering.md` has skep's.

use std::rc::Rc;

use serde_json::{Map, Value, json};
use skep_protocol::scp::{Code, Presence, Refusal, is_name};
use skep_protocol::value::sha256;
use skep_protocol::{refuse, require};

use super::contacts::Invite;
use super::cross_account::Export;
use crate::broker::address::stranger;
use crate::broker::dispatch::{Step, call};
use crate::broker::guards::DAY;
use crate::broker::io::Ticket;
use crate::broker::{Broker, Card, ConnectionId, Door, Effect, PeerCall, PeerHeader};
use crate::model::{Contact, ContactState, Direction, Endpoint, EndpointId};
use crate::{Result, parse};

/// How far a request's time may be from this hub's clock.
const SKEW_SECONDS: u64 = 300;
const CALLS_PER_MINUTE: u64 = 600;
/// How many invitations may wait for an answer, and for how long.
const WAITING: usize = 50;
const WAITING_SECONDS: u64 = 14 * DAY;

/// Why other hubs are asked.
pub(in crate::broker) enum PeerRequest {
    /// The hub wants to learn who is at the address that is invited.
    Meet(Invite),
    Consent(Contact),
    /// It tells this account that it is no longer a contact.
    Part(String),
    /// It asks for the endpoints of these accounts.
    Canvass(Vec<String>),
    Export(Box<Export>),
    /// It says that a message which was taken will not arrive. It has the bounce's key in the store.
    Bounce(String),
}

/// All that is said to whoever is not a contact, or names what it may not reach.
pub(super) fn unknown() -> Refusal {
    Code::NotFound.because("there is no such contact or endpoint")
}

impl Broker {
    pub(in crate::broker) fn call_peers(
        &mut self,
        ticket: Option<Ticket>,
        peer_request: PeerRequest,
        calls: Vec<PeerCall>,
    ) {
        self.last_call_id += 1;
        self.hub.peer_requests.insert(self.last_call_id, (ticket, peer_request));
        self.effects.push(Effect::Call { call_id: self.last_call_id, calls });
    }

    pub(in crate::broker) fn on_peers(&mut self, call_id: u64, mut answers: Vec<Result<Value>>) {
        let Some((ticket, peer_request)) = self.hub.peer_requests.remove(&call_id) else { return };
        let mut only = || answers.pop().unwrap_or_else(|| Err(unknown()));
        let step = match peer_request {
            PeerRequest::Meet(invite) => {
                only().and_then(parse::typed).and_then(|card| self.invite(invite, card))
            }
            PeerRequest::Consent(contact) => self.on_consent(&contact, only()).map(Step::Done),
            PeerRequest::Part(account) => {
                Ok(json!({ "account": account, "told": only().is_ok() }).into())
            }
            PeerRequest::Bounce(key) => return self.settle_bounce(&key, only()),
            PeerRequest::Export(export) => self.on_import(*export, only()),
            PeerRequest::Canvass(accounts) => {
                let contacts = accounts
                    .iter()
                    .zip(answers)
                    .map(|(account, answer)| self.listing(account, answer));
                Ok(json!({ "contacts": Vec::from_iter(contacts) }).into())
            }
        };
        if let Some(ticket) = ticket {
            self.conclude(ticket, step);
        }
    }

    /// `list {contacts: true}` (14.6).
    pub(in crate::broker) fn list_contacts(&self) -> Step {
        let open = self
            .store
            .records::<Contact>()
            .into_iter()
            .filter(|contact| contact.is_open(Direction::Out));
        let (accounts, calls) =
            open.map(|contact| (contact.account.clone(), contact.call("list", json!({})))).unzip();
        Step::Peers(PeerRequest::Canvass(accounts), calls)
    }

    /// Only what has the form of an address of that account, a harness and a presence is passed on.
    fn listing(&self, account: &str, answer: Result<Value>) -> Value {
        let entry = |listed: &Value| {
            let (human, address) = (self.human(), listed["address"].as_str()?);
            let place =
                self.locate(&human, address).filter(|place| place.account == Some(account))?;
            let harness = listed["harness"].as_str().filter(|name| is_name(name, 32, "._-"));
            let presence: Presence = parse::typed(listed["presence"].clone()).ok()?;
            Some(json!({ "address": place.address(), "harness": harness, "presence": presence }))
        };
        match answer {
            Ok(answer) => {
                let listed = answer["endpoints"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .take(512)
                    .filter_map(entry);
                json!({ "account": account, "endpoints": Vec::from_iter(listed) })
            }
            Err(why) => json!({ "account": account, "endpoints": [], "error": why.code() }),
        }
    }

    pub(super) fn perform_for_peer(
        &mut self,
        from: &PeerHeader,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        require!(
            from.at.abs_diff(self.now.0) <= SKEW_SECONDS * 1000,
            Unauthorized,
            "the two hubs' clocks are more than five minutes apart"
        );
        let nonce = format!("nonce {}", sha256(&format!("{} {}", from.key, from.nonce)));
        require!(
            self.store.nth_tick(&nonce, 1).is_none(),
            Unauthorized,
            "this request has been made before"
        );
        // The name counts only together with the key that was pinned for it.
        let known =
            self.store.record::<Contact>(&from.account).filter(|contact| contact.key == from.key);
        if known.as_ref().is_some_and(Contact::is_heard) {
            if let Some(seconds) = self.meter(
                format!("peer {}", from.account),
                CALLS_PER_MINUTE.max(self.rates(Default::default())[0]),
            ) {
                return Err(Code::RateLimited.because("too many requests").retry_after(seconds));
            }
        } else if name == "invite" {
            return call(params, |invite| self.be_invited(from, &nonce, invite));
        } else if known.is_none() {
            return Err(unknown());
        }
        self.spend_nonce(&nonce);
        match (name, known) {
            ("invite" | "accept", Some(Contact { state: ContactState::Active, .. })) => {
                Ok(json!({ "active": true }).into())
            }
            ("invite" | "accept", Some(contact)) if contact.is_heard() => {
                self.activate(contact).map(|_| json!({ "active": true }).into())
            }
            ("revoke", Some(contact)) if contact.state != ContactState::Blocked => {
                self.set_contact(&contact.account, None);
                Ok(json!({}).into())
            }
            ("list", Some(contact)) if contact.state == ContactState::Active => {
                Ok(self.shown_to(&contact).into())
            }
            ("bounce", Some(contact)) if contact.state == ContactState::Active => {
                call(params, |bounce| self.on_bounce(&contact, bounce))
            }
            ("deliver", Some(contact)) => call(params, |letter| self.import(&contact, letter)),
            (_, Some(contact)) if contact.state == ContactState::Active => {
                refuse!(MethodNotFound, "there is no such method")
            }
            _ => Err(unknown()),
        }
    }

    /// Whether it is a hub that this one has not consented to hear, and so keeps no record of.
    pub(in crate::broker) fn is_stranger(&self, connection: ConnectionId) -> bool {
        let Some(Door::Peer(from)) =
            self.hub.visitors.get(&connection).map(|visitor| &visitor.door)
        else {
            return false;
        };
        self.store
            .record::<Contact>(&from.account)
            .is_none_or(|known| known.key != from.key || !known.is_heard())
    }

    fn spend_nonce(&self, nonce: &str) {
        self.store.tick(nonce, self.now, 2 * SKEW_SECONDS + 1, "");
    }

    pub(super) fn sweep_invitations(&mut self) {
        for contact in self.store.records::<Contact>() {
            if contact.state == ContactState::PendingIn
                && contact.created.plus(WAITING_SECONDS) < self.now
            {
                self.set_contact(&contact.account, None);
            }
        }
    }

    /// The answer is the same whether it waits for a person now, or is dropped.
    fn be_invited(&mut self, from: &PeerHeader, nonce: &str, invite: Invite) -> Result<Value> {
        let Invite { url, note } = invite.checked()?;
        let card = Card { account: from.account.clone(), url, key: from.key.clone() };
        let contact = self.new_contact(card, ContactState::PendingIn, note)?;
        self.check_invites("in")?;
        let all = self.store.records::<Contact>();
        let is_known = all.iter().any(|known| {
            known.account == contact.account
                || (known.key == contact.key && known.state == ContactState::Blocked)
        });
        if !is_known
            && all.iter().filter(|known| known.state == ContactState::PendingIn).count() < WAITING
        {
            self.count_invite("in");
            self.spend_nonce(nonce);
            self.set_contact(&contact.account, Some(&contact));
            // Nothing that a stranger wrote is in it, not even its name.
            self.call_to_console("Another hub invites you", "contacts");
        }
        Ok(json!({ "active": false }))
    }

    fn shown_to(&self, contact: &Contact) -> Value {
        let asker = stranger(EndpointId::default(), format!("{}/_/_", contact.account));
        let mut rows = self.store.of_machine(None);
        rows.retain(|row| {
            contact.lets(Direction::In, row)
                && !self.is_historic(row)
                && self.reach().lists_allow(&asker, row)
        });
        let entry = |row: &Rc<Endpoint>| {
            let address = format!(
                "{}/{}{}",
                self.account(),
                row.handle,
                if row.is_agent() { "" } else { "me" }
            );
            json!({ "address": address, "harness": row.harness, "presence": self.presence(row) })
        };
        json!({ "endpoints": Vec::from_iter(rows.iter().map(entry)) })
    }
}
