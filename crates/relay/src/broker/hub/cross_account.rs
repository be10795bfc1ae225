//! A message between two accounts, at the hub that sends it and the one that takes it (14.5, 14.7).

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;
use skep_protocol::scp::{
    Code, DataClass, DeliveryView, Limit, MessageKind, Refusal, Sent, is_name,
};
use skep_protocol::value::sha256;
use skep_protocol::{require, value};

use super::PeerRequest;
use super::peers::unknown;
use crate::broker::Broker;
use crate::broker::address::no_endpoint;
use crate::broker::caller::Caller;
use crate::broker::dispatch::Step;
use crate::broker::guards::{DAY, HOUR, MINUTE};
use crate::broker::route::{Leg, Route};
use crate::broker::send::{Cleared, Purpose};
use crate::model::{Contact, ContactOrigin, Direction, Draft, Endpoint, MessageId, Rates, Receipt};
use crate::{Result, parse};

const BODY_BYTES: usize = 16 << 10;
const HOPS: u64 = 8;
const THREAD: u64 = 50;
const LARGEST_DAY: u64 = 2000;

/// A message as it goes from hub to hub. `from` and `to` are `machine/handle`, within the accounts
/// of the hub that signed it and the one that it was signed for.
#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub(super) struct Letter {
    id: String,
    client_id: String,
    from: String,
    harness: Option<String>,
    tty: bool,
    to: String,
    kind: MessageKind,
    body: String,
    thread: String,
    /// An id that the receiving hub gave.
    reply_to: Option<String>,
    require_reply: bool,
    live: bool,
    ttl_s: u64,
    hop: u64,
    limits: Rates,
}

/// A message that is with the other hub, and the result that its sender gets if that takes it.
pub(in crate::broker) struct Export {
    cleared: Cleared,
    sent: Sent,
}

impl Broker {
    /// A broker checks this too, since it would drop attachments before its hub saw them.
    pub(in crate::broker) fn check_fit_to_cross(&self, draft: &Draft) -> Result<()> {
        require!(
            draft.to.len() == 1,
            InvalidParams,
            "a message to another account has one recipient"
        );
        require!(
            draft.body.len() <= BODY_BYTES,
            TooLarge,
            "a message to another account has at most 16 KiB"
        );
        require!(
            draft.attachments.is_empty() && draft.data_class == DataClass::Public,
            DataClassRefused,
            "nothing private, and no attachment, goes to another account"
        );
        Ok(())
    }

    /// `account` is the recipient's, if that is not this one.
    pub(in crate::broker) fn leg_at_hub(
        &self,
        from: &Endpoint,
        account: Option<&str>,
        draft: &Draft,
    ) -> Result<Leg> {
        let contact = |account: &str, way, own: Option<&Endpoint>| {
            let contact = self
                .store
                .record::<Contact>(account)
                .filter(|contact| own.is_some_and(|own| contact.lets(way, own)));
            contact.ok_or_else(|| no_endpoint(&draft.to[0]))
        };
        match (from.place().account, account) {
            (Some(peer), _) => {
                contact(peer, Direction::In, self.resolve(from, &draft.to[0]).as_deref())
                    .map(Leg::Ingress)
            }
            (None, Some(peer)) => contact(peer, Direction::Out, Some(from)).map(Leg::Egress),
            (None, None) => Ok(Leg::Home),
        }
    }

    /// Gives the limits for a minute, an hour and a day. A contact's own limits raise only the last.
    pub(super) fn rates(&self, own: Rates) -> [u64; 3] {
        let lower = |own: Option<u64>, limit| own.unwrap_or(u64::MAX).min(self.limit(limit));
        let usual = self.limit(Limit::ContactPerDay);
        let day = own.per_day.map_or(usual, |own| own.min(LARGEST_DAY.max(usual)));
        [
            lower(own.per_minute, Limit::ContactPerMinute),
            lower(own.per_hour, Limit::ContactPerHour),
            day,
        ]
    }

    /// What the pair's messages are counted under, and the contact's of this UTC day.
    fn counters(&self, from: &Endpoint, contact: &Contact, route: &Route) -> [String; 2] {
        let (to, way) =
            (&route.recipients[0].handle, if from.is_contact() { "from" } else { "to" });
        [
            format!("abroad {} {to}", from.handle),
            format!("{way} {} {}", contact.account, self.today()),
        ]
    }

    fn today(&self) -> u64 {
        self.now.0.unsigned_abs() / 1000 / DAY
    }

    pub(in crate::broker) fn guard_contact_send(
        &self,
        from: &Endpoint,
        contact: &Contact,
        draft: &Draft,
        route: &Route,
    ) -> Result<()> {
        require!(
            route.hop <= HOPS,
            LoopGuard,
            "this chain of messages is too long: between accounts, the limit is {HOPS} hops"
        );
        let length = route.thread.as_ref().map_or(0, |thread| self.store.thread_length(thread));
        require!(
            length < THREAD,
            LoopGuard,
            "the thread is full: between accounts, the limit is {THREAD} messages"
        );
        let mut rates = self.rates(contact.limits);
        let declared = draft.cross_account.iter().flat_map(|declared| declared.limits.all());
        for (own, theirs) in rates.iter_mut().zip(declared) {
            *own = theirs.map_or(*own, |their_limit| their_limit.min(*own));
        }
        let [pair, day] = self.counters(from, contact, route);
        let midnight = (self.today() + 1) * DAY - self.now.0.unsigned_abs() / 1000;
        for (key, most, window, name) in [
            (&pair, rates[0], MINUTE, "minute"),
            (&pair, rates[1], HOUR, "hour"),
            (&day, rates[2], DAY, "day"),
        ] {
            if let Some(seconds) = self.excess(key, most, window, 1) {
                let why = format_args!(
                    "too many messages with the account `{}`: the limit is {most} in one {name}",
                    contact.account
                );
                return Err(Code::RateLimited.because(why).retry_after(if window == DAY {
                    midnight
                } else {
                    seconds
                }));
            }
        }
        if from.is_contact() {
            self.check_storage()?;
            self.check_room(from, &route.recipients[0], None)?;
        }
        Ok(())
    }

    pub(in crate::broker) fn count_contact_send(
        &self,
        from: &Endpoint,
        contact: &Contact,
        route: &Route,
    ) {
        let keys = self.counters(from, contact, route);
        for (key, keep) in keys.iter().zip([HOUR, DAY]) {
            self.store.tick(key, self.now, keep, "");
        }
    }

    /// The count and the message's id are committed before it leaves, so a crash can only overcount,
    /// and a second try is the same message to both hubs.
    pub(in crate::broker) fn export(&mut self, cleared: Cleared) -> Step {
        let Cleared { caller, draft, route, .. } = &cleared;
        let (Leg::Egress(contact), me, to) = (&route.leg, &caller.me, &route.recipients[0]) else {
            unreachable!("it leaves the account")
        };
        let client_id = draft.client_id.clone().unwrap_or_else(|| self.random_hex::<16>());
        let client_id =
            sha256(&format!("{}/{}\n{}\n{client_id}", self.account(), me.handle, to.handle));
        let key = format!(" abroad {client_id}");
        let sent =
            self.store.receipt(&me.id, &key, self.now).map(|receipt| receipt.sent).unwrap_or_else(
                || Sent {
                    id: Some(self.new_id("msg")),
                    thread: route.thread.clone().or_else(|| Some(self.new_id("thr"))),
                    hop: route.hop,
                    ..Sent::default()
                },
            );
        let expires = self.now.plus(self.limit(Limit::IdempotencyS));
        self.store.put_receipt(
            &me.id,
            &key,
            &Receipt { digest: String::new(), expires, sent: sent.clone() },
        );
        self.count_contact_send(me, contact, route);
        let answered = route.parent.as_ref().filter(|original| original.sender == to.id);
        let letter = Letter {
            id: sent.id.clone().unwrap_or_default(),
            client_id,
            from: me.handle.clone(),
            harness: me.harness.clone(),
            tty: caller.is_tty(),
            to: to.handle[contact.account.len() + 1..].into(),
            kind: draft.kind,
            body: draft.body.clone(),
            // A thread's name is this account's own business.
            thread: sha256(sent.thread.as_deref().unwrap_or_default()),
            reply_to: answered.and_then(|original| original.origin.clone()?.id),
            require_reply: draft.require_reply,
            live: draft.live,
            ttl_s: draft.ttl_s,
            hop: route.hop,
            limits: contact.limits,
        };
        let call = contact.call("deliver", value::json(&letter));
        Step::Peers(PeerRequest::Export(Export { cleared, sent }.into()), vec![call])
    }

    pub(super) fn on_import(
        &mut self,
        Export { cleared, sent }: Export,
        answer: Result<Value>,
    ) -> Result<Step> {
        let (route, to) = (&cleared.route, cleared.route.recipients[0].clone());
        let answer = answer.map_err(|why| {
            if let Leg::Egress(contact) = &route.leg
                && why.code() == Code::Unavailable
            {
                for key in &self.counters(&cleared.caller.me, contact, route) {
                    self.store.untick(key);
                }
            }
            relayed(why, &to)
        })?;
        let offline = answer["offline"] == true;
        let delivery = DeliveryView {
            address: to.address(),
            offline,
            queued: offline,
            ..DeliveryView::default()
        };
        let sent =
            Sent { deliveries: vec![delivery], duplicate: answer["duplicate"] == true, ..sent };
        let id = sent.id.clone().map(MessageId::new).unwrap_or_default();
        let step = self.record_remote_send(cleared, sent);
        self.store.spare_body(&id);
        Ok(step)
    }

    pub(super) fn import(&mut self, contact: &Contact, letter: Letter) -> Result<Step> {
        let human = self.human();
        let handle = |address: String| {
            Some(self.locate(&human, &address).filter(|place| place.machine.is_some())?.handle())
        };
        let from = handle(format!("{}/{}", contact.account, letter.from))
            .filter(|handle| handle.matches('/').count() == 2);
        let to =
            handle(format!("me/{}", letter.to)).and_then(|handle| self.store.by_handle(&handle));
        let Some((from, to)) = from.zip(to.filter(|to| contact.lets(Direction::In, to))) else {
            return Err(unknown());
        };
        require!(
            is_name(&letter.id, 64, "_") && letter.thread.len() <= 64,
            InvalidParams,
            "`id` or `thread` is malformed"
        );
        let (is_new, sender) = (self.store.by_handle(&from).is_none(), self.remote_row(&from));
        let harness = letter.harness.clone().filter(|name| is_name(name, 32, "._-"));
        let now = self.now.whole_second();
        let caller = Caller::standing_for(
            self.store.edit(&sender, |row| (row.harness, row.seen) = (harness, now)),
        );
        let step = self
            .draft_from_contact(&caller, &to, letter)
            .and_then(|draft| self.submit(&caller, draft, Purpose::Peer, None));
        if step.is_err() && is_new {
            self.store.delete_endpoint(&sender.id);
        }
        step
    }

    fn draft_from_contact(&self, caller: &Caller, to: &Endpoint, letter: Letter) -> Result<Draft> {
        let Letter {
            id,
            client_id,
            tty,
            kind,
            body,
            thread,
            reply_to,
            require_reply,
            live,
            ttl_s,
            hop,
            limits,
            ..
        } = letter;
        // The reply grant: this very endpoint was sent that message by `to`, and it has not expired.
        let is_granted = |id: &MessageId| {
            self.store
                .delivery_to(&caller.me.id, id)
                .is_some_and(|delivery| delivery.sender == to.id && self.now < delivery.expires)
        };
        let reply_to = reply_to.map(MessageId::new).filter(is_granted);
        let account = caller.me.place().account.unwrap_or_default();
        let thread = format!("thr_{}", &sha256(&format!("{account} {thread}"))[..25]);
        let params = json!({
            "to": to.address(), "body": body, "kind": kind, "thread": thread, "reply_to": reply_to, "client_id": client_id,
            "ttl_s": ttl_s.min(self.limit(Limit::TtlMaxS)), "require_reply": require_reply, "live": live,
        });
        let cross_account = Some(ContactOrigin { id, hop: hop.min(HOPS + 1), tty, limits });
        Ok(Draft { cross_account, ..self.draft(caller, parse::typed(params)?)? })
    }
}

/// Another hub's words are not passed on to an agent: only its code, and when to try again.
fn relayed(mut why: Refusal, to: &Endpoint) -> Refusal {
    let account = to.place().account.unwrap_or_default();
    why.message = match why.code() {
        Code::NotFound => return no_endpoint(&to.address()),
        Code::Unavailable => format!("the hub of `{account}` is out of reach"),
        code => format!("the hub of `{account}` refused it ({code})"),
    };
    why.detail.ruling.clear();
    why
}
