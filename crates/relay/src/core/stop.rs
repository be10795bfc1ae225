//! Whether a session may stop: required replies, nudges and late directives (8.5, 8.7).

use skep_protocol::scp::methods::{Inject, Injection, Nudge, StopCounts};
use skep_protocol::scp::{Envelope, Limit};

use super::inject::wrapped_bytes;
use super::registry::Registry;
use super::{Caller, Core};
use crate::model::{Delivery, Endpoint, Owed};

impl Core {
    /// Counts what waits for the session, and at a stop says what holds it.
    pub(super) fn count_for_stop(&mut self, caller: &Caller, params: &Inject) -> Injection {
        let me = &caller.me;
        let lingering = self.store.lingering(&me.id, self.now);
        let is_awaited = |owed| matches!(owed, Some(Owed::Required | Owed::GivenUp));
        let awaiting = lingering.iter().filter(|request| is_awaited(request.owed)).count();
        let unread = self.unread_count(&me.id);
        let waiting = Some(self.fresh(me).count());
        let mut result =
            Injection { unread, awaiting: Some(awaiting), waiting, ..Injection::default() };
        if !params.stop {
            return result;
        }
        let may_hold = me.counts.stop_holds < self.limit(Limit::StopBlocks);
        let forced = may_hold && (awaiting > 0 || (params.hold_unread && unread > 0));
        let (mut late, directives) =
            if params.directives { self.directives(me, &lingering) } else { Default::default() };
        let unanswered: Vec<_> =
            lingering.iter().filter(|request| request.owed == Some(Owed::Welcome)).collect();
        let nudge = |request: &&Delivery| {
            let Envelope { id, from, .. } = self.envelope(request)?;
            Some(Nudge {
                seq: request.seq,
                from: from.address,
                id,
                unread: request.acked.is_none(),
            })
        };
        let nudges: Vec<_> =
            unanswered.iter().take(self.most(Limit::InjectMessages)).filter_map(nudge).collect();
        let (workers, starting) = self.workers(me);
        let awaited = workers.iter().filter(|worker| worker.pushes).count()
            + starting.iter().filter(|grant| grant.pushes()).count();
        self.receive(me, &directives);
        result.offer = self.offer_to_hook(caller, &mut late);
        result.block = forced || !nudges.is_empty() || !directives.is_empty();
        result.stop = Some(StopCounts {
            forced,
            nudge_more: unanswered.len() - nudges.len(),
            nudge: nudges,
            directives,
            workers: awaited,
            worker_unread: self.fresh(me).filter(|mail| self.is_from_worker(me, mail)).count(),
            pushes_left: self.pushes_left(me),
            prompts: me.counts.prompts,
            wakeable: self.is_wakeable(me),
        });
        if !may_hold {
            self.give_up_replies(
                me,
                "it stopped anyway, after being held as often as a session can be",
            );
        }
        result
    }
}

impl Registry {
    /// The parent's messages that the agent has had no turn to apply, as many as fit.
    fn directives(&self, me: &Endpoint, lingering: &[Delivery]) -> (Vec<Delivery>, Vec<Envelope>) {
        if me.counts.directive_holds >= self.limit(Limit::DirectiveHolds)
            || (me.parent.is_none() && me.grant.is_none())
        {
            return Default::default();
        }
        let unread = self.store.unread(&me.id, 0, self.now);
        let unread = unread.filter(|candidate| !candidate.is_offered(self.now));
        let mut candidates: Vec<_> =
            lingering.iter().filter(|candidate| candidate.late).cloned().chain(unread).collect();
        candidates.sort_by_key(|candidate| candidate.seq);
        let mut room = self.most(Limit::PushBytes);
        let fitting =
            candidates.into_iter().filter(|candidate| !candidate.restated).filter_map(|delivery| {
                let envelope = self.as_steer(&delivery)?;
                room = room.checked_sub(wrapped_bytes(&envelope))?;
                Some((delivery, envelope))
            });
        fitting.take(self.most(Limit::InboxPage)).unzip()
    }
}
