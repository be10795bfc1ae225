//! The thread that owns the connection. It does everything that is waiting in one transaction,
//! which is what makes a group commit, renews this process's leases, and is the backstop of its pokes.

use std::any::Any;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Instant;

use tokio::sync::oneshot;

use super::open::{Db, LONG_LOG, explain};
use super::space_reserve;
use crate::error::Fallible;
use crate::feed::BACKSTOP;
use crate::{Error, Result};

const MAX_GROUP: usize = 1024;
/// A process that commits this many calls at once is busy enough for a long log.
const BUSY_GROUP: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    /// The work is done outside any transaction.
    Alone,
}

/// The result of a job. Its type is erased, so that all but the job's own work is compiled once.
type Answer = Box<dyn Any + Send>;
type Work = Box<dyn FnOnce(&Db) -> Fallible<Answer> + Send>;

struct QueuedCall {
    access: Access,
    work: Work,
    caller: oneshot::Sender<Result<Answer>>,
}

pub(super) struct Thread {
    /// Each caller waits for its answer, so the queue is no longer than the number of callers.
    jobs: Option<mpsc::Sender<QueuedCall>>,
    handle: Option<JoinHandle<()>>,
    path: PathBuf,
}

impl Thread {
    pub(super) fn start(db: Db) -> Result<Self> {
        let path = db.path.clone();
        let (jobs, queue) = mpsc::channel();
        let handle = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(&db, &queue))
            .map_err(|error| explain(error.into(), &path))?;
        Ok(Self { jobs: Some(jobs), handle: Some(handle), path })
    }

    pub(super) fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Fallible<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.call(Access::Read, erase(work))
    }

    pub(super) fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Fallible<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.call(Access::Write, erase(work))
    }

    /// Does work outside any transaction.
    pub(super) fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Fallible<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.call(Access::Alone, erase(work))
    }

    async fn call<T: 'static>(&self, access: Access, work: Work) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(QueuedCall { access, work, caller });
        }
        let gone = || Error::Unavailable {
            store: self.path.display().to_string(),
            why: "its thread ended".into(),
        };
        Ok(*answer.await.map_err(|_| gone())??.downcast().expect("it is what the work returned"))
    }
}

fn erase<T: Send + 'static>(work: impl FnOnce(&Db) -> Fallible<T> + Send + 'static) -> Work {
    Box::new(|db| Ok(Box::new(work(db)?)))
}

impl Drop for Thread {
    /// Waits for the connection to close, which folds the write-ahead log into the file.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

fn serve(db: &Db, queue: &mpsc::Receiver<QueuedCall>) {
    let renewal_period = db.lease / 3;
    let (mut renewal, mut backstop) = (Instant::now() + renewal_period, Instant::now() + BACKSTOP);
    let mut is_busy = false;
    loop {
        if Instant::now() >= backstop {
            catch_up(db);
            backstop = Instant::now() + BACKSTOP;
        }
        if Instant::now() >= renewal {
            // If this fails, the lease may lapse, and fencing keeps that safe.
            if let Err(fault) = db.renew() {
                tracing::warn!("cannot renew the leases: {}", explain(fault, &db.path));
            }
            renewal = Instant::now() + renewal_period;
        }
        let first = match queue
            .recv_timeout(renewal.min(backstop).saturating_duration_since(Instant::now()))
        {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return space_reserve::keep(&db.path),
        };
        let mut writes = Vec::new();
        for job in std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP) {
            match job.access {
                Access::Write => writes.push(job),
                Access::Read | Access::Alone => run_group(db, job.access, vec![job]),
            }
        }
        if !is_busy && writes.len() >= BUSY_GROUP {
            is_busy = db.sql.pragma_update(None, "wal_autocheckpoint", LONG_LOG).is_ok();
        }
        if !writes.is_empty() {
            run_group(db, Access::Write, writes);
        }
    }
}

/// Makes up for pokes that were lost, and for releases that failed.
fn catch_up(db: &Db) {
    db.unreleased.borrow_mut().retain(|lease| db.release(lease, 0).is_err());
    announce(db, true);
    if db.pokes.feed.is_watched() {
        db.pokes.feed.wake_all_but(&db.settled_runs().unwrap_or_default());
        space_reserve::keep(&db.path);
    }
}

fn announce(db: &Db, is_committed: bool) {
    let mut topics = db.changed.take();
    if is_committed && !topics.is_empty() {
        topics.dedup();
        db.pokes.announce(&topics);
    }
}

fn run_group(db: &Db, access: Access, jobs: Vec<QueuedCall>) {
    let begin = match access {
        Access::Read => Some("BEGIN"),
        Access::Write => Some("BEGIN IMMEDIATE"),
        Access::Alone => None,
    };
    let (works, callers): (Vec<_>, Vec<_>) =
        jobs.into_iter().map(|job| (job.work, job.caller)).unzip();
    let transaction = || -> Fallible<Vec<Result<Answer>>> {
        begin.map(|begin| db.execute(begin, [])).transpose()?;
        let mut answers = Vec::new();
        for work in works {
            // A job that is refused has written nothing, so the transaction stands.
            answers.push(match work(db) {
                Ok(answer) => Ok(answer),
                Err(fault) => Err(*fault.downcast::<Error>()?),
            });
        }
        begin.map(|_| db.execute("COMMIT", [])).transpose()?;
        Ok(answers)
    };
    let fate = transaction().map_err(|fault| explain(fault, &db.path));
    if !db.sql.is_autocommit() {
        let _ = db.execute("ROLLBACK", []);
    }
    let is_committed = fate.is_ok();
    if access == Access::Write {
        db.write_failure.replace(fate.as_ref().err().cloned());
    }
    let answers = fate.unwrap_or_else(|error| callers.iter().map(|_| Err(error.clone())).collect());
    for (caller, answer) in callers.into_iter().zip(answers) {
        let _ = caller.send(answer);
    }
    announce(db, is_committed);
}
