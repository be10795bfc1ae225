//! Who is there (9.4).

use std::rc::Rc;

use serde_json::json;
use skep_protocol::scp::{Limit, Presence};

use super::registry::{LiveRegistry, Registry};
use super::{Auth, Binding, Caller, Core};
use crate::ConnectionId;
use crate::model::{BROKER_WAKE, Endpoint, EndpointId};

/// How long an endpoint that has gone offline may still be on its way back (7.3).
const RETURN_SECONDS: u64 = 10;

impl Core {
    /// Records that the caller is there, and returns its row.
    pub(super) fn touch(&mut self, caller: &Caller) -> Rc<Endpoint> {
        let (now, grace) = (self.now.whole_second(), self.limit(Limit::HookEndedGraceS));
        let renews = match caller.auth {
            Auth::Observer | Auth::Onlooker | Auth::ForeignHook => return caller.me.clone(),
            Auth::Hook => caller.me.hook_ended.is_none_or(|at| self.now > at.plus(grace)),
            // An agent that joined from its shell has nothing but its commands to keep it present.
            Auth::Attested | Auth::Lineage => caller.me.hooked.is_some(),
            Auth::Session | Auth::Tty | Auth::Unverified => false,
        };
        let row = self.store.edit(&caller.me, |row| {
            row.seen = row.seen.max(now);
            if renews {
                (row.hooked, row.hook_ended, row.worked) = (Some(now), None, row.worked.max(now));
            }
        });
        self.announce(&row)
    }

    /// Acts on a harness instance that has ended and on a waker that has lapsed, and returns the row.
    pub(super) fn refresh(&mut self, row: &Endpoint) -> Rc<Endpoint> {
        let row = self.store.latest(row);
        if (row.hooked.is_some() || row.grace.is_some())
            && !self.is_connected(&row.id)
            && self.has_ended(&row)
        {
            return self.end_hook_session(&row);
        }
        let lapsed = row.waker_grace.is_some() && !self.has_waker(&row);
        let row = if lapsed { self.drop_lapsed_wake(&row) } else { row };
        self.announce(&row)
    }

    pub(super) fn end_hook_session(&mut self, row: &Endpoint) -> Rc<Endpoint> {
        let now = self.now;
        let row = self
            .store
            .edit(row, |row| (row.hooked, row.grace, row.hook_ended) = (None, None, Some(now)));
        let row = self.drop_lapsed_wake(&row);
        if !self.has_waker(&row) && !row.has_wake(BROKER_WAKE) && row.hibernation.is_none() {
            self.give_up_replies(&row, "its session ended");
        }
        self.announce(&row)
    }

    /// Stores the row's presence, tells the watchers if it has changed, and returns the row.
    pub(super) fn announce(&mut self, row: &Endpoint) -> Rc<Endpoint> {
        let before = self.store.latest(row);
        let (presence, connected) = (self.presence(&before), self.is_connected(&row.id));
        if (presence, connected) == (before.presence, before.connected) {
            return before;
        }
        let row = self.store.edit(row, |row| (row.presence, row.connected) = (presence, connected));
        if presence != before.presence {
            self.tell_presence(&row);
        }
        row
    }

    pub(super) fn tell_presence(&mut self, row: &Endpoint) {
        self.tell_watchers("presence", row, || {
            let mut event =
                json!({ "presence": row.presence, "harness": row.harness, "labels": row.labels });
            if let Some(why) = &row.wakes.failed {
                event["wake_failed"] = json!(why);
            }
            if let Some((why, _)) = &row.wakes.declined {
                event["wake_declined"] = json!(why);
            }
            event
        });
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        self.give_up_waits(|ticket| ticket.connection == id);

        let Some(connection) = self.live.connections.remove(id) else { return };
        self.withdraw_offer(&connection);
        // Those who are cut off by a stopping broker get their grace from the next one.
        let matters = |binding: &Binding| !self.stopping && (binding.counts || connection.is_waker);
        let Some(binding) = connection.binding.filter(matters) else { return };
        let Some(row) = self.store.endpoint(&binding.endpoint) else { return };
        let (now, grace) = (self.now, self.limit(Limit::RestartGraceS));
        let lets_go = binding.counts
            && !self.is_connected(&row.id)
            && !row.is_revivable()
            && !row.hooked.is_some_and(|at| self.within(at, Limit::HookIdleS));
        let mut row = self.store.edit(&row, |row| {
            row.seen = row.seen.max(now.whole_second());
            row.grace = row.grace.filter(|_| !binding.counts);
            row.session = row.session.take().filter(|_| !lets_go);
            if connection.is_waker && binding.auth == Auth::Hook {
                row.waker_grace = Some(now.plus(grace));
            }
        });
        if connection.is_waker {
            self.hibernate_if_durable(&row);
            row = self.drop_lapsed_wake(&self.store.latest(&row));
        }
        self.refresh(&row);
    }

    /// The clients of the last broker get a while to come back (5.1).
    pub(super) fn outlive_restart(&mut self) {
        let until = self.now.plus(self.limit(Limit::RestartGraceS));
        for row in self.store.present().into_iter().filter(|row| row.mirrored.is_none()) {
            let row = self.store.edit(&row, |row| {
                row.grace = (row.connected && row.is_agent()).then_some(until).or(row.grace);
                row.waker_grace = row.wake.as_ref().map(|_| until);
            });
            self.hibernate_if_durable(&row);
        }
    }
}

impl LiveRegistry {
    pub(super) fn is_connected(&self, endpoint: &EndpointId) -> bool {
        self.connections.count_for(endpoint) > 0
    }

    pub(super) fn has_connected_waker(&self, row: &Endpoint) -> bool {
        row.wake.is_some() && self.connections.wakers_of(&row.id).next().is_some()
    }

    pub(super) fn has_waker(&self, row: &Endpoint) -> bool {
        let in_grace = row.wake.is_some() && row.waker_grace.is_some_and(|until| self.now <= until);
        in_grace || self.has_connected_waker(row)
    }

    /// Works a presence out from its connections and hooks alone.
    pub(super) fn own_presence(&self, row: &Endpoint) -> Presence {
        let hooked = |limit| row.hooked.is_some_and(|at| self.within(at, limit));
        if let Some(mirrored) = &row.mirrored {
            mirrored.presence
        } else if row.left {
            Presence::Offline
        } else if self.is_connected(&row.id) || row.grace.is_some_and(|until| self.now <= until) {
            let is_active = self.within(row.seen, Limit::OnlineWithinS);
            if is_active { Presence::Online } else { Presence::Idle }
        } else if hooked(Limit::HookOnlineS) {
            Presence::Online
        } else if hooked(Limit::HookIdleS) {
            Presence::Idle
        } else {
            Presence::Offline
        }
    }

    pub(crate) fn presence(&self, row: &Endpoint) -> Presence {
        match self.own_presence(row) {
            _ if row.hibernation.is_some() => Presence::Hibernated,
            Presence::Offline if self.has_waker(row) || self.waking_root(row).is_some() => {
                Presence::Idle
            }
            own => own,
        }
    }

    /// Offline, and not just for a moment.
    pub(super) fn is_away(&self, row: &Endpoint) -> bool {
        self.presence(row) == Presence::Offline
            && (row.left || self.now >= row.seen.plus(RETURN_SECONDS))
    }

    pub(super) fn drop_lapsed_wake(&self, row: &Endpoint) -> Rc<Endpoint> {
        let keeps = self.has_waker(row) || row.has_wake(BROKER_WAKE);
        self.store.edit(row, |row| {
            if !keeps {
                (row.wake, row.waker_grace) = (None, None);
            }
        })
    }
}

impl Registry {
    /// Whether the harness instance that holds the row has exited (E.3).
    pub(super) fn has_ended(&self, row: &Endpoint) -> bool {
        row.process.is_some() && !self.runs(row.process.as_ref())
    }
}
