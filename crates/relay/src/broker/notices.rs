//! What the relay itself tells an endpoint. A notice passes no guard (12.2).

use std::rc::Rc;

use skep_protocol::scp::MessageKind;

use super::Broker;
use crate::model::{Delivery, Endpoint, Message, Owed};

/// How many workers or questions a notice lists.
const LISTED: usize = 20;

impl Broker {
    /// `about` is the message that it concerns.
    pub(super) fn notify(&mut self, to: &Rc<Endpoint>, about: Option<&Message>, text: String) {
        let thread = about.map_or_else(|| self.new_id("thr"), |it| it.thread.clone());
        let notice = Message {
            kind: MessageKind::Status,
            reply_to: about.map(|it| it.id.clone()),
            ..self.letter(None, thread, text)
        };
        self.post(&notice, std::slice::from_ref(to));
    }

    /// Tells everyone who waits for a required reply from this endpoint not to count on it.
    pub(super) fn give_up_replies(&mut self, row: &Endpoint, because: &str) {
        for request in self.store.lingering(&row.id, self.now) {
            self.give_up_reply(request, because);
        }
    }

    pub(super) fn give_up_reply(&mut self, mut request: Delivery, because: &str) {
        if request.owed != Some(Owed::Required) {
            return;
        }
        self.store.edit_delivery(&mut request, |it| it.owed = Some(Owed::GivenUp));
        if let Some((asker, message)) =
            self.reach().living(&request.sender).zip(self.store.message(&request.message))
        {
            let text = format!(
                "{} has not given the reply that your request {} requires: {because}.",
                request.to,
                message.id.short()
            );
            self.notify(&asker, Some(&message), text);
        }
    }

    /// Tells an agent what its harness's compaction may have made it forget.
    pub(super) fn remind(&mut self, row: &Rc<Endpoint>) {
        let address = |id| self.reach().living(id).map(|it| it.address());
        let (workers, starting) = self.workers(row);
        let workers = workers
            .iter()
            .map(|it| it.address.clone())
            .chain(starting.iter().map(|it| format!("me/{}", it.worker_name())));
        let owed =
            self.store.lingering(&row.id, self.now).into_iter().filter(|it| it.owed.is_some());
        let owed = owed.filter_map(|it| {
            Some(format!(
                "{} from {}",
                it.message.short(),
                self.reach().living(&it.sender)?.address()
            ))
        });
        let asked = self
            .store
            .asked_by(&row.id, self.now)
            .into_iter()
            .map(|it| format!("{} to {}", it.message.short(), it.to));
        let mut text =
            format!("Your context was compacted. On the relay you are {}.", row.address());
        for (label, items) in [
            ("Your parent", Vec::from_iter(row.parent.as_ref().and_then(address))),
            ("Your running workers", workers.collect()),
            ("Questions that wait for your reply", owed.collect()),
            ("Your questions that have no reply yet", asked.collect()),
        ] {
            let more = if items.len() > LISTED {
                format!(", and {} more", items.len() - LISTED)
            } else {
                String::new()
            };
            if !items.is_empty() {
                text +=
                    &format!("\n{label}: {}{more}.", items[..items.len().min(LISTED)].join(", "));
            }
        }
        self.notify(row, None, text);
    }
}
