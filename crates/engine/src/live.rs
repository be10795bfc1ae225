//! Following a run as it goes. One that this process drives sends each commit to its followers, and
//! any other is read from the store whenever that says that it has changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use skep_agents::lock;
use skep_store::{RunId, Topic, Watch};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::journal::Line;
use crate::{Error, Reader, Run, Runs};

/// A follower that is more commits behind than this reads the store, so none slows the run.
const BACKLOG: usize = 64;

/// The lines of one commit.
struct Committed {
    /// The position of the first in the journal.
    first: u64,
    lines: Vec<Line>,
}

/// It has a sender once somebody follows the run.
type Channel = Arc<Mutex<Option<broadcast::Sender<Arc<Committed>>>>>;

/// The runs that this process drives.
#[derive(Clone, Default)]
pub(crate) struct LiveRuns(Arc<Mutex<HashMap<RunId, Channel>>>);

/// A driver's line to its run's followers.
pub(crate) struct Broadcast {
    runs: LiveRuns,
    id: RunId,
    channel: Channel,
    /// How many records the journal has.
    length: u64,
}

impl LiveRuns {
    pub(crate) fn open(&self, id: RunId, length: u64) -> Broadcast {
        let channel = Channel::default();
        lock(&self.0).insert(id.clone(), channel.clone());
        Broadcast { runs: self.clone(), id, channel, length }
    }

    fn subscribe(&self, id: &RunId) -> Option<broadcast::Receiver<Arc<Committed>>> {
        let channel = lock(&self.0).get(id)?.clone();
        Some(lock(&channel).get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe())
    }
}

impl Broadcast {
    pub(crate) fn send(&mut self, lines: Vec<Line>) {
        let first = self.length;
        self.length += lines.len() as u64;
        if let Some(followers) = &*lock(&self.channel) {
            let _ = followers.send(Arc::new(Committed { first, lines }));
        }
    }
}

impl Drop for Broadcast {
    fn drop(&mut self) {
        let mut runs = lock(&self.runs.0);
        // The process may have taken the run up again already.
        if runs.get(&self.id).is_some_and(|channel| Arc::ptr_eq(channel, &self.channel)) {
            runs.remove(&self.id);
        }
    }
}

/// A run that is kept replayed as its journal grows.
pub struct Follower {
    runs: Runs,
    reader: Reader,
    live: Option<broadcast::Receiver<Arc<Committed>>>,
    stored: Watch,
}

impl Runs {
    /// Replays a run, and then follows it. `visit` sees each line, and the run just after it.
    pub async fn follow(
        &self,
        id: &RunId,
        visit: impl FnMut(&Run, &Line),
    ) -> Result<Follower, Error> {
        let (stored, live) = (self.store().watch(Topic::Run(id.clone())), self.live.subscribe(id));
        Ok(Follower { runs: self.clone(), reader: self.read(id, visit).await?, live, stored })
    }
}

impl Follower {
    pub fn run(&self) -> &Run {
        &self.reader.run
    }

    pub fn into_run(self) -> Run {
        self.reader.run
    }

    /// Waits until the run may have changed, and takes in its new lines, if it has any.
    pub async fn next(&mut self, mut visit: impl FnMut(&Run, &Line)) -> Result<(), Error> {
        let heard = match &mut self.live {
            Some(live) => live.recv().await,
            None => {
                self.stored.changed().await;
                Err(RecvError::Closed)
            }
        };
        match heard {
            Ok(commit) if commit.first <= self.reader.read => {
                let known = (self.reader.read - commit.first) as usize;
                return commit
                    .lines
                    .iter()
                    .skip(known)
                    .try_for_each(|line| self.reader.take(line, &mut visit));
            }
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => self.live = self.runs.live.subscribe(self.reader.run.id()),
        }
        self.runs.catch_up(&mut self.reader, visit).await
    }
}
