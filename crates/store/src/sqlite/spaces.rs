//! The shared spaces: every change, and a snapshot of each key.
//!
//! An append to a list adds a change and leaves the snapshot alone, so its cost does not grow
//! with the list.

use async_trait::async_trait;
use rusqlite::params;
use skep_protocol::{Cell, Data, Entry, Key, Refusal, Taint, Update, value};

use super::Sqlite;
use super::open::{Db, now};
use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::space::Head;
use crate::{Cached, Result, Spaces, Topic, Version, Write, distinct};

#[async_trait]
impl Spaces for Sqlite {
    async fn get(&self, space: &str, key: &Key) -> Result<Entry> {
        let (space, key) = (space.to_owned(), key.clone());
        self.thread.read(move |db| db.entry(&space, key)).await
    }

    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>> {
        // No UTF-8 text holds the byte FF, so it sorts after every key with the prefix.
        let query = "SELECT key FROM snapshots
                     WHERE space = ?1 AND key >= max(?2, ?3) AND key > ?3 AND key < ?2 || x'ff'
                     ORDER BY key";
        let [space, prefix, after] =
            [space, prefix, after.map_or("", Key::as_str)].map(str::to_owned);
        let read = move |db: &Db| {
            db.page(query, [&space, &prefix, &after], |row| {
                let entry = db.entry(&space, row.at(0)?)?;
                let bytes = value::size(&entry.value);
                Ok((entry, bytes))
            })
        };
        self.thread.read(read).await
    }

    async fn write(&self, space: &str, write: Write) -> Result<Result<u64, Refusal>> {
        let space = space.to_owned();
        let change_all = move |db: &Db| {
            if let Some(lease) = &write.lease {
                db.fence(lease)?;
            }
            db.execute("SAVEPOINT write", [])?;
            let mut outcome = Ok(0);
            for update in &write.updates {
                outcome = db.change(&space, update, &write)?;
                if outcome.is_err() {
                    db.execute("ROLLBACK TO write", [])?;
                    break;
                }
            }
            db.execute("RELEASE write", [])?;
            db.announce([Topic::Spaces]);
            Ok(outcome)
        };
        self.thread.write(change_all).await
    }

    async fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Result<Vec<Version>> {
        let (space, key) = (space.to_owned(), key.cloned());
        self.thread.read(move |db| db.history(&space, key.as_ref(), after)).await
    }

    async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Version>> {
        let query = "SELECT * FROM changes WHERE space = ?1 AND key = ?2 AND position < ?3
                     ORDER BY position DESC LIMIT ?4";
        let params =
            (space.to_owned(), key.as_str().to_owned(), before.min(i64::MAX as u64), limit);
        self.thread.read(move |db| db.page(query, params, sized_version)).await
    }

    async fn spaces(&self) -> Result<Vec<String>> {
        self.thread.read(|db| db.all(&distinct("snapshots", "space"), [])).await
    }

    async fn position(&self, space: &str) -> Result<u64> {
        let space = space.to_owned();
        self.thread.read(move |db| db.position(&space)).await
    }

    async fn keep(
        &self,
        space: &str,
        name: &str,
        value: Data,
        private: Option<Taint>,
    ) -> Result<()> {
        let (space, name) = (space.to_owned(), name.to_owned());
        let keep = move |db: &Db| {
            let row = (space, name, now(), value.to_string(), private.as_ref().map(Taint::as_str));
            db.execute("REPLACE INTO cache VALUES (?1, ?2, ?3, ?4, ?5)", row).map(drop)
        };
        self.thread.write(keep).await
    }

    async fn recall(&self, space: &str, name: &str) -> Result<Option<Cached>> {
        let query = "SELECT * FROM cache WHERE space = ?1 AND name = ?2";
        let params = [space, name].map(str::to_owned);
        self.thread.read(move |db| db.first(query, params)).await
    }
}

impl Db {
    fn cell(&self, space: &str, key: &Key) -> Fallible<Cell> {
        let query = "SELECT value, version, position FROM snapshots WHERE space = ?1 AND key = ?2";
        let snapshot = self.first::<(String, _, _)>(query, [space, key.as_str()])?;
        let (mut cell, mut position) = match snapshot {
            Some((json, version, at)) => (Cell::new(serde_json::from_str(&json)?, version), at),
            None => Default::default(),
        };
        loop {
            let appends = self.history(space, Some(key), position)?;
            let Some(last) = appends.last() else { return Ok(cell) };
            position = last.position;
            for append in &appends {
                cell.apply(&append.change);
            }
        }
    }

    fn entry(&self, space: &str, key: Key) -> Fallible<Entry> {
        let cell = self.cell(space, &key)?;
        Ok(self.head(space, &key)?.entry(key, &cell))
    }

    fn head(&self, space: &str, key: &Key) -> Fallible<Head> {
        let newest = "SELECT version, list_bytes, private, is_redacted FROM changes
                      WHERE space = ?1 AND key = ?2 ORDER BY position DESC LIMIT 1";
        Ok(self.first(newest, [space, key.as_str()])?.unwrap_or_default())
    }

    fn change(
        &self,
        space: &str,
        update: &Update,
        write: &Write,
    ) -> Fallible<Result<u64, Refusal>> {
        let Update { change, op_id, .. } = update;
        let done = "SELECT version FROM changes WHERE space = ?1 AND op_id = ?2";
        if let Some(version) = self.first(done, params![space, op_id])? {
            return Ok(Ok(version));
        }
        let (key, position) = (&update.key.key, self.position(space)? + 1);
        let mut head = self.head(space, key)?.marked(change, write);
        if !head.try_append(update) {
            let json = match head.apply(self.cell(space, key)?, update) {
                Ok(json) => json,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let replace = "REPLACE INTO snapshots VALUES (?1, ?2, ?3, ?4, ?5)";
            self.execute(replace, params![space, key.as_str(), position, head.version, json])?;
        }
        let (change, private) = (serde_json::to_string(change)?, head.private.as_ref());
        self.execute(
            "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            params![
                space,
                position,
                key.as_str(),
                head.version,
                write.writer,
                now(),
                op_id,
                head.list_bytes,
                change,
                private.map(Taint::as_str),
                write.hops,
                head.is_redacted
            ],
        )?;
        Ok(Ok(head.version))
    }

    fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Fallible<Vec<Version>> {
        let query = match key {
            Some(_) => {
                "SELECT * FROM changes WHERE space = ?1 AND key = ?2 AND position > ?3 ORDER BY position"
            }
            None => {
                "SELECT * FROM changes WHERE space = ?1 AND ?2 ISNULL AND position > ?3 ORDER BY position"
            }
        };
        self.page(query, params![space, key.map(Key::as_str), after], sized_version)
    }

    fn position(&self, space: &str) -> Fallible<u64> {
        let query = "SELECT position FROM changes WHERE space = ?1 ORDER BY position DESC LIMIT 1";
        Ok(self.first(query, [space])?.unwrap_or(0))
    }
}

fn sized_version(row: &rusqlite::Row<'_>) -> Fallible<(Version, usize)> {
    Ok((Version::from_row(row)?, row.text("change")?.len()))
}
