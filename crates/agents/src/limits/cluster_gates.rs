//! An agent's declared `concurrency`, across a cluster.
//!
//! A process takes seats from the store as its tasks need them, and passes them from task to task
//! by itself for as long as no other process is waiting.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skep_protocol::Failure;
use skep_store::{Cluster, Seating, Store};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::gate::Rank;
use crate::lock;

/// How often a process that holds seats, or waits for some, settles with the store.
const SETTLE: Duration = Duration::from_millis(50);

/// A task that waits for a pass.
struct Waiter {
    /// This is the limit as the task's version of the file has it.
    limit: u32,
    priority: i32,
    answer: oneshot::Sender<Result<ClusterPass, Failure>>,
    gate: Inbox,
}

enum GateRequest {
    Enter(Waiter),
    Leave,
}

/// It holds at most two requests for each task.
type Inbox = mpsc::UnboundedSender<GateRequest>;

/// Room for one task, which is free again when this is dropped.
pub(crate) struct ClusterPass(Inbox);

impl Drop for ClusterPass {
    fn drop(&mut self) {
        let _ = self.0.send(GateRequest::Leave);
    }
}

/// One gate for each name under which the store counts seats.
#[derive(Default)]
pub(crate) struct ClusterGates(Mutex<HashMap<String, (Inbox, AbortOnDropHandle<()>)>>);

impl ClusterGates {
    /// Waits for a pass. The store must be a cluster's.
    pub(crate) async fn enter(
        &self,
        store: &Arc<dyn Store>,
        name: String,
        limit: u32,
        priority: i32,
    ) -> Result<ClusterPass, Failure> {
        let open = |name: &String| {
            let ((inbox, requests), name, store) =
                (mpsc::unbounded_channel(), name.clone(), store.clone());
            let serving = async move {
                if let Some(cluster) = store.cluster() {
                    ClusterGate::default().run(cluster, &name, requests).await;
                }
            };
            (inbox, AbortOnDropHandle::new(tokio::spawn(serving)))
        };
        let gate = lock(&self.0).entry(name).or_insert_with_key(open).0.clone();
        let (answer, pass) = oneshot::channel();
        let _ =
            gate.send(GateRequest::Enter(Waiter { limit, priority, answer, gate: gate.clone() }));
        pass.await.unwrap_or_else(|_| Err(Failure::passing("the process is ending")))
    }
}

#[derive(Default)]
struct ClusterGate {
    limit: u32,
    seating: Seating,
    busy: u32,
    waiting: BTreeMap<Rank, Waiter>,
    arrivals: u64,
    /// Whether the store has this process down as waiting.
    is_in_line: bool,
    /// The process's life when it was given its seats. They do not outlast it.
    life: u64,
}

impl ClusterGate {
    async fn run(
        mut self,
        cluster: &dyn Cluster,
        name: &str,
        mut requests: mpsc::UnboundedReceiver<GateRequest>,
    ) {
        let mut due = Instant::now();
        loop {
            let is_idle = self.seating.held == 0 && !self.is_in_line;
            let first = match is_idle {
                true => requests.recv().await,
                false => timeout_at(due, requests.recv()).await.unwrap_or_default(),
            };
            for request in first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok()))
            {
                match request {
                    GateRequest::Enter(waiter) => {
                        self.limit = waiter.limit;
                        self.arrivals += 1;
                        self.waiting.insert((Reverse(waiter.priority), self.arrivals), waiter);
                    }
                    GateRequest::Leave => self.busy -= 1,
                }
            }
            if !self.seating.is_contested && cluster.steady().await == Ok(self.life) {
                self.let_in();
            }
            let owes = self.seating.is_contested && self.busy < self.seating.held;
            let is_short =
                !self.waiting.is_empty() && !self.is_in_line && self.seating.held < self.limit;
            if owes || is_short || Instant::now() >= due {
                self.settle(cluster, name).await;
                due = Instant::now() + SETTLE;
            }
        }
    }

    async fn settle(&mut self, cluster: &dyn Cluster, name: &str) {
        self.waiting.retain(|_, waiter| !waiter.answer.is_closed());
        let want = (self.waiting.len() as u32).min(self.limit);
        let settled = async {
            self.life = cluster.steady().await?;
            cluster.seats(name, self.limit, self.busy, want).await
        };
        match settled.await {
            Ok(seating) => {
                (self.seating, self.is_in_line) = (seating, seating.held < self.busy + want);
                self.let_in();
            }
            Err(why) => {
                for waiter in std::mem::take(&mut self.waiting).into_values() {
                    let _ = waiter.answer.send(Err(why.clone().into()));
                }
            }
        }
    }

    /// A pass that its task no longer takes comes back as any other does.
    fn let_in(&mut self) {
        while self.busy < self.seating.held
            && let Some((_, Waiter { answer, gate, .. })) = self.waiting.pop_first()
        {
            self.busy += 1;
            let _ = answer.send(Ok(ClusterPass(gate)));
        }
    }
}
