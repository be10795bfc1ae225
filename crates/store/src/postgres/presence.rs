//! This process among the others: it renews its lease, sees who else is there, and buries the dead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, timeout};

use super::db::Db;
use super::pokes::Pokes;
use super::sql::{Connections, Sql};
use super::wire::params;
use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::{Error, Node, Result, Topic, lock};

const BEAT: Duration = Duration::from_millis(200);
/// How long a process must be seen dead before its runs are taken: it may only be reconnecting.
const GRACE: Duration = Duration::from_secs(1);
/// How long a process that ends tries to say so.
const FAREWELL: Duration = Duration::from_secs(1);
/// A process that was lost is still listed for so many microseconds.
const LOST_LISTED_FOR: i64 = 3_600_000_000;

pub(super) const NODES: &str = "WITH alive AS MATERIALIZED (SELECT id FROM living)
    SELECT *, id IN (SELECT id FROM alive) AS is_alive FROM processes";

impl FromRow for Node {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok(Self {
            id: row.field("id")?,
            host: row.field("host")?,
            pid: row.field("pid")?,
            started: row.field("started")?,
            heard: row.field("heard")?,
            life: row.field("life")?,
            is_alive: row.field("is_alive")?,
            about: row.field("about")?,
        })
    }
}

/// The last renewal of the lease.
#[derive(Clone, Copy)]
struct LeaseRenewal {
    sent: Instant,
    life: u64,
}

pub(super) struct Presence {
    db: Arc<Db>,
    pokes: Arc<Pokes>,
    /// It has a connection of its own, so that no other work keeps it waiting.
    connection: Connections,
    lease: Duration,
    /// The task that renews the lease.
    enrolled: OnceCell<JoinHandle<()>>,
    pub(super) swarms: Mutex<Vec<String>>,
    pub(super) about: Mutex<Option<String>>,
    pulse: watch::Sender<Option<LeaseRenewal>>,
    /// Why the last renewal failed, if it did.
    outage: Mutex<Option<Error>>,
    /// The processes that have not been buried, as of the last renewal.
    pub(super) roll: watch::Sender<Arc<[Node]>>,
}

impl Presence {
    pub(super) fn new(
        db: Arc<Db>,
        pokes: Arc<Pokes>,
        connection: Connections,
        lease: Duration,
    ) -> Self {
        let (enrolled, swarms, about, pulse, outage, roll) = Default::default();
        Self { db, pokes, connection, lease, enrolled, swarms, about, pulse, outage, roll }
    }

    /// Has the process hold a lease from now on. Returns the life that it is in.
    pub(super) async fn enrol(self: &Arc<Self>) -> Result<u64> {
        let begin = async {
            let sql = self.attach().await?;
            // What an earlier command left is free at once. A node may only be reconnecting.
            let is_over = |node: &&Node| !node.is_alive && node.about.is_none();
            for dead in self.beat(&sql).await?.iter().filter(is_over) {
                sql.bury(&dead.id).await?;
            }
            sql.sweep().await?;
            self.db.patience.get_or_init(Default::default);
            Ok(self.db.runtime.spawn(self.clone().live(sql)))
        };
        let begun = self.enrolled.get_or_try_init(|| begin).await;
        begun.map_err(|fault| self.db.explain(fault))?;
        Ok(self.pulse.borrow().map_or(0, |pulse| pulse.life))
    }

    /// Leaves no trace of a process that ends in good order.
    pub(super) async fn leave(self: Arc<Self>) {
        if let Some(beating) = self.enrolled.get() {
            beating.abort();
        } else if !self.db.has_written() {
            return;
        }
        let leave = "WITH r AS (UPDATE runs SET owner = NULL WHERE owner = $1),
                          s AS (DELETE FROM seats WHERE process = $1),
                          m AS (DELETE FROM mail WHERE recipient = $1),
                          c AS (DELETE FROM receipts WHERE process = $1)
                     DELETE FROM processes WHERE id = $1";
        let leave =
            async { self.db.connections.get().await?.change(leave, params![self.db.me]).await };
        let _ = timeout(FAREWELL, leave).await;
    }

    /// Waits until no one can have buried this process since it last heard, and returns its life.
    pub(super) async fn steady(&self) -> u64 {
        let is_fresh = |latest: &Option<LeaseRenewal>| {
            latest.is_some_and(|pulse| pulse.sent.elapsed() < self.lease.min(GRACE))
        };
        let mut pulses = self.pulse.subscribe();
        let fresh = pulses.wait_for(is_fresh).await.ok().and_then(|pulse| *pulse);
        fresh.map_or(0, |pulse| pulse.life)
    }

    pub(super) fn outage(&self) -> Option<Error> {
        let silence = self
            .pulse
            .borrow()
            .map(|pulse| pulse.sent.elapsed())
            .filter(|silence| *silence > 5 * GRACE);
        let silent = |silence: Duration| {
            self.db.unavailable(format!("it has not answered for {} s", silence.as_secs()))
        };
        lock(&self.outage).clone().or(silence.map(silent))
    }

    async fn attach(&self) -> Fallible<Sql> {
        let sql = self.connection.get().await?;
        sql.spoil(true);
        // A renewal need not wait for the disk: after a crash, every lease starts anew.
        let listen = format!("SET synchronous_commit = off; LISTEN skep_{}", self.db.me);
        sql.batch_execute(&listen).await?;
        Ok(sql)
    }

    /// Renews the lease, and gives the life that the process is in.
    pub(super) async fn renew(&self, sql: &Sql) -> Fallible<u64> {
        let renew = "INSERT INTO processes (id, host, pid, started, heard, lease, swarms, about)
                     VALUES ($1::text, $2, $3, micros(), micros(), $4, $5, $6)
                     ON CONFLICT (id) DO UPDATE SET heard = micros(), is_gone = false, swarms = $5, about = $6
                     RETURNING life";
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (swarms, about) = (lock(&self.swarms).clone(), lock(&self.about).clone());
        let (me, pid, lease) = (&self.db.me, std::process::id(), self.lease.as_micros() as u64);
        sql.one(renew, params![me, host, pid, lease, swarms, about]).await
    }

    async fn beat(&self, sql: &Sql) -> Fallible<Arc<[Node]>> {
        let (sent, life) = (Instant::now(), self.renew(sql).await?);
        let roll: Arc<[_]> = sql.all(&format!("{NODES} WHERE NOT is_gone"), &[]).await?.into();
        self.roll.send_replace(roll.clone());
        if self
            .pulse
            .send_replace(Some(LeaseRenewal { sent, life }))
            .is_some_and(|earlier| earlier.life != life)
        {
            tracing::warn!("this process was taken for dead, and others have its runs; it goes on");
        }
        Ok(roll)
    }

    async fn live(self: Arc<Self>, sql: Sql) {
        let mut ticks = tokio::time::interval(BEAT.min(self.lease / 3));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut sql, mut detector) = (Some(sql), FailureDetector::default());
        loop {
            ticks.tick().await;
            let round = async {
                let attached = match sql.take() {
                    Some(sql) => sql,
                    None => self.attach().await?,
                };
                let roll = self.beat(&attached).await?;
                if detector.tend(&attached, &roll, self.lease).await? {
                    self.pokes.announce([Topic::Orphans]);
                }
                sql = Some(attached);
                Ok(())
            };
            let silent = |_| Err("it does not answer".into());
            let outcome = timeout(self.lease.max(5 * GRACE), round).await.unwrap_or_else(silent);
            let outage = outcome.err().map(|fault| self.db.explain(fault));
            match (std::mem::replace(&mut *lock(&self.outage), outage.clone()), outage) {
                (None, Some(why)) => tracing::warn!("waiting for the database: {why}"),
                (Some(_), None) => tracing::warn!("the database is back"),
                _ => {}
            }
        }
    }
}

/// Decides when another process is to be buried.
#[derive(Default)]
struct FailureDetector {
    last: Option<Instant>,
    /// After a gap in its own beats, the others may have been cut off as well.
    truce: Option<Instant>,
    /// This says since when each process has seemed dead.
    suspects: HashMap<String, Instant>,
    swept: Option<Instant>,
}

impl FailureDetector {
    /// Says whether it has buried any.
    async fn tend(&mut self, sql: &Sql, roll: &[Node], lease: Duration) -> Fallible<bool> {
        let (now, mut has_buried) = (Instant::now(), false);
        if self.last.replace(now).is_some_and(|last| now - last > lease.min(GRACE)) {
            self.truce = Some(now + lease);
        }
        self.suspects.retain(|id, _| roll.iter().any(|node| node.id == *id && !node.is_alive));
        for dead in roll.iter().filter(|node| !node.is_alive) {
            let since = *self.suspects.entry(dead.id.clone()).or_insert(now);
            if now - since >= GRACE && self.truce.is_none_or(|until| now >= until) {
                sql.bury(&dead.id).await?;
                (self.swept, has_buried) = (None, true);
                if dead.about.is_some() {
                    tracing::warn!(
                        "the node {} on {} is lost; the others take its runs over",
                        dead.id,
                        dead.host
                    );
                }
            }
        }
        if self.swept.is_none_or(|swept| now - swept >= GRACE) {
            self.swept = Some(now);
            sql.sweep().await?;
        }
        Ok(has_buried)
    }
}

impl Sql {
    /// Ends a process's lease unless it is alive, and its connections with whatever they have locked.
    pub(super) async fn bury(&self, process: &str) -> Fallible<()> {
        let bury = "WITH dead AS (UPDATE processes SET is_gone = true, life = life + 1
                                  WHERE id = $1 AND NOT is_gone AND id NOT IN (SELECT id FROM living) RETURNING id),
                    freed AS (DELETE FROM seats WHERE process IN (SELECT id FROM dead))
                    SELECT pg_terminate_backend(pid) FROM dead, pg_stat_activity
                    WHERE application_name = 'skep:' || id AND usename = current_user AND pid <> pg_backend_pid()";
        self.change(bury, params![process]).await.map(drop)
    }

    /// Frees what is held in an earlier life. It never waits, and finds next time what is locked now.
    async fn sweep(&self) -> Fallible<()> {
        let sweep = "WITH gone AS MATERIALIZED (SELECT id, heard FROM processes WHERE is_gone FOR UPDATE SKIP LOCKED),
            r AS (UPDATE runs SET owner = NULL WHERE number = ANY(ARRAY(
                      SELECT number FROM runs WHERE owner = ANY(ARRAY(SELECT id FROM gone)) FOR UPDATE SKIP LOCKED))),
            s AS (DELETE FROM seats USING gone WHERE process = id),
            m AS (DELETE FROM mail USING gone WHERE recipient = id),
            p AS (DELETE FROM processes USING gone WHERE processes.id = gone.id AND gone.heard < micros() - $1)
            DELETE FROM receipts USING gone WHERE process = id AND heard < micros() - $1";
        self.change(sweep, params![LOST_LISTED_FOR]).await.map(drop)
    }
}
