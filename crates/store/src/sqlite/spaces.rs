//! The shared spaces: every change, and a snapshot of each key.
//!
//! An append to a list adds a change and leaves the snapshot alone, so its cost does not grow
//! with the list.

use rusqlite::{Row, params};
use skep_protocol::value;
use skep_protocol::{Cell, Entry, Key, Refusal, Taint, Update};

use super::open::{Attempt, Db, now, taint, text, time};
use crate::space::{Head, Marks};
use crate::{Version, Write};

impl Db {
    fn cell(&self, space: &str, key: &Key) -> Attempt<Cell> {
        let query = "SELECT * FROM snapshots WHERE space = ?1 AND key = ?2";
        let snapshot = self.first(query, [space, key.as_str()], |row| {
            let cell = Cell::new(serde_json::from_str(text(row, "value")?)?, row.get("version")?);
            Ok((cell, row.get("position")?))
        })?;
        let (mut cell, mut position) = snapshot.unwrap_or_default();
        loop {
            let appends = self.history(space, Some(key), position)?;
            let Some(last) = appends.last() else { return Ok(cell) };
            position = last.position;
            for append in &appends {
                cell.apply(&append.change);
            }
        }
    }

    pub(super) fn get(&self, space: &str, key: Key) -> Attempt<Entry> {
        let cell = self.cell(space, &key)?;
        Ok(self.marks(space, &key)?.entry(key, &cell))
    }

    fn marks(&self, space: &str, key: &Key) -> Attempt<Marks> {
        let newest = "SELECT private, is_redacted FROM changes WHERE space = ?1 AND key = ?2
                      ORDER BY position DESC LIMIT 1";
        let read = |row: &Row<'_>| {
            Ok(Marks { private: taint(row)?, is_redacted: row.get("is_redacted")? })
        };
        Ok(self.first(newest, [space, key.as_str()], read)?.unwrap_or_default())
    }

    pub(super) fn list(
        &self,
        space: &str,
        prefix: &str,
        after: Option<&Key>,
    ) -> Attempt<Vec<Entry>> {
        // No UTF-8 text holds the byte FF, so it sorts after every key with the prefix.
        let query = "SELECT key FROM snapshots
                     WHERE space = ?1 AND key >= max(?2, ?3) AND key > ?3 AND key < ?2 || x'ff'
                     ORDER BY key";
        self.page(query, [space, prefix, after.map_or("", Key::as_str)], |row| {
            let entry = self.get(space, text(row, "key")?.parse()?)?;
            let bytes = value::size(&entry.value);
            Ok((entry, bytes))
        })
    }

    pub(super) fn write(&self, space: &str, write: &Write) -> Attempt<Result<u64, Refusal>> {
        write.lease.as_ref().map(|lease| self.fence(lease)).transpose()?;
        self.execute("SAVEPOINT write", [])?;
        let mut outcome = Ok(0);
        for update in &write.updates {
            outcome = self.change(space, update, write)?;
            if outcome.is_err() {
                self.execute("ROLLBACK TO write", [])?;
                break;
            }
        }
        self.execute("RELEASE write", [])?;
        Ok(outcome)
    }

    fn change(&self, space: &str, update: &Update, write: &Write) -> Attempt<Result<u64, Refusal>> {
        let done = "SELECT version FROM changes WHERE space = ?1 AND op_id = ?2";
        if let Some(version) =
            self.first(done, params![space, update.op_id], |row| Ok(row.get(0)?))?
        {
            return Ok(Ok(version));
        }
        let (key, position) = (&update.key.key, self.position(space)? + 1);
        let Head { version, list_bytes } = match self.head(space, key)?.appended(update) {
            Some(grown) => grown,
            None => match Head::changed(self.cell(space, key)?, update) {
                Ok((head, json)) => {
                    let replace = "REPLACE INTO snapshots VALUES (?1, ?2, ?3, ?4, ?5)";
                    self.execute(
                        replace,
                        params![space, key.as_str(), position, head.version, json],
                    )?;
                    head
                }
                Err(refusal) => return Ok(Err(refusal)),
            },
        };
        let Marks { private, is_redacted } = self.marks(space, key)?.after(&update.change, write);
        let change = serde_json::to_string(&update.change)?;
        self.execute(
            "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            params![
                space,
                position,
                key.as_str(),
                version,
                write.writer,
                now(),
                update.op_id,
                list_bytes,
                change,
                private.as_ref().map(Taint::as_str),
                write.hops,
                is_redacted
            ],
        )?;
        Ok(Ok(version))
    }

    fn head(&self, space: &str, key: &Key) -> Attempt<Head> {
        let newest = "SELECT version, list_bytes FROM changes WHERE space = ?1 AND key = ?2
                      ORDER BY position DESC LIMIT 1";
        let read = |row: &Row<'_>| Ok(Head { version: row.get(0)?, list_bytes: row.get(1)? });
        Ok(self.first(newest, [space, key.as_str()], read)?.unwrap_or_default())
    }

    pub(super) fn history(
        &self,
        space: &str,
        key: Option<&Key>,
        after: u64,
    ) -> Attempt<Vec<Version>> {
        match key {
            Some(key) => self.page(
                "SELECT * FROM changes WHERE space = ?1 AND key = ?2 AND position > ?3
                 ORDER BY position",
                params![space, key.as_str(), after],
                version,
            ),
            None => self.page(
                "SELECT * FROM changes WHERE space = ?1 AND position > ?2 ORDER BY position",
                params![space, after],
                version,
            ),
        }
    }

    pub(super) fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Attempt<Vec<Version>> {
        let query = "SELECT * FROM changes WHERE space = ?1 AND key = ?2 AND position < ?3
                     ORDER BY position DESC LIMIT ?4";
        self.page(query, params![space, key.as_str(), before.min(i64::MAX as u64), limit], version)
    }

    /// A page of an indexed column's values. It steps from each to the next, and reads no row between.
    pub(super) fn distinct(&self, table: &str, column: &str) -> Attempt<Vec<String>> {
        let query = format!(
            "WITH RECURSIVE found(it) AS (
                 SELECT min({column}) FROM {table} UNION ALL
                 SELECT (SELECT min({column}) FROM {table} WHERE {column} > it) FROM found WHERE it NOTNULL)
             SELECT it FROM found WHERE it NOTNULL"
        );
        self.page(&query, [], |row| Ok((row.get(0)?, 0)))
    }

    pub(super) fn position(&self, space: &str) -> Attempt<u64> {
        let query = "SELECT position FROM changes WHERE space = ?1 ORDER BY position DESC LIMIT 1";
        Ok(self.first(query, [space], |row| Ok(row.get(0)?))?.unwrap_or(0))
    }
}

fn version(row: &Row<'_>) -> Attempt<(Version, usize)> {
    let change = text(row, "change")?;
    let version = Version {
        position: row.get("position")?,
        key: text(row, "key")?.parse()?,
        version: row.get("version")?,
        change: serde_json::from_str(change)?,
        writer: row.get("writer")?,
        at: time(row, "at")?,
        private: taint(row)?,
        hops: row.get("hops")?,
        is_redacted: row.get("is_redacted")?,
    };
    Ok((version, change.len()))
}
