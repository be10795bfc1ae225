//! The runs that somebody is looking at, kept replayed so that each look reads only what is new.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use skep_agents::lock;
use skep_engine::journal::Line;
use skep_engine::view::board::Board;
use skep_engine::{Run, RunReader};
use skep_store::{RunId, RunInfo, Status};
use tokio::sync::OwnedMutexGuard;

use crate::Server;
use crate::api::error::{Code, Problem};

const MOST: usize = 96;
const IDLE: Duration = Duration::from_secs(30);
/// After this long a run is read afresh, so that what has been forgotten in it goes here too.
const LIFE: Duration = Duration::from_secs(300);

/// The keys are an id and a start, because an id can be used again once its run has been pruned.
#[derive(Default)]
pub(crate) struct ReplayCache(Mutex<HashMap<(RunId, Timestamp), CachedRun>>);

pub(super) type SharedReplay = Arc<tokio::sync::Mutex<Option<(RunReader, Board)>>>;

struct CachedRun {
    replay: SharedReplay,
    made: Instant,
    seen: Instant,
}

impl ReplayCache {
    /// Lets go of the runs that nobody looks at any more.
    pub(crate) fn tidy(&self) {
        lock(&self.0).retain(|_, kept| kept.seen.elapsed() < IDLE && kept.made.elapsed() < LIFE);
    }

    /// A run that has ended is taken in only if it `matters`.
    pub(super) fn replay(&self, info: &RunInfo, matters: bool) -> SharedReplay {
        let (mut all, key, now) = (lock(&self.0), (info.id.clone(), info.started), Instant::now());
        if !all.contains_key(&key) {
            if !matters && info.status.is_final() {
                return SharedReplay::default();
            }
            let stalest =
                all.iter().min_by_key(|(_, kept)| kept.seen).filter(|_| all.len() >= MOST);
            if let Some(key) = stalest.map(|(key, _)| key.clone()) {
                all.remove(&key);
            }
        }
        let kept = all.entry(key).or_insert(CachedRun {
            replay: SharedReplay::default(),
            made: now,
            seen: now,
        });
        kept.seen = now;
        kept.replay.clone()
    }
}

impl Server {
    /// Looks at a run as it is now, and will again.
    pub(super) async fn watch<T>(
        &self,
        info: &RunInfo,
        look: impl FnOnce(&Run, &Board) -> T,
    ) -> Result<T, Problem> {
        self.look_at(self.dashboard.replays.replay(info, true), info, look).await
    }

    pub(super) async fn look_at<T>(
        &self,
        replay: SharedReplay,
        info: &RunInfo,
        look: impl FnOnce(&Run, &Board) -> T,
    ) -> Result<T, Problem> {
        let (mut slot, runs, id) =
            (replay.lock_owned().await, self.runs().clone(), info.id.clone());
        // In a task of its own, so that a long replay is there for the next request if this one gives up.
        let reading = tokio::spawn(async move {
            let (known, board) = slot.take().unzip();
            let mut board = board.unwrap_or_default();
            let visit = |run: &Run, line: &Line| board.take(run, line);
            let reader = match known {
                Some(mut reader) => runs.catch_up(&mut reader, visit).await.map(|()| reader),
                None => runs.read(&id, visit).await,
            };
            reader.map(|reader| OwnedMutexGuard::map(slot, |slot| slot.insert((reader, board))))
        });
        let (reader, board) =
            &mut *reading.await.map_err(|why| Code::Unavailable.because(why))??;
        board.is_orphaned = info.status == Status::Interrupted;
        Ok(look(&reader.run, board))
    }
}
