//! The thread that owns the connection. It does everything that is waiting in one transaction,
//! which is what makes a group commit, renews this process's leases, and is the backstop of its pokes.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Instant;

use tokio::sync::oneshot;

use super::open::{Attempt, Db, Fault, LONG_LOG};
use super::space_reserve;
use crate::feed::BACKSTOP;
use crate::{Error, Result};

const MAX_GROUP: usize = 1024;
/// A process that commits this many calls at once is busy enough for a long log.
const BUSY_GROUP: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// Outside any transaction.
    Alone,
}

/// A call, with its result's type erased.
trait ErasedCall: Send {
    fn run(&mut self, db: &Db) -> Attempt<()>;
    /// Tells the caller, once the fate of the transaction is known.
    fn answer(self: Box<Self>, transaction: Result<()>);
}

struct Call<F, T> {
    work: Option<F>,
    outcome: Option<Result<T>>,
    caller: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&Db) -> Attempt<T> + Send> ErasedCall for Call<F, T> {
    fn run(&mut self, db: &Db) -> Attempt<()> {
        self.outcome = match self.work.take().map(|work| work(db)).transpose() {
            Ok(value) => value.map(Ok),
            Err(Fault::Refused(error)) => Some(Err(error)),
            Err(broken) => return Err(broken),
        };
        Ok(())
    }

    fn answer(self: Box<Self>, transaction: Result<()>) {
        let Self { outcome, caller, .. } = *self;
        if let Some(outcome) = transaction.map_or_else(|error| Some(Err(error)), |()| outcome) {
            let _ = caller.send(outcome);
        }
    }
}

pub(super) struct Thread {
    /// Each caller waits for its answer, so the queue is no longer than the number of callers.
    jobs: Option<mpsc::Sender<(Access, Box<dyn ErasedCall>)>>,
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
            .map_err(|error| Fault::from(error).explain(&path))?;
        Ok(Self { jobs: Some(jobs), handle: Some(handle), path })
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Db) -> Attempt<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send((access, Box::new(Call { work: Some(work), outcome: None, caller })));
        }
        let gone = || Error::Unavailable {
            store: self.path.display().to_string(),
            why: "its thread ended".into(),
        };
        answer.await.map_err(|_| gone())?
    }
}

impl Drop for Thread {
    /// Waits for the connection to close, which folds the write-ahead log into the file.
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.handle.take().map(JoinHandle::join);
    }
}

fn serve(db: &Db, queue: &mpsc::Receiver<(Access, Box<dyn ErasedCall>)>) {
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
                tracing::warn!("cannot renew the leases: {}", fault.explain(&db.path));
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
        for (access, job) in std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP) {
            match access {
                Access::Write => writes.push(job),
                Access::Read | Access::Alone => run_group(db, access, vec![job]),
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

fn run_group(db: &Db, access: Access, mut jobs: Vec<Box<dyn ErasedCall>>) {
    let begin = match access {
        Access::Read => Some("BEGIN"),
        Access::Write => Some("BEGIN IMMEDIATE"),
        Access::Alone => None,
    };
    let mut transaction = || {
        begin.map(|begin| db.execute(begin, [])).transpose()?;
        jobs.iter_mut().try_for_each(|job| job.run(db))?;
        begin.map(|_| db.execute("COMMIT", [])).transpose().map(drop)
    };
    let fate = transaction().map_err(|fault| fault.explain(&db.path));
    if !db.sql.is_autocommit() {
        let _ = db.execute("ROLLBACK", []);
    }
    if access == Access::Write {
        db.write_failure.replace(fate.clone().err());
    }
    for job in jobs {
        job.answer(fate.clone());
    }
    announce(db, fate.is_ok());
}
