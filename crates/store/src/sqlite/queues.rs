//! Queues of events.

use rusqlite::params;
use skep_protocol::Taint;

use super::open::{Db, now};
use crate::error::Fallible;
use crate::{Backlog, BatchRetry, Cursor, Delivery, Error, Event, Lease, Queue, RunId};

impl Db {
    pub(super) fn queue_number(&self, queue: &Queue) -> Fallible<Option<i64>> {
        let query = "SELECT number FROM queues WHERE swarm = ?1 AND trigger = ?2";
        self.first(query, [&queue.swarm, &queue.trigger])
    }

    pub(super) fn backlog(&self, queue: &Queue) -> Fallible<Backlog> {
        let query = "SELECT * FROM queues WHERE swarm = ?1 AND trigger = ?2";
        Ok(self.first(query, [&queue.swarm, &queue.trigger])?.unwrap_or_default())
    }

    pub(super) fn enqueue(&self, deliveries: &[Delivery]) -> Fallible<Vec<Vec<bool>>> {
        self.execute("SAVEPOINT enqueue", [])?;
        let outcome: Fallible<_> =
            deliveries.iter().map(|delivery| self.deliver(delivery)).collect();
        if outcome.as_ref().is_err_and(|fault| fault.is::<Error>()) {
            self.execute("ROLLBACK TO enqueue", [])?;
        }
        self.execute("RELEASE enqueue", [])?;
        outcome
    }

    /// Makes the queue if need be, and gives its number.
    pub(super) fn open_queue(&self, queue: &Queue) -> Fallible<Option<i64>> {
        let open = "INSERT OR IGNORE INTO queues (swarm, trigger, depth) VALUES (?1, ?2, 0)";
        self.execute(open, [&queue.swarm, &queue.trigger])?;
        self.queue_number(queue)
    }

    /// Says whether the event was taken. `added` counts those that now wait in the queue.
    fn add_event(
        &self,
        queue: Option<i64>,
        delivery: &Delivery,
        event: &Event,
        added: &mut u64,
    ) -> Fallible<bool> {
        let see = "INSERT OR IGNORE INTO seen (queue, id, digest) VALUES (?1, ?2, ?3)";
        let mut failed_batch = None;
        if self.execute(see, params![queue, event.id, event.digest])? == 0 {
            let query = "SELECT digest, (SELECT id FROM runs WHERE number = run AND may_repeat)
                         FROM seen WHERE queue = ?1 AND id = ?2";
            let seen = self.first(query, params![queue, event.id])?;
            let retry = seen.map(|seen| delivery.retry_of(event, seen)).transpose()?;
            let Some(RunId(batch)) = retry.flatten() else {
                return Ok(false);
            };
            let reopen = "UPDATE seen SET run = NULL, may_repeat = 0, digest = ?3 WHERE queue = ?1 AND id = ?2";
            self.execute(reopen, params![queue, event.id, event.digest])?;
            failed_batch = Some(batch);
        }
        if delivery.is_awaited && self.hand_to_waiter(queue, event)? {
            return Ok(true);
        }
        *added += 1;
        let Event { id, key, priority, data, private, hops, is_redacted, .. } = event;
        let private = private.as_ref().map(Taint::as_str);
        self.execute(
            "INSERT INTO events VALUES (NULL, ?1, ?2, ?3, ?4,
             NOT EXISTS (SELECT 1 FROM events WHERE queue = ?1 AND key = ?3), NULL, ?5, ?6, ?7, ?8, ?9, ?10)",
            params![queue, id, key, priority, now(), private, data.to_string(), hops, is_redacted, failed_batch],
        )?;
        Ok(true)
    }

    fn deliver(&self, delivery: &Delivery) -> Fallible<Vec<bool>> {
        let Delivery { queue, events, cursor, .. } = delivery;
        let (number, mut added) = (self.open_queue(queue)?, 0);
        let add = |event| self.add_event(number, delivery, event, &mut added);
        let are_new = events.iter().map(add).collect::<Fallible<Vec<_>>>()?;
        delivery.check_room(self.backlog(queue)?.depth, added)?;
        if let Some(Cursor { source, at }) = cursor {
            let advance =
                "UPDATE queues SET cursor = iif(source IS ?2, max(cursor, ?3), ?3), source = ?2
                           WHERE number = ?1";
            self.execute(advance, params![number, source, at])?;
        }
        let deepen = "UPDATE queues SET depth = depth + ?2 WHERE number = ?1";
        self.execute(deepen, params![number, added]).map(|_| are_new)
    }

    pub(super) fn withdraw(&self, queue: &Queue, with_failed: bool) -> Fallible<()> {
        let number = self.queue_number(queue)?;
        let unsee = "DELETE FROM seen WHERE queue = ?1 AND run ISNULL
                     AND id NOT IN (SELECT id FROM events WHERE queue = ?1 AND failed_batch NOTNULL)";
        self.execute(unsee, [number])?;
        let reopen = "UPDATE seen SET may_repeat = 1 WHERE queue = ?1 AND ?2
                      AND (SELECT status FROM runs WHERE number = seen.run) = 'failed'";
        self.execute(reopen, params![number, with_failed])?;
        let delete = "DELETE FROM events WHERE queue = ?1 AND run ISNULL AND failed_batch ISNULL";
        let deleted = self.execute(delete, [number])?;
        let shorten = "UPDATE queues SET depth = depth - ?2 WHERE number = ?1";
        self.execute(shorten, params![number, deleted]).map(drop)
    }

    /// The run's journal has the event's data from now on. One of a batch keeps it, for a retry.
    pub(super) fn hand_over(&self, event: i64, run: i64, is_batched: bool) -> Fallible<()> {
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
    pub(super) fn retry_batch(&self, lease: &Lease, retry: BatchRetry) -> Fallible<()> {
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
    pub(super) fn retire(&self, run: i64) -> Fallible<()> {
        let delete = "DELETE FROM events WHERE run = ?1 RETURNING queue, key";
        for (queue, key) in self.all::<(Option<i64>, Option<String>)>(delete, [run])? {
            key.map_or(Ok(()), |key| self.promote(queue, &key))?;
        }
        Ok(())
    }

    /// Makes the oldest event with a key ready, unless it has its run.
    pub(super) fn promote(&self, queue: Option<i64>, key: &str) -> Fallible<()> {
        let promote = "UPDATE events SET is_ready = 1
                       WHERE number = (SELECT min(number) FROM events WHERE queue = ?1 AND key = ?2) AND run ISNULL";
        self.execute(promote, params![queue, key]).map(drop)
    }
}
