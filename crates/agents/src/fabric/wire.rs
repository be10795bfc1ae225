//! The two directions of a worker's connection.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use futures::{Sink, SinkExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tokio_util::bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use crate::process::Lines;

/// How long the last lines may take to leave.
const LAST_LINES: Duration = Duration::from_secs(1);

type LineSink = Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>;

/// Carries whole messages. An error that comes in is in words for a failure.
pub struct Wire {
    pub incoming: Lines,
    pub outgoing: LineSink,
}

/// A line holds its permit until it has been written. `None` closes the wire.
type QueuedLine = Option<(Vec<u8>, Option<OwnedSemaphorePermit>)>;

/// The lines on their way to a worker.
#[derive(Clone)]
pub(crate) struct Outbox(mpsc::UnboundedSender<QueuedLine>);

/// Writes apart from the reading, so that a worker which is itself blocked on writing cannot
/// deadlock with its runner.
pub(crate) struct OutboxWriter(Outbox, AbortOnDropHandle<io::Result<()>>);

impl Outbox {
    /// `patience` is how long the worker may refuse to read.
    pub(crate) fn open(outgoing: LineSink, patience: Duration) -> (Self, OutboxWriter) {
        let (sender, queue) = mpsc::unbounded_channel();
        let writing = AbortOnDropHandle::new(tokio::spawn(write(outgoing, queue, patience)));
        (Self(sender.clone()), OutboxWriter(Self(sender), writing))
    }

    /// Returns false if the wire has closed.
    pub(crate) fn send(&self, line: Vec<u8>, permit: Option<OwnedSemaphorePermit>) -> bool {
        self.0.send(Some((line, permit))).is_ok()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl OutboxWriter {
    pub(crate) async fn close(self) {
        let _ = self.0.0.send(None);
        let _ = timeout(LAST_LINES, self.1).await;
    }
}

/// Lines that are ready together go out together.
async fn write(
    mut outgoing: LineSink,
    mut queue: mpsc::UnboundedReceiver<QueuedLine>,
    patience: Duration,
) -> io::Result<()> {
    while let Some(Some((line, _permit))) = queue.recv().await {
        timeout(patience, outgoing.feed(line.into())).await??;
        if queue.is_empty() {
            timeout(patience, outgoing.flush()).await??;
        }
    }
    outgoing.close().await
}
