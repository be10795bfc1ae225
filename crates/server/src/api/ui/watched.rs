//! The runs that somebody is looking at, kept replayed so that each look reads only what is new.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use skep_engine::view::board::Board;
use skep_engine::{Error, Reader, Run};
use skep_store::{RunId, RunInfo, Status};
use tokio::sync::Mutex;

use crate::Server;

const MOST: usize = 64;
const IDLE: Duration = Duration::from_secs(30);
/// After this long a run is read afresh, so that what has been forgotten in it goes here too.
const LIFE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Watched(Mutex<HashMap<(RunId, Timestamp), Kept>>);

struct Kept {
    reader: Reader,
    board: Board,
    read: Instant,
    seen: Instant,
}

impl Watched {
    pub(super) fn tidy(&self) {
        if let Ok(mut all) = self.0.try_lock() {
            all.retain(|_, it| it.seen.elapsed() < IDLE && it.read.elapsed() < LIFE);
        }
    }
}

impl Server {
    /// Looks at a run as it is now.
    pub(super) async fn watch<T>(
        &self,
        info: &RunInfo,
        look: impl FnOnce(&Run, &Board) -> T,
    ) -> Result<T, Error> {
        // An id can be used again once its run has been pruned.
        let (mut all, key) =
            (self.dashboard.watched.0.lock().await, (info.id.clone(), info.started));
        let mut kept = match all.remove(&key) {
            Some(mut kept) => {
                let Kept { reader, board, .. } = &mut kept;
                self.runs().catch_up(reader, |run, line| board.take(run, line)).await?;
                kept
            }
            None => {
                let (mut board, now) = (Board::default(), Instant::now());
                let reader = self.runs().read(&info.id, |run, line| board.take(run, line)).await?;
                Kept { reader, board, read: now, seen: now }
            }
        };
        (kept.board.is_orphaned, kept.seen) = (info.status == Status::Interrupted, Instant::now());
        let found = look(&kept.reader.run, &kept.board);
        let stalest = all.iter().min_by_key(|(_, it)| it.seen).filter(|_| all.len() >= MOST);
        if let Some(key) = stalest.map(|(key, _)| key.clone()) {
            all.remove(&key);
        }
        all.insert(key, kept);
        Ok(found)
    }
}
