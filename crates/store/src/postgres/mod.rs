//! The store in a PostgreSQL database, for the processes of many machines.

mod address;
mod archive;
mod cluster;
mod db;
mod fault;
mod journal;
mod memories;
mod open;
mod pokes;
mod presence;
mod queues;
mod runs;
mod search;
mod service;
mod spaces;
mod sql;
mod wire;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::{Journals, Spaces};
use async_trait::async_trait;
use jiff::Timestamp;
use skep_protocol::{Data, Entry, Key, Refusal, Taint};
use tokio::sync::{Notify, oneshot};

pub use self::address::{Address, explain};
use self::db::{Batcher, Db};
use self::pokes::Pokes;
use self::presence::Presence;
use self::sql::{Dialler, Sql};
use crate::{
    Cached, Cluster, Commit, Delivery, Edit, Error, Lease, NewRun, Note, Result, RunFilter, RunId,
    RunInfo, Store, Topic, Version, Watch, Write,
};

/// A [`Store`] in the schema `skep`. Once the process owns a run or serves, every call waits out an
/// outage of the database.
pub struct Postgres {
    db: Arc<Db>,
    presence: Arc<Presence>,
    pokes: Arc<Pokes>,
    bell: Arc<Notify>,
    births: Batcher<NewRun, Lease>,
    commits: Batcher<(Lease, Commit), ()>,
    /// Each says whether its run can go on.
    releases: Batcher<(Lease, u64), bool>,
    checks: Batcher<Lease, ()>,
    notes: Batcher<(RunId, u64), Vec<Note>>,
    writes: Batcher<(String, Write), Result<u64, Refusal>>,
    deliveries: Batcher<Vec<Delivery>, Vec<Vec<bool>>>,
    /// It keeps the lease however busy the rest of the process is, and ends when told.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A [`Batcher`] that does `$work` with `$inputs`, in a `read` or a `write`.
macro_rules! batcher {
    ($db:ident.$access:ident(|$sql:ident, $inputs:ident| $work:expr)) => {
        Batcher::new(&$db, |$db, inputs: Vec<_>| async move {
            let ($db, $inputs) = (&$db, &inputs[..]);
            $db.$access(|$sql| async move { $work }).await
        })
    };
}

impl Postgres {
    /// Connects, and makes or upgrades the tables if need be. The runs of a process that has not been
    /// heard from for `lease` may be taken over.
    pub fn open(address: Address, lease: Duration) -> Result<Self> {
        let name = address.to_string();
        let failed =
            |why: &dyn ToString| Error::Unavailable { store: name.clone(), why: why.to_string() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|why| failed(&why))?;
        let me = uuid::Uuid::new_v4().simple().to_string()[20..].to_owned();
        let dialler = Dialler::new(address, &me, lease, runtime.handle().clone());
        let db = Arc::new(Db::new(name.clone(), me, &dialler, runtime.handle().clone()));
        let pokes = Pokes::start(db.clone(), dialler.feed.clone(), dialler.pool(1));
        let presence = Arc::new(Presence::new(db.clone(), pokes.clone(), dialler.pool(1), lease));

        let ((stop, stopped), (tell, opened)) = (oneshot::channel(), std::sync::mpsc::channel());
        let life = {
            let (db, presence, pokes) = (db.clone(), presence.clone(), pokes.clone());
            async move {
                let name = &db.name;
                let _ = tell.send(db.read(|sql| async move { sql.migrate(name).await }).await);
                let _ = stopped.await;
                presence.leave().await;
                pokes.flush().await;
            }
        };
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            runtime.block_on(life);
            runtime.shutdown_background();
        });
        let thread = Some((stop, thread.map_err(|why| failed(&why))?));
        opened.recv().map_err(|why| failed(&why))??;
        Ok(Self {
            births: batcher!(db.write(|sql, births| sql.create(&db.me, births).await)),
            commits: batcher!(db.write(|sql, commits| sql.commit(commits).await)),
            releases: batcher!(db.write(|sql, leases| sql.release(leases).await)),
            checks: batcher!(db.read(|sql, leases| sql.verify(leases).await)),
            notes: batcher!(db.read(|sql, asked| sql.notes(asked).await)),
            writes: batcher!(db.write(|sql, writes| sql.write(writes).await)),
            deliveries: batcher!(db.write(|sql, calls| sql.enqueue(calls).await)),
            bell: dialler.bell,
            db,
            presence,
            pokes,
            thread,
        })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Commit {
    fn bytes(&self) -> usize {
        self.records.iter().map(String::len).sum()
    }
}

#[async_trait]
impl Store for Postgres {
    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn watch(&self, topic: Topic) -> Watch {
        self.pokes.watch(topic)
    }

    /// The renewal of the lease is a write, five times a second.
    async fn check_health(&self) -> Result<()> {
        self.presence.outage().map_or(Ok(()), Err)?;
        self.runs(RunFilter { limit: 1, ..RunFilter::default() }).await.map(drop)
    }
}

#[async_trait]
impl Journals for Postgres {
    async fn create(&self, new: NewRun) -> Result<Lease> {
        let (life, bytes) = (self.presence.enrol().await?, new.first.bytes());
        let topics = Topic::of_commit(&new.id, &new.first);
        let lease = self.births.call(new, bytes).await?;
        self.pokes.announce(topics);
        Ok(Lease { life, ..lease })
    }

    async fn claim(&self, id: &RunId) -> Result<Lease> {
        let life = self.presence.enrol().await?;
        let lease = self.db.write(|sql| async move { sql.claim(&self.db.me, id).await }).await?;
        self.pokes.announce(Topic::of_claim(id));
        Ok(Lease { life, ..lease })
    }

    async fn verify(&self, lease: &Lease) -> Result<()> {
        self.checks.call(lease.clone(), 0).await
    }

    async fn commit(&self, lease: &Lease, commit: Commit) -> Result<()> {
        let (bytes, topics) = (commit.bytes(), Topic::of_commit(&lease.run, &commit));
        self.commits.call((lease.clone(), commit), bytes).await?;
        self.pokes.announce(topics);
        Ok(())
    }

    async fn release(&self, lease: &Lease, heard: u64) -> Result<()> {
        let can_go_on = self.releases.call((lease.clone(), heard), 0).await?;
        self.pokes.announce(Topic::of_release(&lease.run, can_go_on));
        Ok(())
    }

    async fn run(&self, id: &RunId) -> Result<RunInfo> {
        self.db.read(|sql| async move { sql.run(id).await }).await
    }

    async fn runs(&self, filter: RunFilter) -> Result<Vec<RunInfo>> {
        let filter = &filter;
        self.db.read(|sql| async move { sql.runs(filter).await }).await
    }

    async fn journal(&self, id: &RunId, from: u64) -> Result<Vec<String>> {
        self.db.read(|sql| async move { sql.journal(id, from).await }).await
    }

    async fn rewrite(&self, id: &RunId, edit: Arc<Edit>) -> Result<()> {
        let edit = &edit;
        self.db.write(|sql| async move { sql.rewrite(id, &**edit).await }).await
    }

    async fn post(&self, id: &RunId, topic: &str, body: String) -> Result<()> {
        let body = &body;
        self.db.write(|sql| async move { sql.post(id, topic, body).await }).await?;
        self.pokes.announce(Topic::of_note(id));
        Ok(())
    }

    async fn notes(&self, id: &RunId, after: u64) -> Result<Vec<Note>> {
        self.notes.call((id.clone(), after), 0).await
    }

    async fn prune(&self, before: Timestamp) -> Result<u64> {
        let mut total = 0;
        while let pruned @ 1.. =
            self.db.write(|sql| async move { sql.prune_some(before).await }).await?
        {
            total += pruned;
        }
        if total > 0 {
            self.db.write(|sql| async move { sql.drop_commons().await }).await?;
        }
        let tidy = |sql: Sql| async move {
            sql.drop_cached(before).await?;
            sql.forget_expired().await
        };
        self.db.write(tidy).await.map(|()| total)
    }
}

#[async_trait]
impl Spaces for Postgres {
    async fn get(&self, space: &str, key: &Key) -> Result<Entry> {
        self.db.read(|sql| async move { sql.get(space, key).await }).await
    }

    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>> {
        let after = after.map_or("", Key::as_str);
        self.db.read(|sql| async move { sql.list(space, prefix, after).await }).await
    }

    async fn write(&self, space: &str, write: Write) -> Result<Result<u64, Refusal>> {
        self.writes
            .call((space.into(), write), 0)
            .await
            .inspect(|_| self.pokes.announce([Topic::Spaces]))
    }

    async fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Result<Vec<Version>> {
        self.db.read(|sql| async move { sql.history(space, key, after).await }).await
    }

    async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Version>> {
        self.db.read(|sql| async move { sql.latest(space, key, before, limit).await }).await
    }

    async fn spaces(&self) -> Result<Vec<String>> {
        self.db.read(|sql| async move { sql.distinct("snapshots", "space").await }).await
    }

    async fn position(&self, space: &str) -> Result<u64> {
        self.db.read(|sql| async move { sql.position(space).await }).await
    }

    async fn keep(
        &self,
        space: &str,
        name: &str,
        value: Data,
        private: Option<Taint>,
    ) -> Result<()> {
        let (value, private) = (&value, private.as_ref());
        self.db.write(|sql| async move { sql.keep(space, name, value, private).await }).await
    }

    async fn recall(&self, space: &str, name: &str) -> Result<Option<Cached>> {
        self.db.read(|sql| async move { sql.recall(space, name).await }).await
    }
}
