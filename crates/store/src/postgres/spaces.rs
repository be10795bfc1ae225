//! The shared spaces: every change, and a snapshot of each key. One transaction at a time writes to
//! a space, so its positions commit in their order and a watcher skips none.

use async_trait::async_trait;
use skep_protocol::{Cell, Data, Entry, Key, Refusal, Taint, Update};

use super::Postgres;
use super::sql::{Sql, paged};
use super::wire::{column, params};
use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::space::Head;
use crate::{Cached, Result, Spaces, Topic, Version, Write, distinct};

/// The newest change to the key `s.key` of the space `$1`.
const NEWEST: &str = "SELECT version, list_bytes, private, is_redacted FROM changes
                      WHERE space = $1 AND key = s.key ORDER BY space DESC, key DESC, position DESC LIMIT 1";

/// Selects a page of keys. It is one statement, so that a snapshot and the appends to it are of one moment.
fn keys(condition: &str) -> String {
    let sized = format!(
        "SELECT s.key, s.value, s.version, s.position, list_bytes, newest.private, newest.is_redacted,
                coalesce(list_bytes, octet_length(value)) AS bytes
         FROM snapshots s, LATERAL ({NEWEST}) newest WHERE s.space = $1 AND {condition}"
    );
    format!(
        "SELECT key, value, version, list_bytes, private, is_redacted, ARRAY(
             SELECT change FROM changes c WHERE c.space = $1 AND c.key = page.key
             AND c.position > page.position ORDER BY c.position) AS appends
         FROM ({}) page ORDER BY key",
        paged(&sized, "key")
    )
}

impl FromRow for Cell {
    /// Reads a row of [`keys`].
    fn from_row(row: &impl Row) -> Fallible<Self> {
        let mut cell = Self::new(row.json("value")?, row.field("version")?);
        for append in row.field::<Vec<String>>("appends")? {
            cell.apply(&serde_json::from_str(&append)?);
        }
        Ok(cell)
    }
}

impl FromRow for Entry {
    /// Reads a row of [`keys`].
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok(Head::from_row(row)?.entry(row.field("key")?, &Cell::from_row(row)?))
    }
}

impl Sql {
    pub(super) async fn write(
        &self,
        writes: &[(String, Write)],
    ) -> Fallible<Vec<Result<Result<u64, Refusal>>>> {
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

    async fn write_one(&self, space: &str, write: &Write) -> Fallible<Result<u64, Refusal>> {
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
    ) -> Fallible<Result<u64, Refusal>> {
        let key = &update.key.key;
        let query = format!(
            "SELECT newest.*, (SELECT version FROM changes WHERE space = $1 AND op_id = $3) AS done
             FROM (SELECT $2::text AS key) s LEFT JOIN LATERAL ({NEWEST}) newest ON true"
        );
        let rows = self.rows(&query, params![space, key, update.op_id]).await?;
        let newest = rows.first().ok_or("a row is missing")?;
        if let Some(version) = newest.field("done")? {
            return Ok(Ok(version));
        }
        let (mut head, mut snapshot) =
            (Head::from_row(newest)?.marked(&update.change, write), None);
        if !head.try_append(update) {
            let cell = self.first(&keys("s.key = $2"), params![space, key]).await?;
            match head.apply(cell.unwrap_or_default(), update) {
                Ok(json) => snapshot = Some(json),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        let insert = "WITH next AS (SELECT coalesce(max(position), 0) + 1 AS position FROM changes WHERE space = $1::text),
            s AS (INSERT INTO snapshots SELECT $1, $2::text, position, $3, $9::text FROM next WHERE $9 NOTNULL
                  ON CONFLICT (space, key) DO UPDATE SET position = excluded.position, version = $3, value = $9)
            INSERT INTO changes SELECT $1, position, $2, $3, $4, micros(), $5::text, $6, $7, $8, $10, $11 FROM next";
        let Head { version, list_bytes, private, is_redacted } = head;
        let change = serde_json::to_string(&update.change)?;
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
}

#[async_trait]
impl Spaces for Postgres {
    async fn get(&self, space: &str, key: &Key) -> Result<Entry> {
        let found = self.db.all(&keys("s.key = $2"), params![space, key]).await?.pop();
        Ok(found.unwrap_or_else(|| Head::default().entry(key.clone(), &Cell::default())))
    }

    async fn list(&self, space: &str, prefix: &str, after: Option<&Key>) -> Result<Vec<Entry>> {
        // No key is this long, so it sorts after every key with the prefix.
        let query = keys("s.key >= $2 AND s.key > $3 AND s.key < $2 || repeat(chr(1114111), 200)");
        self.db.all(&query, params![space, prefix, after.map_or("", Key::as_str)]).await
    }

    async fn write(&self, space: &str, write: Write) -> Result<Result<u64, Refusal>> {
        let outcome = self.writes.call((space.into(), write), 0).await;
        outcome.inspect(|_| self.pokes.announce([Topic::Spaces]))
    }

    async fn history(&self, space: &str, key: Option<&Key>, after: u64) -> Result<Vec<Version>> {
        let query = format!(
            "SELECT *, octet_length(change) AS bytes FROM changes WHERE space = $1 AND {} AND position > $3",
            if key.is_some() { "key = $2" } else { "$2::text ISNULL" }
        );
        self.db.all(&paged(&query, "position"), params![space, key, after]).await
    }

    async fn latest(
        &self,
        space: &str,
        key: &Key,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Version>> {
        let query = "SELECT *, octet_length(change) AS bytes FROM changes
                     WHERE space = $1 AND key = $2 AND position < $3 ORDER BY position DESC LIMIT $4";
        self.db.all(&paged(query, "position DESC"), params![space, key, before, limit]).await
    }

    async fn spaces(&self) -> Result<Vec<String>> {
        self.db.all(&distinct("snapshots", "space"), &[]).await
    }

    async fn position(&self, space: &str) -> Result<u64> {
        let query = "SELECT coalesce(max(position), 0) FROM changes WHERE space = $1";
        Ok(self.db.all(query, params![space]).await?.pop().unwrap_or(0))
    }

    async fn keep(
        &self,
        space: &str,
        name: &str,
        value: Data,
        private: Option<Taint>,
    ) -> Result<()> {
        let replace = "INSERT INTO cache VALUES ($1::text, $2::text, micros(), $3, $4)
                       ON CONFLICT (space, name) DO UPDATE SET at = micros(), value = $3, private = $4";
        self.db.change(replace, params![space, name, value.to_string(), private]).await.map(drop)
    }

    async fn recall(&self, space: &str, name: &str) -> Result<Option<Cached>> {
        let query = "SELECT * FROM cache WHERE space = $1 AND name = $2";
        Ok(self.db.all(query, params![space, name]).await?.pop())
    }
}
