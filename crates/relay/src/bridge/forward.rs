//! Messages for other machines, on their way to the hub (14.2).

use serde_json::{Value, json};
use skep_protocol::scp::methods::Listing;
use skep_protocol::scp::{Code, MessageKind, frame};
use skep_protocol::value::without_nulls;

use super::Bridge;
use crate::broker::io::Ticket;
use crate::core::{Caller, Cleared, Purpose, Step};
use crate::methods::Forward;
use crate::model::Parcel;
use crate::{ConnectionId, Result};

impl Bridge {
    pub(super) fn forward(&self, Cleared { caller, draft, route, .. }: &Cleared) -> Forward {
        let params = without_nulls(json!({
            "to": Vec::from_iter(route.recipients.iter().map(|recipient| recipient.spelt_handle())),
            "body": draft.body, "kind": draft.kind, "thread": route.thread, "reply_to": draft.reply_to,
            "client_id": draft.client_id.clone().unwrap_or_else(|| self.random_hex::<16>()),
            "ttl_s": draft.ttl_s, "mime": draft.mime, "require_reply": draft.require_reply, "live": draft.live,
        }));
        let from = if caller.me.is_agent() { caller.me.handle.clone() } else { String::new() };
        let params = params.as_object().cloned().unwrap_or_default();
        Forward { from, params, hop_floor: route.hop.min(1000), tty: caller.is_tty() }
    }

    /// Leaves out of a list of contacts' endpoints those that the caller may not reach.
    pub(super) fn within_reach(&self, ticket: Option<&Ticket>, mut list: Listing) -> Step {
        let caller = ticket.and_then(|ticket| self.caller(ticket.connection).ok());
        let reaches =
            |address: &str| caller.iter().any(|me| self.find_anywhere(me, address).is_ok());
        for contact in list.contacts.iter_mut().flatten() {
            contact.endpoints.retain(|listed| reaches(&listed.address));
        }
        list.into()
    }

    /// Sends the parcels, also those that could not go before.
    pub(super) fn send_parcels(&mut self) {
        self.stalled.clear();
        self.send_parcel();
    }

    /// Parcels go one at a time, oldest first. One that cannot go holds up only its own recipient's.
    pub(super) fn send_parcel(&mut self) {
        if self.is_posting || self.seam.hub_fault.is_some() {
            return;
        }
        let mut parcels = self.store.records_from::<Parcel>("").into_iter();
        let Some((id, Parcel { sender, draft, expires })) =
            parcels.find(|(_, parcel)| !self.stalled.contains(&parcel.draft.to))
        else {
            return;
        };
        let sender = self.store.living(&sender).filter(|_| self.now < expires);
        let sender =
            sender.ok_or_else(|| Code::NotFound.because("its sender has gone, or it has expired"));
        self.is_posting = true;
        let step = sender
            .and_then(|me| self.submit(&Caller::standing_for(me), draft, Purpose::Send, None));
        self.conclude(Ticket { connection: ConnectionId::NONE, id: Some(id.into()) }, step);
    }

    /// A result that is refused for good goes to this machine's human.
    pub(super) fn settle_parcel(&mut self, id: Option<Value>, outcome: &Result<Value>) {
        (self.is_posting, self.reports.has_parcel) = (false, true);
        let id = id.as_ref().and_then(Value::as_str).unwrap_or_default();
        let Some(Parcel { draft, .. }) = self.store.record(id) else { return };
        match outcome {
            Err(why)
                if why.detail.retry_after.is_some()
                    || matches!(why.code(), Code::Unavailable | Code::InboxFull) =>
            {
                self.stalled.insert(draft.to);
                return;
            }
            Err(why) if draft.kind != MessageKind::Status => {
                let text =
                    format!("A result did not reach {}: {}.", draft.to.join(", "), why.message);
                self.core.notify(
                    &self.human(),
                    None,
                    format!("{text}\n{}", frame::data(&draft.body)),
                );
            }
            _ => {}
        }
        self.store.delete_record::<Parcel>(id);
    }
}
