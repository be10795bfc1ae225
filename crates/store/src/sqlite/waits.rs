//! Brings events together with the tasks that wait for them.

use jiff::Timestamp;
use rusqlite::params;

use super::open::{Db, now};
use crate::error::Fallible;
use crate::{EARLY_EVENT_LIFE, Event, EventWait, Lease, Queue, Queued, RunId};

impl Db {
    /// Gives an event that has been seen to the task that has waited longest for it, if one waits.
    pub(super) fn hand_to_waiter(&self, queue: Option<i64>, event: &Event) -> Fallible<bool> {
        let take = "DELETE FROM waits WHERE number = (
                        SELECT min(number) FROM waits WHERE queue = ?1 AND key = ?2 AND coalesce(until >= ?3, 1))
                    RETURNING run, token, (SELECT id FROM runs WHERE number = run)";
        let Some((run, token, id)) =
            self.all::<(i64, String, RunId)>(take, params![queue, event.key, now()])?.pop()
        else {
            return Ok(false);
        };
        self.execute(
            "UPDATE seen SET run = ?3 WHERE queue = ?1 AND id = ?2",
            params![queue, event.id, run],
        )?;
        self.post(&id, &EventWait::topic(&token), &event.as_note(&token)).map(|()| true)
    }

    pub(super) fn await_event(&self, lease: &Lease, wait: &EventWait) -> Fallible<Option<String>> {
        self.fence(lease)?;
        let (EventWait { key, token, .. }, run) = (wait, lease.number);
        let topic = EventWait::topic(token);
        if let note @ Some(_) =
            self.first("SELECT body FROM notes WHERE run = ?1 AND topic = ?2", params![run, topic])?
        {
            return Ok(note);
        }
        let (queue, until) =
            (self.open_queue(&wait.queue)?, wait.until.map(|until| until.as_microsecond()));
        let take = "DELETE FROM events WHERE number = (SELECT min(number) FROM events
                        WHERE queue = ?1 AND key = ?2 AND run ISNULL AND at >= ?3 AND coalesce(at <= ?4, 1))
                    RETURNING *";
        let oldest = (Timestamp::now() - EARLY_EVENT_LIFE).as_microsecond();
        let early = self.all::<Queued>(take, params![queue, key, oldest, until])?.pop();
        if early.is_some() || wait.gives_up {
            self.execute("DELETE FROM waits WHERE run = ?1 AND token = ?2", params![run, token])?;
        } else {
            self.execute(
                "INSERT OR IGNORE INTO waits VALUES (NULL, ?1, ?2, ?3, ?4, ?5)",
                params![queue, key, run, token, until],
            )?;
        }
        let Some(Queued { event, .. }) = early else { return Ok(None) };
        self.execute(
            "UPDATE seen SET run = ?3 WHERE queue = ?1 AND id = ?2",
            params![queue, event.id, run],
        )?;
        self.execute("UPDATE queues SET depth = depth - 1 WHERE number = ?1", [queue])?;
        self.promote(queue, key)?;
        let note = event.as_note(token);
        self.post(&lease.run, &topic, &note).map(|()| Some(note))
    }

    pub(super) fn expire(&self, queue: &Queue, before: Timestamp) -> Fallible<()> {
        let queue = self.queue_number(queue)?;
        let delete =
            "DELETE FROM events WHERE queue = ?1 AND run ISNULL AND at < ?2 RETURNING id, key";
        for (id, key) in
            self.all::<(String, Option<String>)>(delete, params![queue, before.as_microsecond()])?
        {
            self.execute("DELETE FROM seen WHERE queue = ?1 AND id = ?2", params![queue, id])?;
            self.execute("UPDATE queues SET depth = depth - 1 WHERE number = ?1", [queue])?;
            key.map_or(Ok(()), |key| self.promote(queue, &key))?;
        }
        Ok(())
    }
}
