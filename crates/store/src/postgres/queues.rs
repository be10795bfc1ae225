//! Queues of events.

use std::collections::HashSet;

use tokio_postgres::Row;

use super::fault::Attempt;
use super::sql::Sql;
use super::wire::{Fields, column, params};
use crate::{Backlog, Cursor, Delivery, Error, Event, Queue, Queued, Result, RunId};

/// The number of the queue that `$1` and `$2` name.
const QUEUE: &str = "(SELECT number FROM queues WHERE swarm = $1 AND trigger = $2)";

impl Sql {
    pub(super) async fn backlog(&self, queue: &Queue) -> Attempt<Backlog> {
        let read = |row: &Row| {
            let cursor = Option::zip(row.field("source")?, row.field("cursor")?);
            let cursor = cursor.map(|(source, at)| Cursor { source, at });
            Ok(Backlog { depth: row.field("depth")?, cursor })
        };
        let query = "SELECT * FROM queues WHERE swarm = $1 AND trigger = $2";
        Ok(self.first(query, params![queue.swarm, queue.trigger], read).await?.unwrap_or_default())
    }

    /// Makes the queue if need be, and gives its number and depth.
    async fn lock_queue(&self, queue: &Queue) -> Attempt<(i64, u64)> {
        let lock = "SELECT number, depth FROM queues WHERE swarm = $1 AND trigger = $2 FOR UPDATE";
        let open = "INSERT INTO queues (swarm, trigger) VALUES ($1::text, $2::text) ON CONFLICT DO NOTHING";
        let read = |row: &Row| Ok((row.field("number")?, row.field("depth")?));
        if let Some(found) = self.first(lock, params![queue.swarm, queue.trigger], read).await? {
            return Ok(found);
        }
        self.change(open, params![queue.swarm, queue.trigger]).await?;
        self.one(lock, params![queue.swarm, queue.trigger], read).await
    }

    /// Takes the deliveries of each call, or none of them.
    pub(super) async fn enqueue(
        &self,
        calls: &[Vec<Delivery>],
    ) -> Attempt<Vec<Result<Vec<Vec<bool>>>>> {
        let mut queues = Vec::from_iter(calls.iter().flatten().map(|it| &it.queue));
        queues.sort_by_key(|it| (&it.swarm, &it.trigger));
        queues.dedup();
        // In one order, so that two nodes do not wait for each other.
        for queue in queues {
            self.lock_queue(queue).await?;
        }
        let mut outcomes = Vec::new();
        for deliveries in calls {
            outcomes.push(self.admit(deliveries).await?);
        }
        Ok(outcomes)
    }

    async fn admit(&self, deliveries: &[Delivery]) -> Attempt<Result<Vec<Vec<bool>>>> {
        let mut admitted = Vec::new();
        for Delivery { queue, capacity, events, .. } in deliveries {
            let (number, depth) = self.lock_queue(queue).await?;
            let query = "SELECT id FROM seen WHERE queue = $1 AND id = ANY($2::text[])";
            let ids = column(events, |it| &it.id);
            let seen = self.all(query, params![number, ids], |row| row.field("id")).await?;
            let mut seen: HashSet<String> = seen.into_iter().collect();
            let are_new = column(events, |it| seen.insert(it.id.clone()));
            let added = are_new.iter().filter(|it| **it).count() as u64;
            if added > 0 && depth + added > *capacity {
                let trigger = queue.trigger.clone();
                return Ok(Err(Error::QueueFull { trigger, capacity: *capacity }));
            }
            admitted.push((number, are_new));
        }
        for (Delivery { events, cursor, .. }, (queue, are_new)) in deliveries.iter().zip(&admitted)
        {
            let new = events.iter().zip(are_new).filter(|it| *it.1).map(|it| it.0);
            self.deliver(*queue, &Vec::from_iter(new), cursor.as_ref()).await?;
        }
        Ok(Ok(admitted.into_iter().map(|(_, are_new)| are_new).collect()))
    }

    async fn deliver(&self, queue: i64, events: &[&Event], cursor: Option<&Cursor>) -> Attempt<()> {
        let deliver = "WITH s AS (INSERT INTO seen SELECT $1, unnest($2::text[])),
            q AS (UPDATE queues SET depth = depth + cardinality($2), source = coalesce($8, source),
                  cursor = CASE WHEN $8 ISNULL OR source = $8 THEN greatest(cursor, $9) ELSE $9 END
                  WHERE number = $1)
            INSERT INTO events (queue, id, key, priority, private, data, at, is_ready)
            SELECT $1, id, key, priority, private, data, micros(), is_first AND
                   (SELECT true FROM events WHERE queue = $1 AND key = e.key LIMIT 1) ISNULL
            FROM unnest($2, $3::text[], $4::bigint[], $5::text[], $6::text[], $7::boolean[])
                 AS e (id, key, priority, private, data, is_first)";
        let mut keys = HashSet::new();
        let are_first = column(events, |it| it.key.as_ref().is_none_or(|key| keys.insert(key)));
        let (ids, keys) = (column(events, |it| &it.id), column(events, |it| &it.key));
        let (priorities, marks) =
            (column(events, |it| it.priority), column(events, |it| &it.private));
        let data = column(events, |it| it.data.to_string());
        let (source, at) = cursor.map(|it| (&it.source, it.at)).unzip();
        self.change(
            deliver,
            params![queue, ids, keys, priorities, marks, data, are_first, source, at],
        )
        .await
        .map(drop)
    }

    pub(super) async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Attempt<()> {
        let (number, _) = self.lock_queue(queue).await?;
        let withdraw = "WITH s AS (DELETE FROM seen WHERE queue = $1 AND (run ISNULL
                                   OR $2 AND (SELECT status FROM runs WHERE number = seen.run) = 'failed')),
                             e AS (DELETE FROM events WHERE queue = $1 AND run ISNULL)
                        UPDATE queues SET depth = 0 WHERE number = $1";
        self.change(withdraw, params![number, with_failed]).await.map(drop)
    }

    pub(super) async fn ready(&self, queue: &Queue, limit: usize) -> Attempt<Vec<Queued>> {
        let order = "priority DESC, number";
        let query = format!(
            "SELECT *, octet_length(data) AS bytes FROM events WHERE queue = {QUEUE} AND is_ready
             ORDER BY {order} LIMIT $3"
        );
        let read = |row: &Row| {
            let event = Event {
                id: row.field("id")?,
                key: row.field("key")?,
                priority: row.field("priority")?,
                data: row.json("data")?,
                private: row.field("private")?,
            };
            Ok(Queued { number: row.field("number")?, at: row.field("at")?, event })
        };
        self.page(&query, order, params![queue.swarm, queue.trigger, limit], read).await
    }

    pub(super) async fn run_of(&self, queue: &Queue, id: &str) -> Attempt<Option<Option<RunId>>> {
        let query = format!(
            "SELECT (SELECT id FROM runs WHERE number = run) FROM seen WHERE queue = {QUEUE} AND id = $3"
        );
        self.first(&query, params![queue.swarm, queue.trigger, id], |row| row.field("id")).await
    }

    /// Locks those of the events that are ready, and for which no one else is starting a run.
    pub(super) async fn seize(&self, events: &[&i64]) -> Attempt<HashSet<i64>> {
        if events.is_empty() {
            return Ok(HashSet::new());
        }
        // The cast keeps the planner from walking the index of all that are ready.
        let query = "SELECT number FROM events WHERE number = ANY($1) AND is_ready::int = 1 FOR UPDATE SKIP LOCKED";
        Ok(self.all(query, params![events], |row| row.field("number")).await?.into_iter().collect())
    }

    /// Takes pairs of an event and a run, whose journal has the event's data from now on.
    pub(super) async fn hand_over(&self, pairs: &[(i64, i64)]) -> Attempt<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let update = "WITH taken AS (UPDATE events SET is_ready = false, run = pair.run, data = 'null'
                                     FROM unnest($1::bigint[], $2::bigint[]) AS pair (event, run)
                                     WHERE number = event RETURNING queue, id, pair.run),
                      s AS (UPDATE seen SET run = taken.run FROM taken
                            WHERE seen.queue = taken.queue AND seen.id = taken.id)
                      UPDATE queues SET depth = depth - count
                      FROM (SELECT queue, count(*) FROM taken GROUP BY queue) q WHERE number = queue";
        let (events, runs) = (column(pairs, |it| it.0), column(pairs, |it| it.1));
        self.change(update, params![events, runs]).await.map(drop)
    }

    /// The runs have ended, so the next event with each of their keys may start.
    pub(super) async fn retire(&self, runs: &[i64]) -> Attempt<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let delete = "DELETE FROM events WHERE run = ANY($1) RETURNING queue, key";
        let read = |row: &Row| {
            Ok(Some(row.field::<i64>("queue")?).zip(row.field::<Option<String>>("key")?))
        };
        let ended = self.all(delete, params![runs], read).await?;
        let (queues, keys): (Vec<_>, Vec<_>) = ended.into_iter().flatten().unzip();
        if !keys.is_empty() {
            // An event that is being queued behind one of these must be seen.
            let lock =
                "SELECT FROM queues WHERE number = ANY($1) ORDER BY swarm, trigger FOR UPDATE";
            self.change(lock, params![queues]).await?;
            let promote = "UPDATE events SET is_ready = true WHERE number = ANY(ARRAY(
                               SELECT (SELECT number FROM events WHERE queue = ended.queue AND key = ended.key
                                       ORDER BY queue, key, number LIMIT 1)
                               FROM unnest($1::bigint[], $2::text[]) AS ended (queue, key)))";
            self.change(promote, params![queues, keys]).await?;
        }
        Ok(())
    }
}
