//! `wake_wait`, skep's addition: a waker waits until its agent rests and has mail that is worth a
//! turn. It is handed no message, so a wake that is lost loses nothing.

use skep_protocol::scp::methods::{AwaitWake, Woken};
use skep_protocol::scp::{HELD_WAKE, MessageKind, State, Status};

use super::Broker;
use super::caller::Caller;
use super::dispatch::Step;
use super::waits::{TimeLeft, Wait};
use crate::Result;
use crate::model::{Delivery, Endpoint};

impl Broker {
    /// The newest waker relieves the others, so that one message starts one turn.
    pub(super) fn wake_wait(&mut self, caller: &Caller, params: AwaitWake) -> Result<Step> {
        if self.is_waker(caller) {
            for (id, other) in &mut self.connections {
                other.is_waker &= *id == caller.connection || !other.is_bound_to(&caller.me.id);
            }
            self.wake_waiters(&caller.me.id);
        }
        Ok(Step::Wait(Wait::Wake, params.wait_s))
    }

    fn is_waker(&self, caller: &Caller) -> bool {
        self.connections.get(&caller.connection).is_some_and(|connection| connection.is_waker)
    }

    /// A notice can wait for the next turn.
    pub(super) fn is_worth_a_turn(&self, delivery: &Delivery) -> bool {
        self.store
            .message(&delivery.message)
            .is_some_and(|message| message.kind != MessageKind::Status)
    }

    pub(super) fn look_for_wake(&mut self, caller: &Caller, time_left: TimeLeft) -> Option<Woken> {
        let me = &caller.me;
        let is_held = me.has_wake(HELD_WAKE);
        if !self.is_waker(caller) || self.has_ended(me) || (!is_held && me.hook_ended.is_some()) {
            self.connections
                .entry(caller.connection)
                .and_modify(|connection| connection.is_waker = false);
            self.refresh(&self.drop_lapsed_wake(me));
            return Some(Woken { due: false, over: true });
        }
        let due = time_left != TimeLeft::Gone
            && (is_held || me.counts.resting)
            && self.fresh(me).any(|delivery| self.is_worth_a_turn(&delivery));
        if due {
            self.store.edit(me, |row| row.counts.resting = false);
        }
        if is_held {
            self.mark_resumed(me, due);
        }
        (due || time_left != TimeLeft::Left).then_some(Woken { due, over: false })
    }

    /// While a held worker has a later run, its spawner's stop waits for it as for the first.
    fn mark_resumed(&mut self, worker: &Endpoint, resumed: bool) {
        let Some(mut grant) = worker.grant.as_ref().and_then(|id| self.store.grant(id)) else {
            return;
        };
        if let Some(spawn) = grant.spawn.as_mut().filter(|spawn| spawn.resumed != resumed) {
            spawn.resumed = resumed;
            self.store.put_grant(&grant);
            let state = if resumed { State::Working } else { State::Done };
            self.set_status(worker, Some(Status { state, note: None }));
        }
    }
}
