//! The checks on a message between two accounts, which take the place of those within one (14.5, 14.7).

use skep_protocol::require;
use skep_protocol::scp::{DataClass, Limit};

use super::guards::MINUTE;
use super::registry::Registry;
use super::route::Route;
use super::{Core, DAY, HOUR, Leg, no_endpoint, too_often};
use crate::Result;
use crate::model::{Contact, Direction, Draft, Endpoint, Rates};

const BODY_BYTES: usize = 16 << 10;
pub(crate) const HOPS: u64 = 8;
const THREAD: u64 = 50;
const LARGEST_DAY: u64 = 2000;

impl Core {
    pub(super) fn guard_contact_send(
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
                return Err(too_often(why, if window == DAY { midnight } else { seconds }));
            }
        }
        if from.is_contact() {
            self.check_storage()?;
            self.check_room(from, &route.recipients[0], None)?;
        }
        Ok(())
    }
}

impl Registry {
    /// A broker checks this too, since it would drop attachments before its hub saw them.
    pub(super) fn check_fit_to_cross(&self, draft: &Draft) -> Result<()> {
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
    pub(super) fn leg_at_hub(
        &self,
        from: &Endpoint,
        account: Option<&str>,
        draft: &Draft,
    ) -> Result<Leg> {
        let contact = |account: &str, way, own: Option<&Endpoint>| {
            let contact = self.store.record::<Contact>(account);
            let contact = contact.filter(|contact| own.is_some_and(|own| contact.lets(way, own)));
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
    pub(crate) fn rates(&self, own: Rates) -> [u64; 3] {
        let lower = |own: Option<u64>, limit| own.unwrap_or(u64::MAX).min(self.limit(limit));
        let usual = self.limit(Limit::ContactPerDay);
        let day = own.per_day.map_or(usual, |own| own.min(LARGEST_DAY.max(usual)));
        let minute = lower(own.per_minute, Limit::ContactPerMinute);
        [minute, lower(own.per_hour, Limit::ContactPerHour), day]
    }

    /// What the pair's messages are counted under, and the contact's of this UTC day.
    pub(crate) fn counters(
        &self,
        from: &Endpoint,
        contact: &Contact,
        route: &Route,
    ) -> [String; 2] {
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

    pub(crate) fn count_contact_send(&self, from: &Endpoint, contact: &Contact, route: &Route) {
        let keys = self.counters(from, contact, route);
        for (key, keep) in keys.iter().zip([HOUR, DAY]) {
            self.store.tick(key, self.now, keep, "");
        }
    }
}
