//! Requests between hubs. scp/1 leaves their transport open; `docs/peering.md` has skep's.

use std::rc::Rc;

use serde_json::{Map, Value, json};
use skep_protocol::scp::{Code, Presence, Refusal, is_name};
use skep_protocol::{refuse, require};

use super::abroad::Export;
use super::contacts::Invite;
use crate::broker::address::stranger;
use crate::broker::dispatch::{Step, call};
use crate::broker::guards::DAY;
use crate::broker::io::Ticket;
use crate::broker::{Broker, Card, ConnectionId, Door, Effect, Letterhead, PeerCall};
use crate::model::{Contact, Direction, Endpoint, EndpointId, Standing};
use crate::{Result, parse};

/// How far a request's time may be from this hub's clock.
const SKEW_SECONDS: u64 = 300;
const CALLS_PER_MINUTE: u64 = 600;
/// How many invitations may wait for an answer, and for how long.
const WAITING: usize = 50;
const WAITING_SECONDS: u64 = 14 * DAY;

/// Why other hubs are asked.
pub(in crate::broker) enum Mission {
    /// To learn who is at the address that is invited.
    Meet(Invite),
    Consent(Contact),
    /// To tell this account that it is no longer a contact.
    Part(String),
    /// For the endpoints of these accounts.
    Canvass(Vec<String>),
    Export(Box<Export>),
    /// To say that a message which was taken will not arrive. It has the bounce's key in the store.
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
        mission: Mission,
        calls: Vec<PeerCall>,
    ) {
        self.errands += 1;
        self.hub.missions.insert(self.errands, (ticket, mission));
        self.effects.push(Effect::Call { errand: self.errands, calls });
    }

    pub(in crate::broker) fn hear_peers(&mut self, errand: u64, mut answers: Vec<Result<Value>>) {
        let Some((ticket, mission)) = self.hub.missions.remove(&errand) else { return };
        let mut only = || answers.pop().unwrap_or_else(|| Err(unknown()));
        let step = match mission {
            Mission::Meet(invite) => {
                only().and_then(parse::typed).and_then(|card| self.invite(invite, card))
            }
            Mission::Consent(contact) => self.hear_consent(&contact, only()).map(Step::Done),
            Mission::Part(account) => {
                Ok(json!({ "account": account, "told": only().is_ok() }).into())
            }
            Mission::Bounce(key) => return self.settle_bounce(&key, only()),
            Mission::Export(export) => self.hear_import(*export, only()),
            Mission::Canvass(accounts) => {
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
    pub(in crate::broker) fn canvass(&self) -> Step {
        let open =
            self.store.records::<Contact>().into_iter().filter(|it| it.is_open(Direction::Out));
        let (accounts, calls) =
            open.map(|it| (it.account.clone(), it.call("list", json!({})))).unzip();
        Step::Peers(Mission::Canvass(accounts), calls)
    }

    /// Only what has the form of an address of that account, a harness and a presence is passed on.
    fn listing(&self, account: &str, answer: Result<Value>) -> Value {
        let entry = |it: &Value| {
            let (human, address) = (self.human(), it["address"].as_str()?);
            let place = self.locate(&human, address).filter(|it| it.account == Some(account))?;
            let harness = it["harness"].as_str().filter(|name| is_name(name, 32, "._-"));
            let presence: Presence = parse::typed(it["presence"].clone()).ok()?;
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
        from: &Letterhead,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        require!(
            from.at.abs_diff(self.now.0) <= SKEW_SECONDS * 1000,
            Unauthorized,
            "the two hubs' clocks are more than five minutes apart"
        );
        let nonce = format!("nonce {}", parse::sha256(&format!("{} {}", from.key, from.nonce)));
        require!(
            self.store.nth_tick(&nonce, 1).is_none(),
            Unauthorized,
            "this request has been made before"
        );
        // The name counts only together with the key that was pinned for it.
        let known = self.store.record::<Contact>(&from.account).filter(|it| it.key == from.key);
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
            ("invite" | "accept", Some(Contact { state: Standing::Active, .. })) => {
                Ok(json!({ "active": true }).into())
            }
            ("invite" | "accept", Some(contact)) if contact.is_heard() => {
                self.activate(contact).map(|_| json!({ "active": true }).into())
            }
            ("revoke", Some(contact)) if contact.state != Standing::Blocked => {
                self.set_contact(&contact.account, None);
                Ok(json!({}).into())
            }
            ("list", Some(contact)) if contact.state == Standing::Active => {
                Ok(self.shown_to(&contact).into())
            }
            ("bounce", Some(contact)) if contact.state == Standing::Active => {
                call(params, |bounce| self.hear_bounce(&contact, bounce))
            }
            ("deliver", Some(contact)) => call(params, |letter| self.import(&contact, letter)),
            (_, Some(contact)) if contact.state == Standing::Active => {
                refuse!(MethodNotFound, "there is no such method")
            }
            _ => Err(unknown()),
        }
    }

    /// Whether it is a hub that this one has not consented to hear, and so keeps no record of.
    pub(in crate::broker) fn is_stranger(&self, connection: ConnectionId) -> bool {
        let Some(Door::Peer(from)) = self.hub.visitors.get(&connection).map(|it| &it.door) else {
            return false;
        };
        self.store
            .record::<Contact>(&from.account)
            .is_none_or(|it| it.key != from.key || !it.is_heard())
    }

    fn spend_nonce(&self, nonce: &str) {
        self.store.tick(nonce, self.now, 2 * SKEW_SECONDS + 1, "");
    }

    pub(super) fn sweep_invitations(&mut self) {
        for contact in self.store.records::<Contact>() {
            if contact.state == Standing::PendingIn
                && contact.created.plus(WAITING_SECONDS) < self.now
            {
                self.set_contact(&contact.account, None);
            }
        }
    }

    /// The answer is the same whether it waits for a person now, or is dropped.
    fn be_invited(&mut self, from: &Letterhead, nonce: &str, invite: Invite) -> Result<Value> {
        let Invite { url, note } = invite.checked()?;
        let card = Card { account: from.account.clone(), url, key: from.key.clone() };
        let contact = self.new_contact(card, Standing::PendingIn, note)?;
        self.check_invites("in")?;
        let all = self.store.records::<Contact>();
        let is_known = all.iter().any(|it| {
            it.account == contact.account
                || (it.key == contact.key && it.state == Standing::Blocked)
        });
        if !is_known && all.iter().filter(|it| it.state == Standing::PendingIn).count() < WAITING {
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
