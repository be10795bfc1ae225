//! The thread that owns the connection. It does everything that is waiting in one transaction,
//! which is what makes a group commit, and it renews this process's leases.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Instant;

use tokio::sync::oneshot;

use super::open::{Attempt, Db, Fault, LONG_LOG};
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
trait Job: Send {
    fn run(&mut self, db: &Db) -> Attempt<()>;
    /// Tells the caller, once the fate of the transaction is known.
    fn answer(self: Box<Self>, transaction: Result<()>);
}

struct Call<F, T> {
    work: Option<F>,
    outcome: Option<Result<T>>,
    caller: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&Db) -> Attempt<T> + Send> Job for Call<F, T> {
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
    jobs: Option<mpsc::Sender<(Access, Box<dyn Job>)>>,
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

fn serve(db: &Db, queue: &mpsc::Receiver<(Access, Box<dyn Job>)>) {
    let period = db.lease / 3;
    let (mut renewed, mut is_busy) = (Instant::now(), false);
    loop {
        if renewed.elapsed() >= period {
            // If this fails, the lease may lapse, and fencing keeps that safe.
            let _ = db.renew();
            renewed = Instant::now();
        }
        let first = match queue.recv_timeout(period.saturating_sub(renewed.elapsed())) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut writes = Vec::new();
        for (access, job) in std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP) {
            match access {
                Access::Write => writes.push(job),
                Access::Read => run_group(db, Some("BEGIN"), vec![job]),
                Access::Alone => run_group(db, None, vec![job]),
            }
        }
        if !is_busy && writes.len() >= BUSY_GROUP {
            is_busy = db.sql.pragma_update(None, "wal_autocheckpoint", LONG_LOG).is_ok();
        }
        if !writes.is_empty() {
            run_group(db, Some("BEGIN IMMEDIATE"), writes);
        }
    }
}

fn run_group(db: &Db, begin: Option<&str>, mut jobs: Vec<Box<dyn Job>>) {
    let mut transaction = || {
        begin.map(|begin| db.execute(begin, [])).transpose()?;
        jobs.iter_mut().try_for_each(|job| job.run(db))?;
        begin.map(|_| db.execute("COMMIT", [])).transpose().map(drop)
    };
    let fate = transaction().map_err(|fault| fault.explain(&db.path));
    if !db.sql.is_autocommit() {
        let _ = db.execute("ROLLBACK", []);
    }
    jobs.into_iter().for_each(|job| job.answer(fate.clone()));
}
