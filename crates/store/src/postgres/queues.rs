//! Queues of events.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Row;

use super::fault::Attempt;
use super::sql::Sql;
use super::wire::{Fields, column, params};
use crate::service::Seen;
use crate::{
    Backlog, BatchRetry, Cursor, Delivery, Error, Event, Lease, Queue, Queued, Result, RunId,
};

/// The number of the queue that `$1` and `$2` name.
const QUEUE: &str = "(SELECT number FROM queues WHERE swarm = $1 AND trigger = $2)";

/// An event that goes into its queue, and the failed batch that it is taken again for, if any.
type Taken<'a> = (&'a Event, Option<RunId>);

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
        let mut queues = Vec::from_iter(calls.iter().flatten().map(|call| &call.queue));
        queues.sort_by_key(|queue| (&queue.swarm, &queue.trigger));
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

    /// One entry for each event of the delivery, which is `None` for a repeat.
    async fn select_taken<'a>(
        &self,
        queue: i64,
        delivery: &'a Delivery,
    ) -> Attempt<Result<Vec<Option<Taken<'a>>>>> {
        let query = "SELECT id, digest, (SELECT id FROM runs WHERE number = run AND may_repeat) AS failed_batch
                     FROM seen WHERE queue = $1 AND id = ANY($2::text[])";
        let read = |row: &Row| {
            let seen =
                Seen { digest: row.field("digest")?, failed_batch: row.field("failed_batch")? };
            Ok((row.field::<String>("id")?, seen))
        };
        let ids = column(&delivery.events, |event| &event.id);
        let mut known: HashMap<_, _> =
            self.all(query, params![queue, ids], read).await?.into_iter().collect();
        let select = |event: &'a Event| {
            let now = Seen { digest: event.digest.clone(), failed_batch: None };
            let Some(seen) = known.insert(event.id.clone(), now) else {
                return Ok(Some((event, None)));
            };
            Ok(delivery.retry_of(event, seen)?.map(|batch| (event, Some(batch))))
        };
        Ok(delivery.events.iter().map(select).collect())
    }

    async fn admit(&self, deliveries: &[Delivery]) -> Attempt<Result<Vec<Vec<bool>>>> {
        let mut admitted = Vec::new();
        for delivery @ Delivery { queue, capacity, .. } in deliveries {
            let (number, depth) = self.lock_queue(queue).await?;
            let taken = match self.select_taken(number, delivery).await? {
                Ok(taken) => taken,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let added = taken.iter().flatten().count() as u64;
            if added > 0 && depth + added > *capacity {
                let trigger = queue.trigger.clone();
                return Ok(Err(Error::QueueFull { trigger, capacity: *capacity }));
            }
            admitted.push((number, taken));
        }
        for (Delivery { cursor, .. }, (queue, taken)) in deliveries.iter().zip(&admitted) {
            self.deliver(*queue, &Vec::from_iter(taken.iter().flatten()), cursor.as_ref()).await?;
        }
        Ok(Ok(column(&admitted, |(_, taken)| column(taken, Option::is_some))))
    }

    async fn deliver(
        &self,
        queue: i64,
        taken: &[&Taken<'_>],
        cursor: Option<&Cursor>,
    ) -> Attempt<()> {
        let deliver = "WITH s AS (INSERT INTO seen (queue, id, digest) SELECT $1, * FROM unnest($2::text[], $10::text[])
                  ON CONFLICT (queue, id) DO UPDATE SET run = NULL, may_repeat = false, digest = excluded.digest),
            q AS (UPDATE queues SET depth = depth + cardinality($2), source = coalesce($8, source),
                  cursor = CASE WHEN $8 ISNULL OR source = $8 THEN greatest(cursor, $9) ELSE $9 END
                  WHERE number = $1)
            INSERT INTO events (queue, id, key, priority, private, data, hops, is_redacted, failed_batch, at, is_ready)
            SELECT $1, id, key, priority, private, data, hops, is_redacted, failed_batch, micros(), is_first AND
                   (SELECT true FROM events WHERE queue = $1 AND key = e.key LIMIT 1) ISNULL
            FROM unnest($2, $3::text[], $4::bigint[], $5::text[], $6::text[], $7::boolean[],
                        $11::bigint[], $12::boolean[], $13::text[])
                 AS e (id, key, priority, private, data, is_first, hops, is_redacted, failed_batch)";
        let (events, mut keys) = (column(taken, |(event, _)| *event), HashSet::new());
        let are_first =
            column(&events, |event| event.key.as_ref().is_none_or(|key| keys.insert(key)));
        let (source, at) = cursor.map(|cursor| (&cursor.source, cursor.at)).unzip();
        self.change(
            deliver,
            params![
                queue,
                column(&events, |event| &event.id),
                column(&events, |event| &event.key),
                column(&events, |event| event.priority),
                column(&events, |event| &event.private),
                column(&events, |event| event.data.to_string()),
                are_first,
                source,
                at,
                column(&events, |event| &event.digest),
                column(&events, |event| event.hops),
                column(&events, |event| event.is_redacted),
                column(taken, |(_, failed_batch)| failed_batch),
            ],
        )
        .await
        .map(drop)
    }

    pub(super) async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Attempt<()> {
        let (number, _) = self.lock_queue(queue).await?;
        let withdraw = "WITH e AS (DELETE FROM events WHERE queue = $1 AND run ISNULL AND failed_batch ISNULL
                                   RETURNING id),
                             s AS (DELETE FROM seen WHERE queue = $1 AND id IN (SELECT id FROM e)),
                             f AS (UPDATE seen SET may_repeat = true WHERE queue = $1 AND $2
                                   AND (SELECT status FROM runs WHERE number = seen.run) = 'failed')
                        UPDATE queues SET depth = depth - (SELECT count(*) FROM e) WHERE number = $1";
        self.change(withdraw, params![number, with_failed]).await.map(drop)
    }

    pub(super) async fn close_batch(&self, run: &RunId, size: usize) -> Attempt<bool> {
        // A delivery holds the same lock, so no event is taken again between the count and the change.
        let lock = "SELECT FROM queues WHERE number IN
                    (SELECT queue FROM seen WHERE run = (SELECT number FROM runs WHERE id = $1)) FOR UPDATE";
        self.change(lock, params![run.0]).await?;
        let close = "WITH batch AS (SELECT number FROM runs WHERE id = $1)
                     UPDATE seen SET may_repeat = false WHERE run = (TABLE batch)
                     AND (SELECT count(*) FROM seen WHERE run = (TABLE batch)) = $2";
        Ok(self.change(close, params![run.0, size]).await? > 0)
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
                hops: row.field("hops")?,
                is_redacted: row.field("is_redacted")?,
                digest: None,
            };
            let failed_batch = row.field("failed_batch")?;
            Ok(Queued { number: row.field("number")?, at: row.field("at")?, event, failed_batch })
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

    /// Takes pairs of an event and a run, whose journal has the event's data from now on. An event
    /// whose flag is set is one of a batch, and keeps its data for a retry.
    pub(super) async fn hand_over(&self, pairs: &[(i64, i64, bool)]) -> Attempt<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let update = "WITH taken AS (UPDATE events SET is_ready = false, run = pair.run,
                                         data = CASE WHEN is_batched THEN data ELSE 'null' END
                                     FROM unnest($1::bigint[], $2::bigint[], $3::boolean[])
                                          AS pair (event, run, is_batched)
                                     WHERE number = event RETURNING queue, id, pair.run),
                      s AS (UPDATE seen SET run = taken.run FROM taken
                            WHERE seen.queue = taken.queue AND seen.id = taken.id)
                      UPDATE queues SET depth = depth - count
                      FROM (SELECT queue, count(*) FROM taken GROUP BY queue) q WHERE number = queue";
        let (events, runs) = (column(pairs, |pair| pair.0), column(pairs, |pair| pair.1));
        self.change(update, params![events, runs, column(pairs, |pair| pair.2)]).await.map(drop)
    }

    /// Puts the events of a failed batch back in their places, or lets their ids be sent again.
    pub(super) async fn retry_batch(&self, lease: &Lease, retry: BatchRetry) -> Attempt<()> {
        let lock = "SELECT FROM queues WHERE number = (SELECT queue FROM events WHERE run = $1 LIMIT 1) FOR UPDATE";
        self.change(lock, params![lease.number]).await?;
        if retry == BatchRetry::WhenSentAgain {
            let open = "UPDATE seen SET may_repeat = true WHERE run = $1";
            return self.change(open, params![lease.number]).await.map(drop);
        }
        let put_back =
            "WITH back AS (UPDATE events SET is_ready = true, run = NULL, failed_batch = $2
                                      WHERE run = $1 RETURNING queue),
                             s AS (UPDATE seen SET run = NULL WHERE run = $1)
                        UPDATE queues SET depth = depth + (SELECT count(*) FROM back)
                        WHERE number = (SELECT queue FROM back LIMIT 1)";
        self.change(put_back, params![lease.number, lease.run]).await.map(drop)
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
