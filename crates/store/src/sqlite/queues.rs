//! Queues of events.

use rusqlite::{Row, params};
use skep_protocol::Taint;

use super::open::{Attempt, Db, Fault, now, taint, text, time};
use crate::service::Seen;
use crate::{Backlog, BatchRetry, Cursor, Delivery, Error, Event, Lease, Queue, Queued, RunId};

impl Db {
    fn queue<T>(
        &self,
        queue: &Queue,
        read: impl FnOnce(&Row<'_>) -> Attempt<T>,
    ) -> Attempt<Option<T>> {
        self.first(
            "SELECT * FROM queues WHERE swarm = ?1 AND trigger = ?2",
            [&queue.swarm, &queue.trigger],
            read,
        )
    }

    fn queue_number(&self, queue: &Queue) -> Attempt<Option<i64>> {
        self.queue(queue, |row| Ok(row.get("number")?))
    }

    pub(super) fn backlog(&self, queue: &Queue) -> Attempt<Backlog> {
        let read = |row: &Row<'_>| {
            let cursor = Option::zip(row.get("source")?, row.get("cursor")?);
            Ok(Backlog {
                depth: row.get("depth")?,
                cursor: cursor.map(|(source, at)| Cursor { source, at }),
            })
        };
        Ok(self.queue(queue, read)?.unwrap_or_default())
    }

    pub(super) fn enqueue(&self, deliveries: &[Delivery]) -> Attempt<Vec<Vec<bool>>> {
        self.execute("SAVEPOINT enqueue", [])?;
        let outcome = deliveries.iter().map(|delivery| self.deliver(delivery)).collect();
        if let Err(Fault::Refused(_)) = outcome {
            self.execute("ROLLBACK TO enqueue", [])?;
        }
        self.execute("RELEASE enqueue", [])?;
        outcome
    }

    /// Says whether the event was taken.
    fn add_event(&self, queue: Option<i64>, delivery: &Delivery, event: &Event) -> Attempt<bool> {
        let see = "INSERT OR IGNORE INTO seen (queue, id, digest) VALUES (?1, ?2, ?3)";
        let mut failed_batch = None;
        if self.execute(see, params![queue, event.id, event.digest])? == 0 {
            let query = "SELECT digest, (SELECT id FROM runs WHERE number = run AND may_repeat)
                         FROM seen WHERE queue = ?1 AND id = ?2";
            let seen = self.first(query, params![queue, event.id], |row| {
                Ok(Seen {
                    digest: row.get(0)?,
                    failed_batch: row.get::<_, Option<_>>(1)?.map(RunId),
                })
            })?;
            let retry = seen.map(|seen| delivery.retry_of(event, seen)).transpose();
            let Some(RunId(batch)) = retry.map_err(Fault::Refused)?.flatten() else {
                return Ok(false);
            };
            let reopen = "UPDATE seen SET run = NULL, may_repeat = 0, digest = ?3 WHERE queue = ?1 AND id = ?2";
            self.execute(reopen, params![queue, event.id, event.digest])?;
            failed_batch = Some(batch);
        }
        let Event { id, key, priority, data, private, hops, is_redacted, .. } = event;
        let private = private.as_ref().map(Taint::as_str);
        self.execute(
            "INSERT INTO events VALUES (NULL, ?1, ?2, ?3, ?4,
             NOT EXISTS (SELECT 1 FROM events WHERE queue = ?1 AND key = ?3), NULL, ?5, ?6, ?7, ?8, ?9, ?10)",
            params![queue, id, key, priority, now(), private, data.to_string(), hops, is_redacted, failed_batch],
        )?;
        Ok(true)
    }

    fn deliver(&self, delivery: &Delivery) -> Attempt<Vec<bool>> {
        let Delivery { queue, capacity, events, cursor, .. } = delivery;
        let open = "INSERT OR IGNORE INTO queues (swarm, trigger, depth) VALUES (?1, ?2, 0)";
        self.execute(open, [&queue.swarm, &queue.trigger])?;
        let number = self.queue_number(queue)?;
        let add = |event| self.add_event(number, delivery, event);
        let are_new = events.iter().map(add).collect::<Attempt<Vec<_>>>()?;
        let added = are_new.iter().filter(|is_new| **is_new).count() as u64;
        if added > 0 && self.backlog(queue)?.depth + added > *capacity {
            return Err(Fault::Refused(Error::QueueFull {
                trigger: queue.trigger.clone(),
                capacity: *capacity,
            }));
        }
        if let Some(Cursor { source, at }) = cursor {
            let advance =
                "UPDATE queues SET cursor = iif(source IS ?2, max(cursor, ?3), ?3), source = ?2
                           WHERE number = ?1";
            self.execute(advance, params![number, source, at])?;
        }
        let deepen = "UPDATE queues SET depth = depth + ?2 WHERE number = ?1";
        self.execute(deepen, params![number, added]).map(|_| are_new)
    }

    pub(super) fn withdraw(&self, queue: &Queue, with_failed: bool) -> Attempt<()> {
        let number = self.queue_number(queue)?;
        let unsee = "DELETE FROM seen WHERE queue = ?1 AND run ISNULL
                     AND id NOT IN (SELECT id FROM events WHERE queue = ?1 AND failed_batch NOTNULL)";
        self.execute(unsee, [number])?;
        let reopen = "UPDATE seen SET may_repeat = 1 WHERE queue = ?1 AND ?2
                      AND (SELECT status FROM runs WHERE number = seen.run) = 'failed'";
        self.execute(reopen, params![number, with_failed])?;
        let delete = "DELETE FROM events WHERE queue = ?1 AND run ISNULL AND failed_batch ISNULL";
        let deleted = self.execute(delete, [number])?;
        self.execute(
            "UPDATE queues SET depth = depth - ?2 WHERE number = ?1",
            params![number, deleted],
        )
        .map(drop)
    }

    pub(super) fn close_batch(&self, run: &RunId, size: usize) -> Attempt<bool> {
        let close = "WITH batch AS (SELECT number FROM runs WHERE id = ?1)
                     UPDATE seen SET may_repeat = 0
                     WHERE run IN batch AND (SELECT count(*) FROM seen WHERE run IN batch) = ?2";
        Ok(self.execute(close, params![run.0, size])? > 0)
    }

    pub(super) fn ready(&self, queue: &Queue, limit: usize) -> Attempt<Vec<Queued>> {
        let query = "SELECT * FROM events WHERE queue = ?1 AND is_ready ORDER BY priority DESC, number LIMIT ?2";
        self.page(query, params![self.queue_number(queue)?, limit], |row| {
            let data = text(row, "data")?;
            let event = Event {
                id: row.get("id")?,
                key: row.get("key")?,
                priority: row.get("priority")?,
                data: serde_json::from_str(data)?,
                private: taint(row)?,
                hops: row.get("hops")?,
                is_redacted: row.get("is_redacted")?,
                digest: None,
            };
            let failed_batch = row.get::<_, Option<_>>("failed_batch")?.map(RunId);
            Ok((
                Queued { number: row.get("number")?, at: time(row, "at")?, event, failed_batch },
                data.len(),
            ))
        })
    }

    pub(super) fn run_of(&self, queue: &Queue, id: &str) -> Attempt<Option<Option<RunId>>> {
        let query = "SELECT r.id FROM seen s LEFT JOIN runs r ON r.number = s.run WHERE queue = ?1 AND s.id = ?2";
        self.first(query, params![self.queue_number(queue)?, id], |row| {
            Ok(row.get::<_, Option<_>>(0)?.map(RunId))
        })
    }

    /// Another process may have started a run for one of them.
    pub(super) fn check_ready(&self, events: &[i64]) -> Attempt<()> {
        for event in events {
            let ready =
                self.first("SELECT 1 FROM events WHERE number = ?1 AND is_ready", [event], |_| {
                    Ok(())
                })?;
            ready.ok_or(Fault::Refused(Error::EventTaken))?;
        }
        Ok(())
    }

    /// The run's journal has the event's data from now on. One of a batch keeps it, for a retry.
    pub(super) fn hand_over(&self, event: i64, run: i64, is_batched: bool) -> Attempt<()> {
        self.execute(
            "UPDATE events SET is_ready = 0, run = ?2, data = iif(?3, data, 'null') WHERE number = ?1",
            params![event, run, is_batched],
        )?;
        let seen = "UPDATE seen SET run = ?2 WHERE (queue, id) = (SELECT queue, id FROM events WHERE number = ?1)";
        self.execute(seen, [event, run])?;
        let depth = "UPDATE queues SET depth = depth - 1 WHERE number = (SELECT queue FROM events WHERE number = ?1)";
        self.execute(depth, [event]).map(drop)
    }

    /// Puts the events of a failed batch back in their places, or lets their ids be sent again.
    pub(super) fn retry_batch(&self, lease: &Lease, retry: BatchRetry) -> Attempt<()> {
        let run = lease.number;
        if retry == BatchRetry::WhenSentAgain {
            return self.execute("UPDATE seen SET may_repeat = 1 WHERE run = ?1", [run]).map(drop);
        }
        let deepen =
            "UPDATE queues SET depth = depth + (SELECT count(*) FROM events WHERE run = ?1)
                      WHERE number = (SELECT queue FROM events WHERE run = ?1)";
        self.execute(deepen, [run])?;
        self.execute("UPDATE seen SET run = NULL WHERE run = ?1", [run])?;
        let put_back =
            "UPDATE events SET is_ready = 1, run = NULL, failed_batch = ?2 WHERE run = ?1";
        self.execute(put_back, params![run, lease.run.0]).map(drop)
    }

    /// A run has ended, so the next event with each of its keys may start.
    pub(super) fn retire(&self, run: i64) -> Attempt<()> {
        let ended =
            self.all("DELETE FROM events WHERE run = ?1 RETURNING queue, key", [run], |row| {
                Ok((row.get::<_, i64>(0)?, row.get::<_, Option<String>>(1)?))
            })?;
        let promote = "UPDATE events SET is_ready = 1
                       WHERE number = (SELECT min(number) FROM events WHERE queue = ?1 AND key = ?2)";
        let mut keyed = ended.iter().filter(|(_, key)| key.is_some());
        keyed.try_for_each(|(queue, key)| self.execute(promote, params![queue, key]).map(drop))
    }
}
