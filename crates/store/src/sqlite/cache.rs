//! Results kept for later runs.

use jiff::Timestamp;
use rusqlite::params;
use skep_protocol::{Data, Taint};

use super::open::{Attempt, Db, now, taint, text, time};
use crate::{Cached, RECEIPTS};

impl Db {
    pub(super) fn keep(
        &self,
        space: &str,
        name: &str,
        value: &Data,
        private: Option<&Taint>,
    ) -> Attempt<()> {
        let replace = "REPLACE INTO cache VALUES (?1, ?2, ?3, ?4, ?5)";
        let private = private.map(Taint::as_str);
        self.execute(replace, params![space, name, now(), value.to_string(), private]).map(drop)
    }

    pub(super) fn recall(&self, space: &str, name: &str) -> Attempt<Option<Cached>> {
        self.first("SELECT * FROM cache WHERE space = ?1 AND name = ?2", [space, name], |row| {
            Ok(Cached {
                value: serde_json::from_str(text(row, "value")?)?,
                at: time(row, "at")?,
                private: taint(row)?,
            })
        })
    }

    pub(super) fn drop_cached(&self, before: Timestamp) -> Attempt<()> {
        let delete = "DELETE FROM cache WHERE at < ?1 AND (space != ?2 OR at < (
                          SELECT coalesce(min(started), ?1) FROM runs
                          WHERE status IN ('running', 'waiting', 'interrupted')))";
        self.execute(delete, params![before.as_microsecond(), RECEIPTS]).map(drop)
    }
}
