//! An agent's declared `concurrency`, across a cluster.
//!
//! A process takes seats from the store as its tasks need them, and passes them from task to task
//! by itself for as long as no other process is waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skep_protocol::Failure;
use skep_store::{Cluster, Seating, Store};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::lock;

/// How often a process that holds seats, or waits for some, settles with the store.
const SETTLE: Duration = Duration::from_millis(50);

type Asker = oneshot::Sender<Result<Seat, Failure>>;

enum Word {
    /// With the agent's limit, as the task's version of the file has it.
    Want(u32, Asker, Desk),
    Free,
}

/// It holds at most two words for each task.
type Desk = mpsc::UnboundedSender<Word>;

/// One seat, which is free again when this is dropped.
pub(crate) struct Seat(Desk);

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = self.0.send(Word::Free);
    }
}

/// By name.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<String, (Desk, AbortOnDropHandle<()>)>>);

impl Seats {
    /// Waits for one, if the store is a cluster's.
    pub(crate) async fn take(
        &self,
        store: &Arc<dyn Store>,
        name: String,
        limit: u32,
    ) -> Result<Seat, Failure> {
        let open = |name: &String| {
            let ((desk, words), name, store) =
                (mpsc::unbounded_channel(), name.clone(), store.clone());
            let ushering = async move {
                if let Some(cluster) = store.cluster() {
                    Usher::default().run(cluster, &name, words).await;
                }
            };
            (desk, AbortOnDropHandle::new(tokio::spawn(ushering)))
        };
        let desk = lock(&self.0).entry(name).or_insert_with_key(open).0.clone();
        let (asker, seat) = oneshot::channel();
        let _ = desk.send(Word::Want(limit, asker, desk.clone()));
        seat.await.unwrap_or_else(|_| Err(Failure::passing("the process is ending")))
    }
}

#[derive(Default)]
struct Usher {
    limit: u32,
    seating: Seating,
    busy: u32,
    waiting: VecDeque<(Asker, Desk)>,
    /// Whether the store has this process down as waiting.
    is_in_line: bool,
    /// The process's life when it was given its seats. They do not outlast it.
    life: u64,
}

impl Usher {
    async fn run(
        mut self,
        cluster: &dyn Cluster,
        name: &str,
        mut words: mpsc::UnboundedReceiver<Word>,
    ) {
        let mut due = Instant::now();
        loop {
            let is_idle = self.seating.held == 0 && !self.is_in_line;
            let first =
                if is_idle { Ok(words.recv().await) } else { timeout_at(due, words.recv()).await };
            for word in
                first.ok().flatten().into_iter().chain(std::iter::from_fn(|| words.try_recv().ok()))
            {
                match word {
                    Word::Want(limit, asker, desk) => {
                        self.limit = limit;
                        self.waiting.push_back((asker, desk));
                    }
                    Word::Free => self.busy -= 1,
                }
            }
            if !self.seating.is_contested && cluster.steady().await == Ok(self.life) {
                self.seat();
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
        self.waiting.retain(|(asker, _)| !asker.is_closed());
        let want = (self.waiting.len() as u32).min(self.limit);
        let settled = async {
            self.life = cluster.steady().await?;
            cluster.seats(name, self.limit, self.busy, want).await
        };
        match settled.await {
            Ok(seating) => {
                (self.seating, self.is_in_line) = (seating, seating.held < self.busy + want);
                self.seat();
            }
            Err(why) => {
                self.waiting.drain(..).for_each(|(it, _)| _ = it.send(Err(why.clone().into())));
            }
        }
    }

    /// A seat that its task no longer takes comes back as any other does.
    fn seat(&mut self) {
        while self.busy < self.seating.held
            && let Some((asker, desk)) = self.waiting.pop_front()
        {
            self.busy += 1;
            let _ = asker.send(Ok(Seat(desk)));
        }
    }
}
