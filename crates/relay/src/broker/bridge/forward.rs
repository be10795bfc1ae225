//! Messages for other machines, on their way to the hub (14.2).

use serde_json::{Value, json};
use skep_protocol::require;
use skep_protocol::scp::{Code, DataClass, Limit, MessageKind, frame};

use super::{Call, OnAnswer};
use crate::Result;
use crate::broker::caller::Caller;
use crate::broker::dispatch::Step;
use crate::broker::io::Ticket;
use crate::broker::send::{Cleared, Purpose};
use crate::broker::{Broker, ConnectionId};
use crate::model::{Draft, Endpoint, Message, Parcel};
use skep_protocol::value::without_nulls;

impl Broker {
    pub(in crate::broker) fn check_forward(&self, from: &Endpoint, draft: &Draft) -> Result<()> {
        require!(
            draft.data_class == DataClass::Public,
            DataClassRefused,
            "a private message stays on this machine"
        );
        require!(
            self.is_mirrored(from),
            PolicyRefused,
            "`mirror` in hub.json does not name {}, so it reaches no other machine",
            from.address()
        );
        self.require_hub()
    }

    pub(in crate::broker) fn forward(&self, cleared: Cleared) -> Step {
        let Cleared { caller, draft, route, .. } = &cleared;
        let address =
            |to: &Endpoint| format!("{}{}", to.handle, if to.is_agent() { "" } else { "me" });
        let params = without_nulls(json!({
            "to": Vec::from_iter(route.recipients.iter().map(|recipient| address(recipient))),
            "body": draft.body, "kind": draft.kind, "thread": route.thread, "reply_to": draft.reply_to,
            "client_id": draft.client_id.clone().unwrap_or_else(|| self.random_hex::<16>()),
            "ttl_s": draft.ttl_s, "mime": draft.mime, "require_reply": draft.require_reply, "live": draft.live,
        }));
        let from = if caller.me.is_agent() { &caller.me.handle } else { "" };
        let params = json!({ "from": from, "params": params, "hop_floor": route.hop.min(1000), "tty": caller.is_tty() });
        Step::Hub(Call { method: "forward", params, on_answer: OnAnswer::Forward(cleared.into()) })
    }

    /// Leaves out of a list of contacts' endpoints those that the caller may not reach.
    pub(in crate::broker) fn within_reach(
        &self,
        ticket: Option<&Ticket>,
        mut result: Value,
    ) -> Value {
        let caller = ticket.and_then(|ticket| self.caller(ticket.connection).ok());
        let contacts =
            result.get_mut("contacts").and_then(Value::as_array_mut).into_iter().flatten();
        for listed in contacts.filter_map(|contact| contact.get_mut("endpoints")?.as_array_mut()) {
            listed.retain(|endpoint| {
                let pair = caller.as_ref().zip(endpoint["address"].as_str());
                pair.is_some_and(|(caller, address)| self.find_anywhere(caller, address).is_ok())
            });
        }
        result
    }

    /// Sends what the broker wrote in an endpoint's name, as that endpoint would. No caller waits
    /// who could try again, so it is kept until the hub has decided on it.
    pub(in crate::broker) fn dispatch_later(&mut self, message: Message, to: &Endpoint) {
        let Message { id, sender, body, kind, reply_to, expires, .. } = message;
        let draft = Draft {
            to: vec![to.address()],
            body,
            kind,
            reply_to: reply_to.filter(|id| {
                self.store.message(id).is_some_and(|original| original.origin.is_some())
            }),
            client_id: Some(id.to_string()),
            ttl_s: self.limit(Limit::TtlDefaultS),
            ..Draft::default()
        };
        self.store.put_record(&id.to_string(), &Parcel { sender, draft, expires });
        self.bridge.reports.has_parcel = true;
    }

    /// Sends the parcels, also those that could not go before.
    pub(in crate::broker) fn send_parcels(&mut self) {
        self.bridge.stalled.clear();
        self.send_parcel();
    }

    /// One at a time, and the oldest first. One that cannot go holds up only its own recipient's.
    pub(super) fn send_parcel(&mut self) {
        if self.bridge.is_posting || self.require_hub().is_err() {
            return;
        }
        let mut parcels = self.store.records_from::<Parcel>("").into_iter();
        let Some((id, Parcel { sender, draft, expires })) =
            parcels.find(|(_, parcel)| !self.bridge.stalled.contains(&parcel.draft.to))
        else {
            return;
        };
        let sender = self.reach().living(&sender).filter(|_| self.now < expires);
        let sender =
            sender.ok_or_else(|| Code::NotFound.because("its sender has gone, or it has expired"));
        self.bridge.is_posting = true;
        let step = sender
            .and_then(|me| self.submit(&Caller::standing_for(me), draft, Purpose::Send, None));
        self.conclude(Ticket { connection: ConnectionId::NONE, id: Some(id.into()) }, step);
    }

    /// A result that is refused for good goes to this machine's human.
    pub(in crate::broker) fn settle_parcel(&mut self, id: Option<Value>, outcome: &Result<Value>) {
        (self.bridge.is_posting, self.bridge.reports.has_parcel) = (false, true);
        let id = id.as_ref().and_then(Value::as_str).unwrap_or_default();
        let Some(Parcel { draft, .. }) = self.store.record(id) else { return };
        match outcome {
            Err(why)
                if why.detail.retry_after.is_some()
                    || matches!(why.code(), Code::Unavailable | Code::InboxFull) =>
            {
                self.bridge.stalled.insert(draft.to);
                return;
            }
            Err(why) if draft.kind != MessageKind::Status => {
                let text =
                    format!("A result did not reach {}: {}.", draft.to.join(", "), why.message);
                self.notify(&self.human(), None, format!("{text}\n{}", frame::data(&draft.body)));
            }
            _ => {}
        }
        self.store.delete_record::<Parcel>(id);
    }
}
