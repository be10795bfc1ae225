//! Deleting what has had its time (6.4 rule 3, 7.11).

use std::rc::Rc;

use rusqlite::params;

use super::Store;
use crate::model::{Endpoint, EndpointId, Time};

/// How many rows of a kind one sweep deletes, so that it holds nobody up for long.
const BATCH: usize = 2000;

impl Store {
    /// Deletes mail that ended before `mail`, audit rows from before `audit`, and whatever has
    /// expired. Returns whether more may be left.
    pub(crate) fn purge(&self, now: Time, mail: Time, audit: Time) -> bool {
        let deletes = [
            (
                "DELETE FROM deliveries WHERE seq IN (SELECT seq FROM deliveries
                 WHERE min(expires, coalesce(acked, expires)) < ?1 LIMIT ?2)",
                mail,
            ),
            (
                "DELETE FROM messages WHERE rowid IN (SELECT rowid FROM messages WHERE expires < ?1
                 AND NOT EXISTS (SELECT 1 FROM deliveries WHERE message = messages.id) LIMIT ?2)",
                mail,
            ),
            (
                "DELETE FROM grants WHERE rowid IN (SELECT rowid FROM grants WHERE expires < ?1
                 AND NOT EXISTS (SELECT 1 FROM endpoints WHERE id = spender AND NOT revoked)
                 LIMIT ?2)",
                mail,
            ),
            (
                "DELETE FROM receipts WHERE rowid IN (
                 SELECT rowid FROM receipts WHERE expires < ?1 LIMIT ?2)",
                now,
            ),
            (
                "DELETE FROM holds WHERE rowid IN (
                 SELECT rowid FROM holds WHERE until < ?1 AND +state != 'held' LIMIT ?2)",
                now,
            ),
            (
                "DELETE FROM ticks WHERE (key, number) IN (
                 SELECT key, number FROM ticks WHERE until < ?1 LIMIT ?2)",
                now,
            ),
            (
                "DELETE FROM audit WHERE at < ?1
                 AND id IN (SELECT id FROM audit ORDER BY id LIMIT ?2)",
                audit,
            ),
        ];
        let deleted = deletes.map(|(delete, before)| self.run(delete, params![before, BATCH]));
        deleted.contains(&BATCH)
    }

    /// Offline agents that have been idle since before then, and still hold their handle.
    pub(crate) fn stale(&self, before: Time) -> Vec<Rc<Endpoint>> {
        let query = "SELECT id FROM endpoints WHERE active < ?1 AND NOT present
                     AND substr(handle, 1, 1) != '_' LIMIT ?2";
        self.endpoints(query, params![before, BATCH])
    }

    /// Offline agents that still say that they are at work.
    pub(crate) fn busy_but_offline(&self, since: Time) -> Vec<Rc<Endpoint>> {
        let query = "SELECT id FROM endpoints WHERE active >= ?1 AND NOT present
                     AND doc ->> '$.status.state' IN ('working', 'waiting')";
        self.endpoints(query, [since])
    }

    /// Spawned or retired agents, idle since before then, that nothing in the store needs.
    pub(crate) fn unneeded(&self, before: Time, now: Time, limit: u64) -> Vec<Rc<Endpoint>> {
        let query = "SELECT id FROM endpoints e WHERE active < ?1 AND NOT present
            AND (handle GLOB '_gone_*'
                 OR parent NOT NULL AND NOT doc ->> 'named' AND NOT doc ->> 'linked')
            AND coalesce(doc ->> 'hook_ended', 0) < ?1 AND doc ->> 'wake' IS NULL
            AND coalesce(json_array_length(doc, '$.scope.admin_of'), 0) = 0
            AND NOT EXISTS (SELECT 1 FROM endpoints WHERE parent = e.id)
            AND NOT EXISTS (SELECT 1 FROM endpoints WHERE tree = e.id AND id != e.id)
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE endpoint = e.id AND expires > ?2
                            AND (acked IS NULL OR doc ->> 'owed' NOT NULL))
            AND NOT EXISTS (SELECT 1 FROM messages WHERE sender = e.id AND +expires > ?2)
            AND NOT EXISTS (SELECT 1 FROM holds WHERE state = 'held' AND sender = e.id)
            AND NOT EXISTS (SELECT 1 FROM groups WHERE e.id IN (doc ->> 'owner', doc ->> 'tree'))
            AND NOT EXISTS (SELECT 1 FROM grants WHERE NOT revoked AND expires > ?2
                            AND (issuer = e.id OR under = e.id OR spender = e.id))
            LIMIT ?3";
        self.endpoints(query, params![before, now, limit])
    }

    pub(crate) fn delete_endpoint(&self, id: &EndpointId) {
        self.drop_deliveries(id);
        self.trim_turns(id, 0);
        self.run("DELETE FROM activity WHERE endpoint = ?1", [id]);
        self.run("DELETE FROM receipts WHERE id >= ?1 AND id < ?1 || x'ff'", [id]);
        self.run("DELETE FROM endpoints WHERE id = ?1", [id]);
        self.endpoints.borrow_mut().remove(id);
        self.changes.borrow_mut().rows.push(id.clone());
    }
}
