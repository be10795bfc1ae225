//! The shared spaces: every change, and a snapshot of each key. One transaction at a time writes to
//! a space, so its positions commit in their order and a watcher skips none.

use jiff::Timestamp;
use skep_protocol::{Cell, Data, Entry, Key, Refusal, Taint, Update};
use tokio_postgres::Row;

use super::fault::Attempt;
use super::sql::Sql;
use super::wire::{Fields, Params, column, params};
use crate::space::{Head, Marks};
use crate::{Cached, PAGE_ROWS, Result, Version, Write};

/// The newest change to the key `s.key` of the space `$1`.
const NEWEST: &str = "SELECT version, list_bytes, private, is_redacted FROM changes
                      WHERE space = $1 AND key = s.key ORDER BY space DESC, key DESC, position DESC LIMIT 1";

fn cells(condition: &str) -> String {
    format!(
        "SELECT s.key, s.value, s.version, s.position, newest.private, newest.is_redacted,
                coalesce(list_bytes, octet_length(value)) AS bytes
         FROM snapshots s, LATERAL ({NEWEST}) newest WHERE s.space = $1 AND {condition}"
    )
}

fn version(row: &Row) -> Attempt<Version> {
    Ok(Version {
        position: row.field("position")?,
        key: row.field("key")?,
        version: row.field("version")?,
        change: row.json("change")?,
        writer: row.field("writer")?,
        at: row.field("at")?,
        private: row.field("private")?,
        hops: row.field("hops")?,
        is_redacted: row.field("is_redacted")?,
    })
}

fn marks(row: &Row) -> Attempt<Marks> {
    let is_redacted = row.field::<Option<bool>>("is_redacted")?.unwrap_or(false);
    Ok(Marks { private: row.field("private")?, is_redacted })
}

impl Sql {
    /// One statement, so that a snapshot and the appends to it are of one moment.
    async fn cells(&self, condition: &str, params: Params<'_>) -> Attempt<Vec<(Key, Cell, Marks)>> {
        let query = format!(
            "SELECT key, value, version, private, is_redacted, ARRAY(
                 SELECT change FROM changes c WHERE c.space = $1 AND c.key = page.key
                 AND c.position > page.position ORDER BY c.position) AS appends
             FROM ({}) page ORDER BY key",
            Self::paged(&cells(condition), "key")
        );
        let read = |row: &Row| {
            let mut cell = Cell::new(row.json("value")?, row.field("version")?);
            for append in row.field::<Vec<String>>("appends")? {
                cell.apply(&serde_json::from_str(&append)?);
            }
            Ok((row.field("key")?, cell, marks(row)?))
        };
        self.all(&query, params, read).await
    }

    async fn cell(&self, space: &str, key: &Key) -> Attempt<(Cell, Marks)> {
        let found = self.cells("s.key = $2", params![space, key]).await?.pop();
        Ok(found.map(|(_, cell, marks)| (cell, marks)).unwrap_or_default())
    }

    pub(super) async fn get(&self, space: &str, key: &Key) -> Attempt<Entry> {
        let (cell, marks) = self.cell(space, key).await?;
        Ok(marks.entry(key.clone(), &cell))
    }

    pub(super) async fn list(&self, space: &str, prefix: &str, after: &str) -> Attempt<Vec<Entry>> {
        // No key is this long, so it sorts after every key with the prefix.
        let condition = "s.key >= $2 AND s.key > $3 AND s.key < $2 || repeat(chr(1114111), 200)";
        let cells = self.cells(condition, params![space, prefix, after]).await?;
        Ok(cells.into_iter().map(|(key, cell, marks)| marks.entry(key, &cell)).collect())
    }

    pub(super) async fn write(
        &self,
        writes: &[(String, Write)],
    ) -> Attempt<Vec<Result<Result<u64, Refusal>>>> {
        let runs = writes.iter().filter_map(|(_, write)| Some(write.lease.as_ref()?.number));
        let holds = self.holds(&Vec::from_iter(runs), true).await?;
        self.lock("space", &column(writes, |(space, _)| space.as_str())).await?;
        let mut outcomes = Vec::new();
        for (space, write) in writes {
            outcomes.push(match write.lease.as_ref().map(|lease| holds.fence(lease)) {
                Some(Err(fenced)) => Err(fenced),
                _ => Ok(self.write_one(space, write).await?),
            });
        }
        Ok(outcomes)
    }

    async fn write_one(&self, space: &str, write: &Write) -> Attempt<Result<u64, Refusal>> {
        if let [update] = &write.updates[..] {
            return self.update(space, update, write).await;
        }
        self.batch_execute("SAVEPOINT write").await?;
        let mut outcome = Ok(0);
        for update in &write.updates {
            outcome = self.update(space, update, write).await?;
            if outcome.is_err() {
                self.batch_execute("ROLLBACK TO write").await?;
                break;
            }
        }
        self.batch_execute("RELEASE write").await?;
        Ok(outcome)
    }

    async fn update(
        &self,
        space: &str,
        update: &Update,
        write: &Write,
    ) -> Attempt<Result<u64, Refusal>> {
        let key = &update.key.key;
        let query = format!(
            "SELECT newest.*, (SELECT version FROM changes WHERE space = $1 AND op_id = $3) AS done
             FROM (SELECT $2::text AS key) s LEFT JOIN LATERAL ({NEWEST}) newest ON true"
        );
        let read = |row: &Row| {
            let head = Head {
                version: row.field::<Option<u64>>("version")?.unwrap_or(0),
                list_bytes: row.field("list_bytes")?,
            };
            Ok((head, marks(row)?, row.field("done")?))
        };
        let (head, marks, done) = self.one(&query, params![space, key, update.op_id], read).await?;
        if let Some(version) = done {
            return Ok(Ok(version));
        }
        let (head, snapshot) = match head.appended(update) {
            Some(grown) => (grown, None),
            None => match Head::changed(self.cell(space, key).await?.0, update) {
                Ok((head, json)) => (head, Some(json)),
                Err(refusal) => return Ok(Err(refusal)),
            },
        };
        let Marks { private, is_redacted } = marks.after(&update.change, write);
        let insert = "WITH next AS (SELECT coalesce(max(position), 0) + 1 AS position FROM changes WHERE space = $1::text),
            s AS (INSERT INTO snapshots SELECT $1, $2::text, position, $3, $9::text FROM next WHERE $9 NOTNULL
                  ON CONFLICT (space, key) DO UPDATE SET position = excluded.position, version = $3, value = $9)
            INSERT INTO changes SELECT $1, position, $2, $3, $4, micros(), $5::text, $6, $7, $8, $10, $11 FROM next";
        let (Head { version, list_bytes }, change) = (head, serde_json::to_string(&update.change)?);
        self.change(
            insert,
            params![
                space,
                key,
                version,
                write.writer,
                update.op_id,
                list_bytes,
                change,
                private,
                snapshot,
                write.hops,
                is_redacted
            ],
        )
        .await?;
        Ok(Ok(version))
    }

    pub(super) async fn history(
        &self,
        space: &str,
        key: Option<&Key>,
        after: u64,
    ) -> Attempt<Vec<Version>> {
        let query = format!(
            "SELECT *, octet_length(change) AS bytes FROM changes WHERE space = $1 AND {} AND position > $3",
            if key.is_some() { "key = $2" } else { "$2::text ISNULL" }
        );
        self.page(&query, "position", params![space, key, after], version).await
    }

    pub(super) async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Attempt<Vec<Version>> {
        let query = "SELECT *, octet_length(change) AS bytes FROM changes
                     WHERE space = $1 AND key = $2 AND position < $3 ORDER BY position DESC LIMIT $4";
        self.page(query, "position DESC", params![space, key, before, limit], version).await
    }

    /// A page of an indexed column's values. It steps from each to the next, and reads no row between.
    pub(super) async fn distinct(&self, table: &str, column: &str) -> Attempt<Vec<String>> {
        let query = format!(
            "WITH RECURSIVE found (it) AS (
                 SELECT min({column}) FROM {table} UNION ALL
                 SELECT (SELECT min({column}) FROM {table} WHERE {column} > it) FROM found WHERE it NOTNULL)
             SELECT it FROM found WHERE it NOTNULL LIMIT {PAGE_ROWS}"
        );
        self.all(&query, &[], |row| row.field("it")).await
    }

    pub(super) async fn position(&self, space: &str) -> Attempt<u64> {
        let query = "SELECT coalesce(max(position), 0) AS last FROM changes WHERE space = $1";
        self.one(query, params![space], |row| row.field("last")).await
    }

    pub(super) async fn keep(
        &self,
        space: &str,
        name: &str,
        value: &Data,
        private: Option<&Taint>,
    ) -> Attempt<()> {
        let replace = "INSERT INTO cache VALUES ($1::text, $2::text, micros(), $3, $4)
                       ON CONFLICT (space, name) DO UPDATE SET at = micros(), value = $3, private = $4";
        self.change(replace, params![space, name, value.to_string(), private]).await.map(drop)
    }

    pub(super) async fn recall(&self, space: &str, name: &str) -> Attempt<Option<Cached>> {
        let read = |row: &Row| {
            Ok(Cached {
                value: row.json("value")?,
                at: row.field("at")?,
                private: row.field("private")?,
            })
        };
        self.first("SELECT * FROM cache WHERE space = $1 AND name = $2", params![space, name], read)
            .await
    }

    pub(super) async fn drop_cached(&self, before: Timestamp) -> Attempt<()> {
        let delete = "DELETE FROM cache WHERE at < $1 AND (space != $2 OR at < (
                          SELECT coalesce(min(started), $1) FROM runs
                          WHERE status IN ('running', 'waiting', 'interrupted')))";
        self.change(delete, params![before, crate::RECEIPTS]).await.map(drop)
    }
}
