//! This side of a contact's life (14.3). The other side's is in [`super::peers`].

use serde::Deserialize;
use serde_json::{Value, json};
use skep_protocol::scp::{Code, check_place, clean};
use skep_protocol::{refuse, require, value};

use super::PeerRequest;
use crate::broker::dispatch::{Nothing, Step};
use crate::broker::guards::DAY;
use crate::broker::{Broker, Card, PeerCall};
use crate::model::{Allow, Contact, ContactState, Credential, Direction, Machine, Power, Rates};
use crate::{Result, parse};

const ACTIVE: usize = 50;
const INVITES_A_DAY: u64 = 20;
const ENTRIES: usize = 32;
const NOTE_CHARS: usize = 280;

#[derive(Deserialize)]
pub(in crate::broker) struct Invite {
    pub(super) url: String,
    #[serde(default)]
    pub(super) note: String,
}

#[derive(Deserialize)]
pub(super) struct Named {
    account: String,
}

#[derive(Deserialize)]
pub(super) struct Accept {
    account: String,
    /// This is the fingerprint of the key that the person was shown.
    fingerprint: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Update {
    account: String,
    allow: Option<Vec<Allow>>,
    #[serde(default)]
    add: Vec<Allow>,
    #[serde(default)]
    remove: Vec<Allow>,
    direction: Option<Direction>,
    limits: Option<Rates>,
}

impl Contact {
    pub(super) fn call(&self, method: &'static str, params: Value) -> PeerCall {
        let to =
            Card { account: self.account.clone(), url: self.url.clone(), key: self.key.clone() };
        PeerCall::Signed { to, method, params }
    }

    pub(super) fn view(&self) -> Value {
        let Self { account, url, state, note, allow, direction, limits, .. } = self;
        json!({
            "account": account, "url": url, "fingerprint": parse::fingerprint(&self.key), "state": state, "note": note,
            "allow": allow, "direction": direction, "limits": limits, "created_at": self.created.stamp(),
        })
    }
}

impl Invite {
    pub(super) fn checked(self) -> Result<Self> {
        parse::free_text("note", &self.note, NOTE_CHARS)?;
        Ok(Self { url: parse::hub_url(&self.url)?, note: clean::line(&self.note) })
    }
}

impl Broker {
    pub(super) fn contacts(&mut self, _: &Credential, _: Nothing) -> Result<Value> {
        let view = |contact: &Contact| {
            let mut view = contact.view();
            view["rates"] = value::json(self.rates(contact.limits));
            view
        };
        Ok(json!({ "contacts": Vec::from_iter(self.store.records().iter().map(view)) }))
    }

    fn contact(&self, account: &str) -> Result<Contact> {
        self.store.record(account).ok_or_else(|| {
            Code::NotFound.because(format_args!("`{}` is no contact", parse::quote(account)))
        })
    }

    pub(super) fn new_contact(
        &self,
        Card { account, url, key }: Card,
        state: ContactState,
        note: String,
    ) -> Result<Contact> {
        check_place("an account", &account)?;
        require!(
            account != self.account(),
            InvalidParams,
            "that hub's account is called `{account}` too, so no address could tell them apart"
        );
        require!(
            key.len() == 64 && hex::decode(&key).is_ok(),
            InvalidParams,
            "that hub has no key"
        );
        let (allow, direction, limits) =
            (vec![Allow::every_root()], Direction::Both, Rates::default());
        Ok(Contact { account, url, key, state, note, allow, direction, limits, created: self.now })
    }

    /// Stores a change, or with `None` the end of a contact. What it no longer admits is not delivered,
    /// and whoever stays a contact is told so.
    pub(super) fn set_contact(&mut self, account: &str, contact: Option<&Contact>) {
        match contact {
            Some(contact) => self.store.put_record(account, contact),
            None => self.store.delete_record::<Contact>(account),
        }
        for delivery in self.store.queued_from(account) {
            let to = self.store.endpoint(&delivery.endpoint);
            if !contact.zip(to).is_some_and(|(contact, to)| contact.lets(Direction::In, &to)) {
                self.store.delete_delivery(delivery.seq);
                self.bounce(&delivery, "it is no longer allowed");
            }
        }
        // Whoever has the name next must not inherit its threads, its grants or its held messages.
        if contact.is_none_or(|contact| contact.state != ContactState::Active) {
            self.refuse_holds_with(account);
            self.send_bounces_to(account);
            self.store
                .remote(&format!("{account}/"))
                .iter()
                .filter(|row| row.is_contact())
                .for_each(|row| self.store.delete_endpoint(&row.id));
        }
        self.hub.reintroduce();
        self.audit(
            "contact",
            &[],
            None,
            json!({ "account": account, "state": contact.map(|contact| contact.state) }),
        );
    }

    pub(super) fn activate(&mut self, contact: Contact) -> Result<Value> {
        self.check_room_for_contact(&contact)?;
        let contact = Contact { state: ContactState::Active, ..contact };
        self.set_contact(&contact.account, Some(&contact));
        Ok(contact.view())
    }

    fn check_room_for_contact(&self, contact: &Contact) -> Result<()> {
        let all = self.store.records::<Contact>();
        let others = all.iter().filter(|other| {
            other.state == ContactState::Active && other.account != contact.account
        });
        require!(others.count() < ACTIVE, TooLarge, "an account has at most {ACTIVE} contacts");
        Ok(())
    }

    /// `way` is `in` or `out`.
    pub(super) fn check_invites(&self, way: &str) -> Result<()> {
        if let Some(seconds) = self.excess(&format!("invites {way}"), INVITES_A_DAY, DAY, 1) {
            return Err(Code::RateLimited
                .because(format_args!("the limit is {INVITES_A_DAY} invitations a day"))
                .retry_after(seconds));
        }
        Ok(())
    }

    pub(super) fn count_invite(&self, way: &str) {
        self.store.tick(&format!("invites {way}"), self.now, DAY, "");
    }

    pub(super) fn contact_invite(&mut self, _: &Credential, invite: Invite) -> Result<Step> {
        let invite = invite.checked()?;
        self.check_invites("out")?;
        self.count_invite("out");
        let call = PeerCall::Card(invite.url.clone());
        Ok(Step::Peers(PeerRequest::Meet(invite), vec![call]))
    }

    /// The key of the hub that the person named is pinned here.
    pub(super) fn invite(&mut self, Invite { url, note }: Invite, card: Card) -> Result<Step> {
        let mut contact = self.new_contact(Card { url, ..card }, ContactState::PendingOut, note)?;
        match self.store.record::<Contact>(&contact.account) {
            Some(Contact { state: ContactState::Blocked, account, .. }) => {
                refuse!(InvalidParams, "`{account}` is blocked")
            }
            Some(known) if known.key == contact.key && known.is_heard() => {
                contact = Contact { url: contact.url, ..known };
            }
            // Its invitation waits here, and the person may have set its terms already.
            Some(Contact { key, allow, direction, limits, .. }) if key == contact.key => {
                contact = Contact { allow, direction, limits, ..contact };
            }
            Some(known) if known.is_heard() => {
                refuse!(
                    InvalidParams,
                    "`{}` is the name of a contact with another key; revoke that first",
                    known.account
                )
            }
            _ => {}
        }
        self.check_room_for_contact(&contact)?;
        self.set_contact(&contact.account, Some(&contact));
        let call = contact.call("invite", json!({ "url": self.card().url, "note": contact.note }));
        Ok(Step::Peers(PeerRequest::Consent(contact), vec![call]))
    }

    /// It holds once the hub at the invitation's address has shown that it has the invitation's key.
    pub(super) fn contact_accept(
        &mut self,
        _: &Credential,
        Accept { account, fingerprint }: Accept,
    ) -> Result<Step> {
        let contact = self.contact(&account)?;
        require!(
            contact.state == ContactState::PendingIn,
            InvalidParams,
            "`{account}` has no invitation waiting: it is {}",
            contact.state
        );
        require!(
            fingerprint == parse::fingerprint(&contact.key),
            InvalidParams,
            "the invitation of `{account}` has another key than the one that you were shown"
        );
        self.check_room_for_contact(&contact)?;
        let call = contact.call("accept", json!({}));
        Ok(Step::Peers(PeerRequest::Consent(contact), vec![call]))
    }

    /// The other hub has answered an invitation or an acceptance.
    pub(super) fn on_consent(&mut self, asked: &Contact, answer: Result<Value>) -> Result<Value> {
        let account = &asked.account;
        let contact = self.contact(account)?;
        require!(
            (&contact.key, contact.created) == (&asked.key, asked.created)
                && contact.state != ContactState::Blocked,
            NotFound,
            "`{account}` has changed meanwhile"
        );
        match (answer, contact.state) {
            (Ok(answer), _) if answer["active"] == true => self.activate(contact),
            (Err(why), _) if why.code() == Code::NotFound => {
                refuse!(NotFound, "`{account}` has withdrawn the invitation")
            }
            (Err(why), _) => Err(why),
            // It has no such contact any more, so this one is an invitation again.
            (Ok(_), ContactState::Active) => {
                let contact = Contact { state: ContactState::PendingOut, ..contact };
                self.set_contact(account, Some(&contact));
                Ok(contact.view())
            }
            (Ok(_), _) => Ok(contact.view()),
        }
    }

    pub(super) fn contact_decline(
        &mut self,
        _: &Credential,
        Named { account }: Named,
    ) -> Result<Value> {
        let state = self.contact(&account)?.state;
        require!(
            state == ContactState::PendingIn,
            InvalidParams,
            "`{account}` has no invitation waiting: it is {state}"
        );
        self.set_contact(&account, None);
        Ok(json!({ "account": account }))
    }

    pub(super) fn contact_revoke(
        &mut self,
        _: &Credential,
        Named { account }: Named,
    ) -> Result<Step> {
        let contact = self.contact(&account)?;
        require!(
            contact.state != ContactState::Blocked,
            InvalidParams,
            "`{account}` is blocked, which is for good"
        );
        self.set_contact(&account, None);
        Ok(Step::Peers(PeerRequest::Part(account), vec![contact.call("revoke", json!({}))]))
    }

    pub(super) fn contact_block(
        &mut self,
        _: &Credential,
        Named { account }: Named,
    ) -> Result<Step> {
        let contact = self.contact(&account)?;
        // A stranger's address is only its own word, so nothing is sent there.
        let calls = Vec::from_iter(contact.is_heard().then(|| contact.call("revoke", json!({}))));
        self.set_contact(
            &account,
            Some(&Contact { state: ContactState::Blocked, allow: Vec::new(), ..contact }),
        );
        Ok(Step::Peers(PeerRequest::Part(account), calls))
    }

    pub(super) fn contact_update(&mut self, by: &Credential, update: Update) -> Result<Value> {
        let Update { account, allow, add, remove, direction, limits } = update;
        let old = self.contact(&account)?;
        require!(
            old.state != ContactState::Blocked,
            InvalidParams,
            "`{account}` is blocked, which is for good"
        );
        let mut allow = allow.unwrap_or_else(|| old.allow.clone());
        let is_same =
            |one: &Allow, other: &Allow| (&one.machine, &one.sel) == (&other.machine, &other.sel);
        if let Some(absent) =
            remove.iter().find(|removed| !allow.iter().any(|entry| is_same(entry, removed)))
        {
            refuse!(
                NotFound,
                "the allowlist has no entry {} on {}",
                parse::quote(&absent.sel),
                parse::quote(&absent.machine)
            );
        }
        allow.retain(|entry| !remove.iter().chain(&add).any(|changed| is_same(entry, changed)));
        allow.extend(add);
        require!(allow.len() <= ENTRIES, TooLarge, "an allowlist has at most {ENTRIES} entries");
        allow.iter().try_for_each(Allow::check)?;
        let (direction, limits) =
            (direction.unwrap_or(old.direction), limits.unwrap_or(old.limits));
        require!(
            limits.all().iter().flatten().all(|limit| (1..=10_000).contains(limit)),
            InvalidParams,
            "a limit is from 1 to 10000"
        );
        let mut rates = self.rates(limits).into_iter().zip(self.rates(old.limits));
        let widens = !allow.iter().all(|new| old.allow.iter().any(|old| new.is_within(old)))
            || ![direction, Direction::Both].contains(&old.direction)
            || rates.any(|(new, old)| new > old)
            || limits
                .all()
                .into_iter()
                .zip(old.limits.all())
                .any(|(new, old)| old.is_some_and(|old| new.is_none_or(|new| new > old)));
        if widens && by.power != Power::Console {
            return Err(self.confirm_in_console("widening a contact"));
        }
        self.check_within_caps(limits, old.limits)?;
        for entry in allow.iter().filter(|entry| !old.allow.contains(entry)) {
            self.check_admits_someone(entry, &old)?;
        }
        let contact = Contact { allow, direction, limits, ..old };
        self.set_contact(&account, Some(&contact));
        Ok(contact.view())
    }

    /// Refuses a changed limit that would not be the one in force.
    fn check_within_caps(&self, limits: Rates, old: Rates) -> Result<()> {
        let (wanted, old, in_force) = (limits.all(), old.all(), self.rates(limits));
        for (at, period) in ["a minute", "an hour", "a day"].into_iter().enumerate() {
            let cap = in_force[at];
            require!(
                wanted[at] == old[at] || wanted[at].is_none_or(|wanted| wanted == cap),
                InvalidParams,
                "this hub allows a contact at most {cap} messages in {period}"
            );
        }
        Ok(())
    }

    /// Refuses a new entry that names nothing of this account's, such as a misspelt one.
    fn check_admits_someone(&self, entry: &Allow, contact: &Contact) -> Result<()> {
        let machine = &entry.machine;
        require!(
            machine == "*"
                || self.store.record::<Machine>(machine).is_some_and(|known| known.is_bridged),
            NotFound,
            "no machine `{machine}` is linked; write MACHINE/NAME, MACHINE/roots or roots"
        );
        let Some(handle) = entry.sel.strip_prefix("ep:") else { return Ok(()) };
        let Some(agent) = self.store.by_handle(handle) else {
            refuse!(NotFound, "there is no agent `{handle}`; it can be allowed once it has joined")
        };
        let with_entry = Contact {
            state: ContactState::Active,
            direction: Direction::Both,
            allow: vec![entry.clone()],
            ..contact.clone()
        };
        let is_deep = agent.known_depth().is_some_and(|depth| depth >= 2) && !entry.allow_worker;
        let why = if is_deep { ", which sits two or more levels below a root" } else { "" };
        require!(
            with_entry.lets(Direction::In, &agent),
            InvalidParams,
            "this entry would not admit `{handle}`{why}"
        );
        Ok(())
    }
}
