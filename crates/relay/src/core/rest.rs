//! `wake_wait`, skep's addition: a waker waits until its agent rests and has mail that is worth a
//! turn. It is handed no message, so a wake that is lost loses nothing.

use skep_protocol::scp::methods::{AwaitWake, Woken};
use skep_protocol::scp::{HELD_WAKE, MessageKind, State, Status};

use super::registry::Registry;
use super::waits::{TimeLeft, Wait};
use super::{Caller, Core, Step};
use crate::Result;
use crate::model::{Delivery, Endpoint};

impl Core {
    /// The newest waker relieves the others, so that one message starts one turn.
    pub(super) fn wake_wait(&mut self, caller: &Caller, params: AwaitWake) -> Result<Step> {
        if self.connections.is_waker(caller.connection) {
            for id in Vec::from_iter(self.connections.wakers_of(&caller.me.id)) {
                self.live.connections.edit(id, |open| open.is_waker = id == caller.connection);
            }
            self.waits.wake(&caller.me.id, self.now);
        }
        Ok(Step::Wait(Wait::Wake, params.wait_s))
    }

    pub(super) fn look_for_wake(&mut self, caller: &Caller, time_left: TimeLeft) -> Option<Woken> {
        let me = &caller.me;
        let is_held = me.has_wake(HELD_WAKE);
        if is_held && self.has_another_driver(me) {
            return (time_left != TimeLeft::Left).then_some(Woken { due: false, over: false });
        }
        if !self.connections.is_waker(caller.connection)
            || self.has_ended(me)
            || (!is_held && me.hook_ended.is_some())
        {
            self.live.connections.edit(caller.connection, |open| open.is_waker = false);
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
        let Some(mut grant) = self.store.grant_of(worker) else {
            return;
        };
        if let Some(spawn) = grant.spawn.as_mut().filter(|spawn| spawn.resumed != resumed) {
            spawn.resumed = resumed;
            self.store.put_grant(&grant);
            let state = if resumed { State::Working } else { State::Done };
            self.set_status(worker, Some(Status::new(state, None)));
        }
    }
}

impl Registry {
    /// A notice can wait for the next turn.
    pub(super) fn is_worth_a_turn(&self, delivery: &Delivery) -> bool {
        self.store
            .message(&delivery.message)
            .is_some_and(|message| message.kind != MessageKind::Status)
    }
}
