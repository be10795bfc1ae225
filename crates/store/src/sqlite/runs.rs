//! Runs and their leases.

use std::collections::HashSet;

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::open::{Attempt, Db, Fault, now, text, time};
use crate::run::span;
use crate::{Commit, Common, Error, Lease, NewRun, RunFilter, RunId, RunInfo, Status, Topic};

impl Db {
    pub(super) fn create(&self, new: NewRun) -> Attempt<Lease> {
        let NewRun { id: run, swarm, thread, first, common, events } = new;
        self.check_ready(&events)?;
        let insert = "INSERT INTO runs (id, swarm, status, started, updated, epoch, owner, lease_until, common, thread)
                      VALUES (?1, ?2, ?3, ?4, ?4, 1, ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING";
        let (status, owner, digest) = (
            first.status.to_string(),
            self.owners.enrol()?,
            common.as_ref().map(|common| &common.digest),
        );
        if self.execute(
            insert,
            params![run.0, swarm, status, now(), owner, self.lease_end(), digest, thread],
        )? == 0
        {
            return Err(Fault::Refused(Error::RunExists(run)));
        }
        let lease = Lease::new(run, self.sql.last_insert_rowid(), 1);
        if let Some(Common { digest, json }) = &common
            && self
                .first("SELECT 1 FROM commons WHERE digest = ?1", [digest], |_| Ok(()))?
                .is_none()
        {
            self.execute("INSERT INTO commons VALUES (?1, ?2)", params![digest, &**json])?;
        }
        for event in &events {
            self.hand_over(*event, lease.number, events.len() > 1)?;
        }
        self.commit(&lease, &first)?;
        Ok(lease)
    }

    pub(super) fn claim(&self, run: RunId) -> Attempt<Lease> {
        if let Some(pid) = self.run(&run)?.owner {
            return Err(Fault::Refused(Error::Owned { run, pid }));
        }
        let take = "UPDATE runs SET owner = ?2, lease_until = ?3, epoch = epoch + 1 WHERE id = ?1";
        self.execute(take, params![run.0, self.owners.enrol()?, self.lease_end()])?;
        self.announce(Topic::of_claim(&run));
        self.with_run(&run, |row| {
            Ok(Lease::new(run.clone(), row.get("number")?, row.get("epoch")?))
        })
    }

    /// The run's stored status, and whether it is stored as asking, if the lease still holds.
    pub(super) fn fence(&self, lease: &Lease) -> Attempt<(Status, bool)> {
        let query =
            "SELECT status, is_asking FROM runs WHERE number = ?1 AND epoch = ?2 AND owner NOTNULL";
        self.first(query, [lease.number, lease.epoch], |row| {
            Ok((text(row, "status")?.parse()?, row.get("is_asking")?))
        })?
        .ok_or_else(|| Fault::Refused(Error::Fenced(lease.run.clone())))
    }

    pub(super) fn commit(&self, lease: &Lease, commit: &Commit) -> Attempt<()> {
        if self.fence(lease)? != (commit.status, commit.is_asking) {
            let update = "UPDATE runs SET status = ?2, updated = iif(status = ?2, updated, ?3), is_asking = ?5,
                          has_news = has_news AND NOT ?4, thread = iif(?4, NULL, thread)
                          WHERE number = ?1";
            self.execute(
                update,
                params![
                    lease.number,
                    commit.status.to_string(),
                    now(),
                    commit.status.is_final(),
                    commit.is_asking
                ],
            )?;
            if let Some(retry) = commit.batch_retry {
                self.retry_batch(lease, retry)?;
            }
            if commit.status.is_final() {
                self.retire(lease.number)?;
            }
        }
        self.announce(Topic::of_commit(&lease.run, commit));
        self.append(lease.number, &commit.records)
    }

    pub(super) fn release(&self, lease: &Lease, heard: u64) -> Attempt<()> {
        let update = "UPDATE runs SET owner = NULL,
                      has_news = has_news AND EXISTS (SELECT 1 FROM notes WHERE run = ?1 AND number > ?3)
                      WHERE number = ?1 AND epoch = ?2";
        self.execute(update, params![lease.number, lease.epoch, heard])?;
        let query = "SELECT 1 FROM runs WHERE number = ?1 AND (has_news OR status IN ('running', 'interrupted'))";
        let can_go_on = self.first(query, [lease.number], |_| Ok(()))?.is_some();
        self.announce(Topic::of_release(&lease.run, can_go_on));
        Ok(())
    }

    /// The runs that this process owns, and for which nobody has left a note.
    pub(super) fn settled_runs(&self) -> Attempt<HashSet<RunId>> {
        let query = "SELECT id FROM runs WHERE owner = ?1 AND NOT has_news";
        Ok(HashSet::from_iter(self.all(query, [self.owners.me()], |row| Ok(RunId(row.get(0)?)))?))
    }

    pub(super) fn renew(&self) -> Attempt<()> {
        if let Some(me) = self.owners.me() {
            let update = "UPDATE runs SET lease_until = ?2 WHERE owner = ?1";
            self.execute(update, params![me, self.lease_end()])?;
        }
        Ok(())
    }

    fn lease_end(&self) -> i64 {
        now().saturating_add(self.lease.as_micros().try_into().unwrap_or(i64::MAX))
    }

    fn with_run<T>(&self, id: &RunId, read: impl FnOnce(&Row<'_>) -> Attempt<T>) -> Attempt<T> {
        self.first("SELECT * FROM runs WHERE id = ?1", [&id.0], read)?
            .ok_or_else(|| Fault::Refused(Error::NoSuchRun(id.clone())))
    }

    pub(super) fn number(&self, id: &RunId) -> Attempt<i64> {
        self.with_run(id, |row| Ok(row.get("number")?))
    }

    pub(super) fn run(&self, id: &RunId) -> Attempt<RunInfo> {
        self.with_run(id, |row| self.info(row))
    }

    pub(super) fn runs(&self, filter: &RunFilter) -> Attempt<Vec<RunInfo>> {
        let mut runs =
            if filter.swarms.is_empty() { self.runs_of(None, filter)? } else { Vec::new() };
        for swarm in &filter.swarms {
            runs.extend(self.runs_of(Some(swarm), filter)?);
        }
        runs.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
        Ok(runs.into_iter().take(filter.limit).map(|(_, run)| run).collect())
    }

    /// One swarm at a time, so that an index gives them in order.
    fn runs_of(&self, swarm: Option<&str>, filter: &RunFilter) -> Attempt<Vec<(i64, RunInfo)>> {
        let condition = match (filter.status, swarm) {
            (None, None) => "?2 ISNULL".to_owned(),
            (None, Some(_)) => "swarm = ?2".to_owned(),
            (Some(Status::Interrupted), _) => {
                "status IN ('running', 'interrupted') AND coalesce(swarm = ?2, 1)".to_owned()
            }
            (Some(status), _) => format!("status = '{status}' AND coalesce(swarm = ?2, 1)"),
        };
        let (index, narrowed) = match (&filter.thread, filter.only_asking) {
            (Some(_), _) => ("INDEXED BY runs_by_thread", "thread = ?4"),
            (None, true) => ("INDEXED BY runs_asking", "is_asking AND ?4 ISNULL"),
            (None, false) => ("", "?4 ISNULL"),
        };
        let query =
            format!(
            "SELECT * FROM runs {index} WHERE number < ?1 AND {condition} AND {narrowed}
             AND (?3 ISNULL OR id LIKE ?3 ESCAPE '\\' OR swarm LIKE ?3 ESCAPE '\\') ORDER BY number DESC"
        );
        let escape =
            |text: &String| text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
        let pattern = filter.containing.as_ref().map(|text| format!("%{}%", escape(text)));
        let before = filter.before.as_ref().map_or(Ok(i64::MAX), |id| self.number(id))?;
        let mut statement = self.sql.prepare_cached(&query)?;
        let (mut rows, mut runs) =
            (statement.query(params![before, swarm, pattern, filter.thread])?, Vec::new());
        while runs.len() < filter.limit
            && let Some(row) = rows.next()?
        {
            let (number, info) = (row.get("number")?, self.info(row)?);
            runs.extend(
                filter.status.is_none_or(|status| status == info.status).then_some((number, info)),
            );
        }
        Ok(runs)
    }

    pub(super) fn info(&self, row: &Row<'_>) -> Attempt<RunInfo> {
        let renewed = row.get::<_, Option<i64>>("lease_until")? > Some(now());
        let owner = row.get::<_, Option<String>>("owner")?;
        let owner = owner.and_then(|name| self.owners.pid_if_alive(&name)).filter(|_| renewed);
        let status = match text(row, "status")?.parse()? {
            Status::Running if owner.is_none() => Status::Interrupted,
            status => status,
        };
        Ok(RunInfo {
            id: RunId(row.get("id")?),
            swarm: row.get("swarm")?,
            status,
            started: time(row, "started")?,
            updated: time(row, "updated")?,
            owner,
        })
    }

    pub(super) fn drop_commons(&self) -> Attempt<()> {
        self.execute("DELETE FROM commons WHERE digest NOT IN (SELECT DISTINCT common FROM runs WHERE common NOTNULL)", []).map(drop)
    }

    /// Deletes some of the runs that ended before the given time, and says how many. The rows of
    /// an `--each` stay while others of it are unfinished, since going on with it would repeat them.
    pub(super) fn prune_some(&self, before: Timestamp) -> Attempt<u64> {
        let query = "SELECT number FROM runs WHERE updated < ?1
                     AND status IN ('succeeded', 'partial', 'failed', 'cancelled')
                     AND NOT EXISTS (SELECT 1 FROM events WHERE failed_batch = runs.id)
                     AND substr(id, 1, 17) NOT IN (
                         SELECT 'on:' || trigger || ':' FROM queues WHERE trigger LIKE 'each-________'
                         AND EXISTS (SELECT 1 FROM events WHERE queue = queues.number))
                     LIMIT 100";
        let old = self.page(query, [before.as_microsecond()], |row| Ok((row.get(0)?, 0)))?;
        for &run in &old {
            self.execute("DELETE FROM journal WHERE position BETWEEN ?1 AND ?2", span(run))?;
            self.execute("DELETE FROM blobs WHERE run = ?1", [run])?;
            self.execute("DELETE FROM holders WHERE run = ?1", [run])?;
            self.execute("DELETE FROM seen WHERE run = ?1", [run])?;
            self.execute("DELETE FROM notes WHERE run = ?1", [run])?;
            self.execute("DELETE FROM runs WHERE number = ?1", [run])?;
        }
        Ok(old.len() as u64)
    }
}
