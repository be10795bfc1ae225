//! Queues of events.

use rusqlite::{Row, params};
use skep_protocol::Taint;

use super::open::{Attempt, Db, Fault, now, taint, text, time};
use crate::{Backlog, Cursor, Delivery, Error, Event, Queue, Queued, RunId};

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

    fn deliver(
        &self,
        Delivery { queue, capacity, events, cursor }: &Delivery,
    ) -> Attempt<Vec<bool>> {
        let open = "INSERT OR IGNORE INTO queues (swarm, trigger, depth) VALUES (?1, ?2, 0)";
        self.execute(open, [&queue.swarm, &queue.trigger])?;
        let number = self.queue_number(queue)?;
        let add = |event: &Event| {
            let is_new = self.execute(
                "INSERT OR IGNORE INTO seen VALUES (?1, ?2, NULL)",
                params![number, event.id],
            )? == 1;
            if is_new {
                let private = event.private.as_ref().map(Taint::as_str);
                self.execute(
                    "INSERT INTO events VALUES (NULL, ?1, ?2, ?3, ?4,
                     NOT EXISTS (SELECT 1 FROM events WHERE queue = ?1 AND key = ?3), NULL, ?5, ?6, ?7)",
                    params![number, event.id, event.key, event.priority, now(), private, event.data.to_string()],
                )?;
            }
            Ok(is_new)
        };
        let are_new = events.iter().map(add).collect::<Attempt<Vec<_>>>()?;
        let added = are_new.iter().filter(|it| **it).count() as u64;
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
        let unsee = "DELETE FROM seen WHERE queue = ?1 AND (run ISNULL
                     OR ?2 AND (SELECT status FROM runs WHERE number = seen.run) = 'failed')";
        self.execute(unsee, params![number, with_failed])?;
        self.execute("DELETE FROM events WHERE queue = ?1 AND run ISNULL", [number])?;
        self.execute("UPDATE queues SET depth = 0 WHERE number = ?1", [number]).map(drop)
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
            };
            Ok((Queued { number: row.get("number")?, at: time(row, "at")?, event }, data.len()))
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

    /// The run's journal has the event's data from now on.
    pub(super) fn hand_over(&self, event: i64, run: i64) -> Attempt<()> {
        self.execute(
            "UPDATE events SET is_ready = 0, run = ?2, data = 'null' WHERE number = ?1",
            [event, run],
        )?;
        let seen = "UPDATE seen SET run = ?2 WHERE (queue, id) = (SELECT queue, id FROM events WHERE number = ?1)";
        self.execute(seen, [event, run])?;
        let depth = "UPDATE queues SET depth = depth - 1 WHERE number = (SELECT queue FROM events WHERE number = ?1)";
        self.execute(depth, [event]).map(drop)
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
