//! Waiting for the reply to a request (7.12).

use serde_json::{Value, json};
use skep_protocol::scp::methods::AwaitReply;
use skep_protocol::scp::{Asked, Ended, Outlook, Presence};
use skep_protocol::{require, value};

use super::registry::Registry;
use super::waits::{TimeLeft, Wait};
use super::{Caller, Core, Step};
use crate::Result;
use crate::model::{Delivery, Message, MessageId};

impl Core {
    pub(super) fn look_for_reply(
        &mut self,
        caller: &Caller,
        id: &MessageId,
        sent: &Value,
        time_left: TimeLeft,
    ) -> Option<Value> {
        let pending = Asked { pending: true, ..Asked::default() };
        let asked = match self.store.message(id) {
            _ if time_left == TimeLeft::Gone => pending,
            None => Asked { expired: true, ..Asked::default() },
            Some(request) => self
                .settled(caller, &request)
                .or((time_left == TimeLeft::Spent).then_some(pending))?,
        };
        let parts = [sent.clone(), value::json(&asked)];
        Some(parts.into_iter().filter_map(|part| part.as_object().cloned()).flatten().collect())
    }

    fn settled(&mut self, caller: &Caller, request: &Message) -> Option<Asked> {
        let asked = self.store.deliveries_of(&request.id);
        let counts = |reply: &Delivery| {
            self.now < reply.expires
                && asked.iter().any(|delivery| delivery.endpoint == reply.sender)
        };
        if let Some(mut delivery) =
            self.store.replies(request, &caller.me.id).into_iter().find(counts)
        {
            self.acknowledge(&mut delivery);
            let reply = self.envelope(&delivery);
            self.receive(&caller.me, reply.as_slice());
            return Some(Asked { reply, ..Asked::default() });
        }
        if request.expires <= self.now {
            return Some(Asked { expired: true, ..Asked::default() });
        }
        let present = asked.iter().filter(|delivery| delivery.present);
        let ended: Vec<_> = present.map(|to| self.gone(to, request)).collect::<Option<_>>()?;
        (!ended.is_empty()).then(|| Asked { pending: true, ended, ..Asked::default() })
    }

    fn gone(&mut self, delivery: &Delivery, request: &Message) -> Option<Ended> {
        let row = self.store.endpoint(&delivery.endpoint).filter(|row| row.is_agent())?;
        // A machine that is cut off looks the same as one whose agent has gone.
        let row = Some(self.refresh(&row)).filter(|row| row.mirrored.is_none() || row.is_done())?;
        let has_ended = row.is_done() || row.hook_ended.is_some_and(|at| at >= request.created);
        let state = if row.is_done() { Outlook::Ended } else { Outlook::Offline };
        (row.presence == Presence::Offline && (has_ended || self.is_away(&row)))
            .then(|| Ended { address: row.address(), state })
    }
}

impl Registry {
    pub(super) fn ask_wait(&self, caller: &Caller, params: AwaitReply) -> Result<Step> {
        let id = MessageId::new(&params.id);
        let is_own = self.store.message(&id).is_some_and(|request| request.sender == caller.me.id);
        require!(is_own, NotFound, "you sent no such request");
        let about = json!({ "id": params.id });
        Ok(Step::Wait(Wait::Ask(id, about), params.wait_s.unwrap_or(0.0)))
    }
}
