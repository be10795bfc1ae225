//! `worker`: a pool of processes, which grows while all are busy and shrinks as they fall idle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use skep_protocol::Failure;
use skep_swarm::Template;
use tokio::sync::mpsc;
use tokio_util::codec::{BytesCodec, FramedWrite};
use tokio_util::task::TaskTracker;

use super::session::{Patience, Session};
use super::{Fate, Orders, Outbox, assign};
use crate::fabric::Post;
use crate::performer::{Performer, Seat};
use crate::process::Process;
use crate::{Link, Output, Task, lock};

pub(crate) struct Pool {
    argv: Vec<Template>,
    patience: Patience,
    size: usize,
    /// The processes that take new tasks, oldest first. Each task in flight holds its own.
    processes: Mutex<Vec<Arc<Orders>>>,
    sessions: TaskTracker,
}

impl Pool {
    pub(crate) fn new(
        argv: Vec<Template>,
        idle: Duration,
        heartbeat: Option<Duration>,
        size: usize,
    ) -> Self {
        let (processes, sessions) = Default::default();
        let patience = Patience { idle: Some(idle), heartbeat };
        Self { argv, patience, size, processes, sessions }
    }

    /// The least busy process. Among equals it is the oldest, so that the others can fall idle.
    fn choose(&self, seat: Seat<'_>) -> Result<Arc<Orders>, Failure> {
        let mut processes = lock(&self.processes);
        processes.retain(|orders| !orders.is_closed());
        match processes.iter().min_by_key(|orders| Arc::strong_count(orders)) {
            Some(best) if Arc::strong_count(best) == 1 || processes.len() >= self.size => {
                Ok(best.clone())
            }
            _ => Ok(processes.push_mut(self.start(seat)?.into()).clone()),
        }
    }

    fn start(&self, seat: Seat<'_>) -> Result<Orders, Failure> {
        let (host, mask, agent) = (&seat.roster.host, seat.roster.mask.clone(), seat.agent);
        let Process { stdin, stdout, handle } =
            host.spawn(seat, host.launch(agent, &self.argv, seat.folder, None)?)?;
        // One that works on a task at a time does not read meanwhile.
        let stdin = Box::pin(FramedWrite::new(stdin, BytesCodec::new()));
        let (outbox, writer) = Outbox::open(stdin, Duration::MAX);
        let posts = vec![Post::new(seat.space(), agent, &mask)];
        let member = host.fabric.enter(&agent.name, Vec::new(), posts, outbox.clone());
        let name = format!("the worker `{}`", agent.name);
        let session =
            Session::new(name.clone(), member, handle.lines(stdout), outbox, self.patience);
        let (orders, inbox) = mpsc::unbounded_channel();
        self.sessions.spawn(async move {
            let gone = async {
                match handle.ended_soon().await {
                    Some(ended) => ended.failure(&name, &mask),
                    None => Failure::passing(format!("{name} closed its standard output")),
                }
            };
            if session.run(inbox, gone).await.is_ok() {
                writer.close().await;
                handle.ended_soon().await;
            }
        });
        Ok(orders)
    }
}

#[async_trait]
impl Performer for Pool {
    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        loop {
            let orders = self.choose(seat)?;
            match assign(&orders, task, link).await {
                Fate::Answered(outcome) => return outcome,
                Fate::Lost { why, was_shared: true } => return link.lose(why.message).await,
                Fate::Lost { why, was_shared: false } => return Err(why),
                Fate::Declined => lock(&self.processes).retain(|it| !Arc::ptr_eq(it, &orders)),
            }
        }
    }

    async fn dismiss(&self) {
        lock(&self.processes).clear();
        self.sessions.close();
        self.sessions.wait().await;
    }
}
