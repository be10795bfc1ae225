//! Results kept for later runs.

use jiff::Timestamp;
use rusqlite::params;
use skep_protocol::Data;

use super::open::{Attempt, Db, now, text, time};
use crate::Cached;

impl Db {
    pub(super) fn keep(&self, space: &str, name: &str, value: &Data) -> Attempt<()> {
        let replace = "REPLACE INTO cache VALUES (?1, ?2, ?3, ?4)";
        self.execute(replace, params![space, name, now(), value.to_string()]).map(drop)
    }

    pub(super) fn recall(&self, space: &str, name: &str) -> Attempt<Option<Cached>> {
        self.first("SELECT * FROM cache WHERE space = ?1 AND name = ?2", [space, name], |row| {
            Ok(Cached { value: serde_json::from_str(text(row, "value")?)?, at: time(row, "at")? })
        })
    }

    pub(super) fn forget(&self, before: Timestamp) -> Attempt<()> {
        self.execute("DELETE FROM cache WHERE at < ?1", [before.as_microsecond()]).map(drop)
    }
}
