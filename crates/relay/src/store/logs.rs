//! What is appended to: rate counters, activity, peek digests and the audit log.

use std::collections::BTreeMap;

use rusqlite::params;

use super::{Store, doc, json};
use crate::model::{ActivityRow, Audit, EndpointId, GroupId, Time, Turn};

impl Store {
    /// Counts an event under a key, and keeps it for so many seconds.
    pub(crate) fn tick(&self, key: &str, now: Time, seconds: u64, mark: &str) {
        let insert = "INSERT INTO ticks VALUES (
                          ?1, (SELECT coalesce(max(number), 0) + 1 FROM ticks WHERE key = ?1),
                          ?2, ?3, ?4
                      )";
        self.run(insert, params![key, now, now.plus(seconds), mark]);
    }

    /// The time and the mark of the `n`th newest event under a key. The newest is the first.
    pub(crate) fn nth_tick(&self, key: &str, n: u64) -> Option<(Time, String)> {
        let query = "SELECT at, mark FROM ticks WHERE key = ?1
                     AND number = (SELECT max(number) FROM ticks WHERE key = ?1) - ?2 + 1";
        self.rows(query, params![key, n], |row| Ok((Time(row.get(0)?), row.get(1)?))).pop()
    }

    pub(crate) fn ticks_since(&self, key: &str, since: Time) -> u64 {
        let query = "SELECT count(*) FROM ticks WHERE key = ?1 AND at > ?2";
        self.value(query, params![key, since]).unwrap_or(0)
    }

    /// Takes the newest event back.
    pub(crate) fn untick(&self, key: &str) {
        let delete = "DELETE FROM ticks WHERE key = ?1
                      AND number = (SELECT max(number) FROM ticks WHERE key = ?1)";
        self.run(delete, [key]);
    }

    pub(crate) fn clear_ticks(&self, key: &str) {
        self.run("DELETE FROM ticks WHERE key = ?1", [key]);
    }

    /// Adds a row, keeps the newest `keep`, and returns its id.
    pub(crate) fn add_activity(&self, activity: &ActivityRow, keep: u64) -> u64 {
        let id = self.insert("INSERT INTO activity VALUES (NULL, ?1)", [json(activity)]);
        self.run("DELETE FROM activity WHERE id <= ?1", [id.saturating_sub(keep)]);
        id
    }

    /// The newest comes first.
    pub(crate) fn activity(&self, limit: u32) -> Vec<ActivityRow> {
        let query = "SELECT doc, id FROM activity ORDER BY id DESC LIMIT ?1";
        self.rows(query, [limit], |row| Ok(ActivityRow { id: row.get(1)?, ..doc(row)? }))
    }

    /// The newest tools that an endpoint itself used after one time and until another. Oldest first.
    pub(crate) fn tools(&self, endpoint: &EndpointId, span: [Time; 2], limit: u32) -> Vec<String> {
        let query = "SELECT doc -> 'tool' FROM activity WHERE endpoint = ?1
                     AND doc ->> 'at' > ?2 AND doc ->> 'at' <= ?3
                     AND doc ->> 'tool' NOT NULL AND doc ->> 'agent' IS NULL
                     ORDER BY id DESC LIMIT ?4";
        self.docs(query, params![endpoint, span[0], span[1], limit]).into_iter().rev().collect()
    }

    /// Adds a turn, and keeps the endpoint's newest `keep`.
    pub(crate) fn add_turn(&self, turn: &Turn, keep: u32) {
        self.run("INSERT INTO turns VALUES (NULL, ?1)", [json(turn)]);
        self.trim_turns(&turn.endpoint, keep);
    }

    pub(crate) fn trim_turns(&self, endpoint: &EndpointId, keep: u32) {
        let delete = "DELETE FROM turns WHERE id IN (
                          SELECT id FROM turns WHERE endpoint = ?1 ORDER BY id DESC LIMIT -1 OFFSET ?2
                      )";
        self.run(delete, params![endpoint, keep]);
    }

    /// The oldest comes first.
    pub(crate) fn turns(&self, endpoint: &EndpointId) -> Vec<Turn> {
        self.docs("SELECT doc FROM turns WHERE endpoint = ?1", [endpoint])
    }

    pub(crate) fn add_audit(&self, row: &Audit) {
        let peeked = row.about.first().filter(|_| row.event == "peek");
        let insert = "INSERT INTO audit VALUES (NULL, ?1, ?2, ?3, ?4)";
        self.run(insert, params![row.at, row.event, peeked, json(row)]);
    }

    /// A page of the rows between two ids, of the events that start with one of `prefixes`.
    /// The newest comes first.
    pub(crate) fn audit(&self, after: i64, before: i64, prefixes: &[&str]) -> Vec<Audit> {
        let query = "SELECT doc, id FROM audit WHERE id > ?1 AND id < ?2
                     AND EXISTS (SELECT 1 FROM json_each(?3) WHERE event GLOB value || '*')
                     ORDER BY id DESC LIMIT 200";
        let params = params![after, before, json(&prefixes)];
        self.rows(query, params, |row| Ok(Audit { id: row.get(1)?, ..doc(row)? }))
    }

    /// The newest comes first.
    pub(crate) fn peeks(&self, endpoint: &EndpointId, limit: u32) -> Vec<Audit> {
        let query = "SELECT doc FROM audit WHERE peeked = ?1 ORDER BY id DESC LIMIT ?2";
        self.docs(query, params![endpoint, limit])
    }

    /// The groups that a policy was bound to when it was first loaded. If it is not among the
    /// newest `keep`, those are `current`.
    pub(crate) fn bind_policy(
        &self,
        digest: &str,
        current: BTreeMap<String, GroupId>,
        keep: u64,
    ) -> BTreeMap<String, GroupId> {
        let earlier = self.docs("SELECT doc FROM policies WHERE id = ?1", [digest]).pop();
        let bound = earlier.unwrap_or(current);
        self.run("REPLACE INTO policies VALUES (?1, ?2)", [digest, &json(&bound)]);
        let trim = "DELETE FROM policies WHERE rowid NOT IN (
                        SELECT rowid FROM policies ORDER BY rowid DESC LIMIT ?1
                    )";
        self.run(trim, [keep]);
        bound
    }
}
