//! Workers: long-lived programs that speak stable-context/1, on a pipe or over the network.

mod local;
mod remote;
mod requests;
mod session;
mod wire;

use skep_protocol::{Failure, Kind, Message, MessageId};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::local::Pool;
pub use self::remote::Applicant;
pub(crate) use self::remote::Remote;
use self::session::{Assignment, WorkerOrder};
pub(crate) use self::wire::Outbox;
pub use self::wire::Wire;
use crate::{Link, Output, Task};

/// Holds at most two orders for each task in flight, which `concurrency` bounds.
pub(crate) type WorkerOrders = mpsc::UnboundedSender<WorkerOrder>;

/// What became of a task at one worker.
pub(crate) enum TaskEnd {
    Answered(Result<Output, Failure>),
    /// The worker went, and may have begun it.
    Lost {
        why: Failure,
        /// Whether it was at work for another run too, whose task may have been the cause.
        was_shared: bool,
    },
    /// The worker was on its way out, and never saw it.
    Declined,
}

/// Cancels a task whose future is dropped before it has its answer.
struct CancelOnDrop<'a>(&'a WorkerOrders, Option<MessageId>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1.take() {
            let _ = self.0.send(WorkerOrder::Cancel(id));
        }
    }
}

pub(crate) async fn assign(orders: &WorkerOrders, task: &Task, link: &Link) -> TaskEnd {
    // Under a server, one worker has the tasks of many runs.
    let id = MessageId::from(format!("{}/{}", task.run, task.id));
    let line = Message {
        message_id: Some(id.clone()),
        trace_id: Some(task.run.clone()),
        sender: Some("skep".into()),
        recipient: Some(task.call.agent.to_string()),
        priority: Some(task.priority),
        context_capsule: Some(task.capsule.clone()),
        ..Message::new(Kind::TaskRequest, task.call.args.clone())
    }
    .to_line();
    let (done, fate) = oneshot::channel();
    let _ = orders.send(WorkerOrder::Start(
        id.clone(),
        line,
        Assignment { run: task.run.clone(), link: link.clone(), done },
    ));
    let mut cancel = CancelOnDrop(orders, Some(id));
    let fate = fate.await.unwrap_or(TaskEnd::Declined);
    cancel.1 = None;
    fate
}
