//! A worker's requests, from when they are read until their answers have been written.

use std::sync::Arc;

use skep_protocol::{Kind, Message};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;

use super::Outbox;
use crate::fabric::Member;
use crate::link::task_is_over;
use crate::{Link, socket};

/// A worker is not read from while this many of its requests are unanswered.
const MAX_REQUESTS: usize = 1024;

type Errand = (Message, Option<Link>, Option<OwnedSemaphorePermit>);

pub(super) struct Requests {
    room: Arc<Semaphore>,
    outbox: Outbox,
    /// Those for the fabric. They are carried out one by one, so that events keep their order.
    errands: mpsc::UnboundedSender<Errand>,
    running: JoinHandle<()>,
}

impl Requests {
    pub(super) fn new(member: Arc<Member>, outbox: Outbox) -> Self {
        let (errands, queue) = mpsc::unbounded_channel();
        let running = tokio::spawn(run_errands(member, queue, outbox.clone()));
        Self { room: Semaphore::new(MAX_REQUESTS).into(), outbox, errands, running }
    }

    pub(super) fn has_room(&self) -> bool {
        self.room.available_permits() > 0
    }

    pub(super) async fn room(&self) {
        let _ = self.room.acquire().await;
    }

    /// `link` is that of the running task that the request names.
    pub(super) async fn take(&self, request: Message, link: Option<&Link>) {
        let permit = self.room.clone().try_acquire_owned().ok();
        if let Kind::Publish
        | Kind::Subscribe
        | Kind::Unsubscribe
        | Kind::Message
        | Kind::SaveState = request.kind
        {
            let _ = self.errands.send((request, link.cloned(), permit));
        } else {
            let (answer, outbox) = (socket::submit(link, &request).await, self.outbox.clone());
            tokio::spawn(async move { outbox.send(answer.await.to_line(), permit) });
        }
    }

    /// Waits for what the worker asked of the fabric before it went.
    pub(super) async fn finish(self) {
        drop(self.errands);
        let _ = self.running.await;
    }
}

async fn run_errands(
    member: Arc<Member>,
    mut queue: mpsc::UnboundedReceiver<Errand>,
    outbox: Outbox,
) {
    while let Some((request, link, permit)) = queue.recv().await {
        let outcome = match (&request.task_id, link) {
            (Some(_), None) => Err(task_is_over()),
            (_, link) => member.serve(&request, link.as_ref()).await,
        };
        let answer = outcome.map_or_else(Message::from, |done| Message::new(Kind::Ack, done));
        outbox.send(answer.answering(request.message_id).to_line(), permit);
    }
}
