//! The store in one SQLite file, for the processes of one machine.

mod archive;

mod journal;
mod memories;

mod open;
mod owner;
mod pokes;
mod queues;
mod runs;
mod search;
mod service;
mod space_reserve;
mod spaces;
mod thread;
mod waits;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;

use self::open::Db;
use self::pokes::Pokes;
use self::thread::Thread;
use crate::error::Fallible;
use crate::{Error, Result, Store, Topic, Watch};

/// A [`Store`] on SQLite, in WAL mode at `synchronous=FULL`.
pub struct Sqlite {
    /// A read that may go through a whole table has one of these connections, and so holds no commit
    /// up. The second is for searches of memory and exports, which take longest.
    lister: OnceLock<Thread>,
    scanner: OnceLock<Thread>,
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
            lister: OnceLock::new(),
            scanner: OnceLock::new(),
            thread: Thread::start(db)?,
            pokes,
            folder: folder.into(),
        })
    }

    fn reader<'a>(&self, slot: &'a OnceLock<Thread>) -> Result<&'a Thread> {
        if let Some(reader) = slot.get() {
            return Ok(reader);
        }
        // It owns no run, so it has no lease to renew.
        let reader = Thread::start(open::database(&self.folder, Duration::from_hours(24))?)?;
        Ok(slot.get_or_init(|| reader))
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

    fn whisper(&self, topic: Topic, line: String) {
        self.pokes.announce(&[Topic::Whisper(topic.into(), line)]);
    }

    async fn check_health(&self) -> Result<()> {
        let has_failed = |db: &Db| -> Fallible<bool> {
            if space_reserve::is_disk_full(&db.path) {
                return Err(Error::Full(db.path.clone()).into());
            }
            db.exists("SELECT 1 FROM runs LIMIT 1", [])?;
            Ok(db.write_failure.borrow().is_some())
        };
        match self.thread.read(has_failed).await? {
            true => self.thread.write(Db::touch).await,
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::mpsc;

    use futures::future::join_all;
    use serde_json::Value;
    use skep_protocol::Data;

    use super::*;
    use crate::{Archive, Journals, RunFilter, Spaces, Write, Writer};

    fn open() -> (tempfile::TempDir, Sqlite) {
        let home = tempfile::tempdir().unwrap();
        let store = Sqlite::open(home.path(), Duration::from_secs(15)).unwrap();
        (home, store)
    }

    /// Keeps a thread busy until what it returns is dropped.
    async fn occupy(thread: &Thread) -> mpsc::Sender<()> {
        let (began, has_begun) = tokio::sync::oneshot::channel();
        let (finish, may_finish) = mpsc::channel();
        let busy = thread.read(move |db| {
            db.exists("SELECT 1 FROM runs", [])?;
            began.send(()).unwrap();
            Ok(may_finish.recv().is_ok())
        });
        tokio::select! {
            _ = busy => unreachable!("it waits to be told"),
            _ = has_begun => finish,
        }
    }

    #[tokio::test]
    async fn a_write_is_committed_while_a_search_is_under_way() {
        let (_home, store) = open();
        let _searching = occupy(store.reader(&store.scanner).unwrap()).await;
        assert_eq!(
            store.runs(RunFilter { limit: 9, ..RunFilter::default() }).await.unwrap().len(),
            0
        );
        store.keep("s", "k", Data::new(1.into()), None).await.unwrap();
        assert_eq!(*store.recall("s", "k").await.unwrap().unwrap().value, 1);
    }

    #[tokio::test]
    async fn a_listing_and_an_export_stay_off_the_connection_that_commits() {
        let (_home, store) = open();
        let _committing = occupy(&store.thread).await;
        let search = RunFilter { containing: Some("x".into()), limit: 9, ..RunFilter::default() };
        let export = Writer::new(io::sink(), Value::Null).unwrap();
        let both = async { (store.runs(search).await, store.export(export).await) };
        let outcomes = tokio::time::timeout(Duration::from_secs(20), both).await;
        assert_eq!(outcomes, Ok((Ok(Vec::new()), Ok(0))));
    }

    #[tokio::test]
    async fn shared_writes_that_wait_together_are_one_commit() {
        let (home, store) = open();
        let busy = occupy(&store.thread).await;
        let log_bytes = || home.path().join("skep.db-wal").metadata().unwrap().len();
        let before = log_bytes();
        let append = |item: u32| {
            let update = serde_json::json!({ "key": "k", "append": item });
            let updates = vec![serde_json::from_value(update).unwrap()];
            store.write("s", Write { updates, ..Write::default() })
        };
        let mut writes = join_all((0..20).map(append));
        assert!(futures::poll!(&mut writes).is_pending());
        let watcher = rusqlite::Connection::open(home.path().join(open::FILE)).unwrap();
        watcher.execute_batch("BEGIN; SELECT count(*) FROM changes").unwrap();
        drop(busy);
        assert_eq!(writes.await, Vec::from_iter((1..=20).map(|version| Ok(Ok(version)))));
        // The open read keeps the log from being reused, and each commit would add several pages.
        assert!(log_bytes() - before < 20 * 4096, "{before} to {}", log_bytes());
    }
}
