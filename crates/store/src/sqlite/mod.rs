//! The store in one SQLite file, for the processes of one machine.

mod archive;
mod cache;
mod journal;
mod memories;
mod notes;
mod open;
mod owner;
mod pokes;
mod queues;
mod runs;
mod search;
mod servers;
mod space_reserve;
mod spaces;
mod thread;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::{Journals, Spaces};
use async_trait::async_trait;
use jiff::Timestamp;
use skep_protocol::{Data, Entry, Key, Refusal, Taint};
use std::path::PathBuf;
use std::sync::OnceLock;

use self::open::{Db, Fault};
use self::pokes::Pokes;
use self::thread::{Access, Thread};
use crate::{
    Backlog, Cached, Commit, Delivery, Draft, Edit, Error, Filter, Lease, Memories, Memory, NewRun,
    Note, Passage, Probe, Queue, Queued, Remembered, Result, RunFilter, RunId, RunInfo, Score,
    Service, Store, Token, Topic, Version, Watch, Write,
};

/// A [`Store`] on SQLite, in WAL mode at `synchronous=FULL`.
pub struct Sqlite {
    /// A search reads a whole index, so it has a connection of its own and holds no commit up.
    searcher: OnceLock<Thread>,
    thread: Thread,
    pokes: Arc<Pokes>,
    folder: PathBuf,
}

impl Sqlite {
    /// Opens the store in `folder`, making both if need be. A run whose owner has not been heard
    /// from for `lease` may be taken over.
    pub fn open(folder: &Path, lease: Duration) -> Result<Self> {
        let db = open::database(folder, lease)?;
        let pokes = db.pokes.clone();
        Ok(Self {
            searcher: OnceLock::new(),
            thread: Thread::start(db)?,
            pokes,
            folder: folder.into(),
        })
    }

    fn searcher(&self) -> Result<&Thread> {
        if let Some(searcher) = self.searcher.get() {
            return Ok(searcher);
        }
        // It owns no run, so it has no lease to renew.
        let searcher = Thread::start(open::database(&self.folder, Duration::from_hours(24))?)?;
        Ok(self.searcher.get_or_init(|| searcher))
    }

    /// On a full disk, frees the room that is kept for pruning. Even opening the store may need it.
    pub fn make_room_to_prune(folder: &Path) {
        space_reserve::release(&folder.join(open::FILE));
    }
}

#[async_trait]
impl Store for Sqlite {
    fn watch(&self, topic: Topic) -> Watch {
        self.pokes.watch(topic)
    }

    async fn check_health(&self) -> Result<()> {
        let look = |db: &Db| match space_reserve::is_disk_full(&db.path) {
            true => Err(Fault::Refused(Error::Full(db.path.clone()))),
            false => db
                .first("SELECT 1 FROM runs LIMIT 1", [], |_| Ok(()))
                .map(|_| db.write_failure.borrow().is_some()),
        };
        match self.thread.call(Access::Read, look).await? {
            true => self.thread.call(Access::Write, Db::touch).await,
            false => Ok(()),
        }
    }
}

#[async_trait]
impl Journals for Sqlite {
    async fn create(&self, new: NewRun) -> Result<Lease> {
        self.thread.call(Access::Write, move |db| db.create(new)).await
    }

    async fn claim(&self, id: &RunId) -> Result<Lease> {
        let id = id.clone();
        self.thread.call(Access::Write, move |db| db.claim(id)).await
    }

    async fn verify(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.thread.call(Access::Read, move |db| db.fence(&lease).map(drop)).await
    }

    async fn commit(&self, lease: &Lease, commit: Commit) -> Result<()> {
        let lease = lease.clone();
        self.thread.call(Access::Write, move |db| db.commit(&lease, &commit)).await
    }

    async fn release(&self, lease: &Lease, heard: u64) -> Result<()> {
        let (own, kept) = (lease.clone(), lease.clone());
        let released = self.thread.call(Access::Write, move |db| db.release(&own, heard)).await;
        if released.is_err() {
            let keep = move |db: &Db| {
                db.unreleased.borrow_mut().push(kept);
                Ok(())
            };
            self.thread.call(Access::Alone, keep).await?;
        }
        released
    }

    async fn run(&self, id: &RunId) -> Result<RunInfo> {
        let id = id.clone();
        self.thread.call(Access::Read, move |db| db.run(&id)).await
    }

    async fn runs(&self, filter: RunFilter) -> Result<Vec<RunInfo>> {
        self.thread.call(Access::Read, move |db| db.runs(&filter)).await
    }

    async fn journal(&self, id: &RunId, from: u64) -> Result<Vec<String>> {
        let id = id.clone();
        self.thread.call(Access::Read, move |db| db.journal(&id, from)).await
    }

    async fn rewrite(&self, id: &RunId, edit: Arc<Edit>) -> Result<()> {
        let id = id.clone();
        self.thread.call(Access::Write, move |db| db.rewrite(&id, &*edit)).await
    }

    async fn post(&self, id: &RunId, topic: &str, body: String) -> Result<()> {
        let (id, topic) = (id.clone(), topic.to_owned());
        self.thread.call(Access::Write, move |db| db.post(&id, &topic, &body)).await
    }

    async fn notes(&self, id: &RunId, after: u64) -> Result<Vec<Note>> {
        let id = id.clone();
        self.thread.call(Access::Read, move |db| db.notes(&id, after)).await
    }

    async fn prune(&self, before: Timestamp) -> Result<u64> {
        let make_room = |db: &Db| {
            space_reserve::release(&db.path);
            Ok(())
        };
        self.thread.call(Access::Alone, make_room).await?;
        // In batches, so that other processes get to write in between.
        let mut total = 0;
        while let pruned @ 1.. =
            self.thread.call(Access::Write, move |db| db.prune_some(before)).await?
        {
            total += pruned;
        }
        if total > 0 {
            self.thread.call(Access::Write, |db| db.drop_commons()).await?;
        }
        self.thread.call(Access::Write, move |db| db.drop_cached(before)).await?;
        self.thread.call(Access::Write, |db| db.forget_expired()).await?;
        self.thread.call(Access::Alone, |db| db.shrink()).await?;
        Ok(total)
    }
}

#[async_trait]
impl Spaces for Sqlite {
    async fn get(&self, space: &str, key: &Key) -> Result<Entry> {
        let (space, key) = (space.to_owned(), key.clone());
        self.thread.call(Access::Read, move |db| db.get(&space, key)).await
    }

    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>> {
        let (space, prefix, after) = (space.to_owned(), prefix.to_owned(), after.cloned());
        self.thread.call(Access::Read, move |db| db.list(&space, &prefix, after.as_ref())).await
    }

    async fn write(&self, space: &str, write: Write) -> Result<Result<u64, Refusal>> {
        let space = space.to_owned();
        self.thread
            .call(Access::Write, move |db| {
                db.write(&space, &write).inspect(|_| db.announce([Topic::Spaces]))
            })
            .await
    }

    async fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Result<Vec<Version>> {
        let (space, key) = (space.to_owned(), key.cloned());
        self.thread.call(Access::Read, move |db| db.history(&space, key.as_ref(), after)).await
    }

    async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Version>> {
        let (space, key) = (space.to_owned(), key.clone());
        self.thread.call(Access::Read, move |db| db.latest(&space, &key, before, limit)).await
    }

    async fn spaces(&self) -> Result<Vec<String>> {
        self.thread.call(Access::Read, |db| db.distinct("snapshots", "space")).await
    }

    async fn position(&self, space: &str) -> Result<u64> {
        let space = space.to_owned();
        self.thread.call(Access::Read, move |db| db.position(&space)).await
    }

    async fn keep(
        &self,
        space: &str,
        name: &str,
        value: Data,
        private: Option<Taint>,
    ) -> Result<()> {
        let (space, name) = (space.to_owned(), name.to_owned());
        self.thread
            .call(Access::Write, move |db| db.keep(&space, &name, &value, private.as_ref()))
            .await
    }

    async fn recall(&self, space: &str, name: &str) -> Result<Option<Cached>> {
        let (space, name) = (space.to_owned(), name.to_owned());
        self.thread.call(Access::Read, move |db| db.recall(&space, &name)).await
    }
}

#[async_trait]
impl Memories for Sqlite {
    async fn remember(&self, drafts: Vec<Draft>) -> Result<Vec<Remembered>> {
        self.thread
            .call(Access::Write, move |db| drafts.iter().map(|draft| db.remember(draft)).collect())
            .await
    }

    async fn memories(&self, filter: &Filter, after: i64) -> Result<Vec<Memory>> {
        let filter = filter.clone();
        self.thread.call(Access::Read, move |db| db.memories(&filter, after)).await
    }

    async fn has_any(&self, filter: &Filter) -> Result<bool> {
        let filter = filter.clone();
        self.thread.call(Access::Read, move |db| db.has_any(&filter)).await
    }

    async fn scopes(&self) -> Result<Vec<String>> {
        self.thread.call(Access::Read, |db| db.distinct("memories", "scope")).await
    }

    async fn scores(
        &self,
        filter: &Filter,
        terms: Vec<String>,
        meaning: Option<Probe>,
    ) -> Result<Vec<Score>> {
        let filter = filter.clone();
        self.searcher()?
            .call(Access::Read, move |db| db.scores(&filter, &terms, meaning.as_ref()))
            .await
    }

    async fn passages(&self, numbers: Vec<i64>) -> Result<Vec<Passage>> {
        let read = move |db: &Db| {
            numbers.iter().filter_map(|number| db.passage(*number).transpose()).collect()
        };
        self.thread.call(Access::Read, read).await
    }

    async fn embedder(&self, probe: Vec<f32>) -> Result<i64> {
        self.thread.call(Access::Write, move |db| db.embedder(&probe)).await
    }

    async fn unembedded(&self, filter: &Filter, embedder: i64) -> Result<Vec<i64>> {
        let filter = filter.clone();
        self.searcher()?.call(Access::Read, move |db| db.unembedded(&filter, embedder)).await
    }

    async fn embed(&self, embedder: i64, vectors: Vec<(String, Vec<f32>)>) -> Result<()> {
        let write = move |db: &Db| {
            vectors.iter().try_for_each(|(text, vector)| db.embed(embedder, text, vector))
        };
        self.thread.call(Access::Write, write).await
    }

    async fn lend(&self, run: &RunId, ids: Vec<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let run = run.clone();
        self.thread
            .call(Access::Write, move |db| ids.iter().try_for_each(|id| db.lend(&run, id)))
            .await
    }

    async fn lent(&self, run: &RunId) -> Result<Vec<String>> {
        let run = run.clone();
        self.thread.call(Access::Read, move |db| db.lent(&run)).await
    }

    async fn holders(&self, ids: Vec<String>) -> Result<Vec<RunId>> {
        self.thread.call(Access::Read, move |db| db.holders(&ids)).await
    }

    async fn forget(&self, ids: Vec<String>) -> Result<()> {
        self.thread.call(Access::Write, move |db| ids.iter().try_for_each(|id| db.forget(id))).await
    }

    async fn purge(&self) -> Result<()> {
        self.thread.call(Access::Alone, |db| db.purge()).await
    }
}

#[async_trait]
impl Service for Sqlite {
    async fn enqueue(&self, deliveries: Vec<Delivery>) -> Result<Vec<Vec<bool>>> {
        self.thread
            .call(Access::Write, move |db| {
                db.enqueue(&deliveries).inspect(|_| db.announce([Topic::Queues]))
            })
            .await
    }

    async fn ready(&self, queue: &Queue, limit: usize) -> Result<Vec<Queued>> {
        let queue = queue.clone();
        self.thread.call(Access::Read, move |db| db.ready(&queue, limit)).await
    }

    async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Result<()> {
        let queue = queue.clone();
        self.thread.call(Access::Write, move |db| db.withdraw(&queue, with_failed)).await
    }

    async fn close_batch(&self, run: &RunId, size: usize) -> Result<bool> {
        let run = run.clone();
        self.thread.call(Access::Write, move |db| db.close_batch(&run, size)).await
    }

    async fn backlog(&self, queue: &Queue) -> Result<Backlog> {
        let queue = queue.clone();
        self.thread.call(Access::Read, move |db| db.backlog(&queue)).await
    }

    async fn run_of(&self, queue: &Queue, id: &str) -> Result<Option<Option<RunId>>> {
        let (queue, id) = (queue.clone(), id.to_owned());
        self.thread.call(Access::Read, move |db| db.run_of(&queue, &id)).await
    }

    async fn orphans(&self, swarm: &str) -> Result<Vec<(RunId, Option<String>)>> {
        let swarm = swarm.to_owned();
        self.thread.call(Access::Read, move |db| db.orphans(&swarm)).await
    }

    async fn serve(&self, swarm: &str) -> Result<()> {
        let swarm = swarm.to_owned();
        self.thread.call(Access::Write, move |db| db.serve(&swarm)).await
    }

    async fn is_served(&self, swarm: &str) -> Result<bool> {
        let swarm = swarm.to_owned();
        self.thread.call(Access::Read, move |db| db.is_served(&swarm)).await
    }

    async fn add_token(&self, token: Token, hash: String) -> Result<bool> {
        self.thread.call(Access::Write, move |db| db.add_token(&token, &hash)).await
    }

    async fn tokens(&self, hash: Option<String>) -> Result<Vec<Token>> {
        self.thread.call(Access::Read, move |db| db.tokens(hash.as_deref())).await
    }

    async fn revoke_token(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        self.thread.call(Access::Write, move |db| db.revoke_token(&name)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_is_committed_while_a_search_is_under_way() {
        let home = tempfile::tempdir().unwrap();
        let store = Sqlite::open(home.path(), Duration::from_secs(15)).unwrap();
        let (began, has_begun) = tokio::sync::oneshot::channel();
        let (finish, may_finish) = std::sync::mpsc::channel();
        let search = store.searcher().unwrap().call(Access::Read, move |db| {
            let scopes = db.distinct("memories", "scope");
            began.send(()).unwrap();
            may_finish.recv().unwrap();
            scopes
        });
        let write = async {
            has_begun.await.unwrap();
            store.keep("s", "k", Data::new(1.into()), None).await.unwrap();
            finish.send(()).unwrap();
        };
        assert_eq!(tokio::join!(search, write).0, Ok(Vec::new()));
        assert_eq!(*store.recall("s", "k").await.unwrap().unwrap().value, 1);
    }
}
