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
        // Only a hub has a way to another machine's inbox for words of its own.
        if self.is_elsewhere(to) {
            return;
        }
        let thread = about.map_or_else(|| self.new_id("thr"), |message| message.thread.clone());
        let notice = Message {
            kind: MessageKind::Status,
            reply_to: about.map(|message| message.id.clone()),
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
        self.store.edit_delivery(&mut request, |request| request.owed = Some(Owed::GivenUp));
        let asked = self.reach().living(&request.endpoint).filter(|row| row.is_local());
        if let Some((asker, message)) =
            self.reach().living(&request.sender).zip(self.store.message(&request.message))
        {
            let text = format!(
                "{} has not given the reply that your request {} requires: {because}.",
                request.to,
                message.id.short()
            );
            match asked.filter(|_| !asker.is_local() && self.now < message.expires) {
                None if asker.mirrored.is_some() => {}
                None => self.notify(&asker, Some(&message), text),
                Some(asked) => {
                    let text = format!(
                        "[relay] This agent has not given the reply that your request requires: {because}."
                    );
                    let notice = self.letter(Some(&asked), message.thread, text);
                    self.dispatch_later(
                        Message { kind: MessageKind::Status, reply_to: Some(message.id), ..notice },
                        &asker,
                    );
                }
            }
        }
    }

    /// Tells an agent what its harness's compaction may have made it forget.
    pub(super) fn remind(&mut self, row: &Rc<Endpoint>) {
        let address = |id| self.reach().living(id).map(|row| row.address());
        let (workers, starting) = self.workers(row);
        let workers = workers
            .iter()
            .map(|worker| worker.address.clone())
            .chain(starting.iter().map(|grant| format!("me/{}", grant.worker_name())));
        let owed = self
            .store
            .lingering(&row.id, self.now)
            .into_iter()
            .filter(|request| request.owed.is_some());
        let owed = owed.filter_map(|request| {
            Some(format!(
                "{} from {}",
                request.message.short(),
                self.reach().living(&request.sender)?.address()
            ))
        });
        let asked = self
            .store
            .asked_by(&row.id, self.now)
            .into_iter()
            .map(|request| format!("{} to {}", request.message.short(), request.to));
        let mut text =
            format!("Your context was compacted. On the relay you are {}.", row.address());
        for (label, items) in [
            (
                "Your parent",
                Vec::from_iter(
                    row.parent
                        .as_ref()
                        .and_then(address)
                        .or(row.above.as_ref().map(|handle| format!("me/{handle}"))),
                ),
            ),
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
