//! `worker`: a long-lived process that speaks stable-context/1.

mod session;

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use skep_protocol::{Failure, Kind, Message, MessageId};
use skep_swarm::Template;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use self::session::{Assignment, Order, Patience, Session};
use crate::host::lock;
use crate::roster::{Performer, Seat};
use crate::{Link, Output, Task};

/// Holds at most two orders for each task in flight, which `concurrency` bounds.
type Orders = mpsc::UnboundedSender<Order>;

pub(crate) struct Worker {
    argv: Vec<Template>,
    patience: Patience,
    /// The process that new tasks go to. An older one may still be finishing its own.
    current: Mutex<Option<Orders>>,
    sessions: TaskTracker,
}

impl Worker {
    pub(crate) fn new(argv: Vec<Template>, idle: Duration, heartbeat: Option<Duration>) -> Self {
        let patience = Patience { idle, heartbeat };
        Self { argv, patience, current: Mutex::default(), sessions: TaskTracker::new() }
    }

    /// The current process, or a new one if there is none or it is the one that `declined`.
    fn session(&self, seat: Seat<'_>, declined: Option<&Orders>) -> Result<Orders, Failure> {
        let mut current = lock(&self.current);
        if let Some(orders) =
            current.as_ref().filter(|now| !declined.is_some_and(|d| d.same_channel(now)))
        {
            return Ok(orders.clone());
        }
        let host = &seat.roster.host;
        let process = host.spawn(seat, host.launch(seat.agent, &self.argv, seat.folder, None)?)?;
        let (orders, inbox) = mpsc::unbounded_channel();
        let name = format!("the worker `{}`", seat.agent.name);
        let session = Session::new(name, process, self.patience, seat.roster.mask.clone());
        self.sessions.spawn(session.run(inbox));
        Ok(current.insert(orders).clone())
    }
}

/// Cancels a task whose future is dropped. A session ignores the order once the task is over.
struct CancelOnDrop<'a>(&'a Orders, MessageId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.send(Order::Cancel(self.1.clone()));
    }
}

#[async_trait]
impl Performer for Worker {
    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        // Under a server, one worker has the tasks of many runs.
        let id = MessageId::from(format!("{}/{}", task.run, task.id));
        let mut declined = None;
        loop {
            let orders = self.session(seat, declined.as_ref())?;
            let request = Message {
                message_id: Some(id.clone()),
                trace_id: Some(task.run.clone()),
                sender: Some("skep".into()),
                recipient: Some(seat.agent.name.clone()),
                priority: Some(task.priority),
                context_capsule: Some(task.capsule.clone()),
                ..Message::new(Kind::TaskRequest, task.call.args.clone())
            };
            let (done, outcome) = oneshot::channel();
            let assignment = Assignment { link: link.clone(), done };
            let _ = orders.send(Order::Start(id.clone(), request.to_line(), assignment));
            let outcome = {
                let _cancel = CancelOnDrop(&orders, id.clone());
                outcome.await
            };
            match outcome {
                Ok(outcome) => return outcome,
                // The process was on its way out, and never saw the task.
                Err(_) => declined = Some(orders),
            }
        }
    }

    async fn dismiss(&self) {
        lock(&self.current).take();
        self.sessions.close();
        self.sessions.wait().await;
    }
}
