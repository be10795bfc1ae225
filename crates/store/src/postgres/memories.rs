//! Entries of long-term memory: their versions, who was lent them, and their end.

use async_trait::async_trait;
use skep_protocol::{Taint, value};
use tokio_postgres::Row;

use super::Postgres;
use super::fault::Attempt;
use super::sql::Sql;
use super::wire::{Fields, Params, column, params};
use crate::memory::MAX_VERSIONS;
use crate::{
    Draft, Filter, Label, Memories, Memory, Passage, Probe, Remembered, Result, RunId, Score,
};

/// A condition on `memories m`, which finds the filter's scopes, ids and tags in `$1` to `$3`.
pub(super) fn condition(filter: &Filter) -> String {
    let parts = [
        (true, "$1::text[] NOTNULL AND $2::text[] NOTNULL AND $3::text[] NOTNULL"),
        (!filter.scopes.is_empty(), "m.scope = ANY($1)"),
        (!filter.ids.is_empty(), "m.id = ANY($2)"),
        (!filter.tags.is_empty(), "ARRAY(SELECT json_array_elements(m.tags::json)::text) @> $3"),
        // In JSON text, a quote that is inside a string has a backslash before it.
        (filter.only_automatic, r#"m.source LIKE '{"run":%' AND m.source NOT LIKE '%","step":"%'"#),
        (!filter.with_private, "m.private ISNULL"),
        (!filter.with_past, "m.is_current AND (m.expires ISNULL OR m.expires > micros())"),
    ];
    Vec::from_iter(parts.into_iter().filter_map(|(holds, sql)| holds.then_some(sql))).join(" AND ")
}

/// Gives the tags as JSON, in which they are compared: the server cannot unquote one that holds U+0000.
pub(super) fn tags(filter: &Filter) -> Vec<String> {
    column(&filter.tags, |tag| value::json(tag).to_string())
}

fn memory(row: &Row) -> Attempt<Memory> {
    let label = Label {
        id: row.field("id")?,
        scope: row.field("scope")?,
        key: row.field("key")?,
        tags: row.json("tags")?,
        source: row.json("source")?,
        private: row.field("private")?,
        expires: row.field("expires")?,
    };
    Ok(Memory {
        number: row.field("number")?,
        label,
        version: row.field("version")?,
        at: row.field("at")?,
        passages: row.field("texts")?,
    })
}

impl Sql {
    /// One transaction at a time changes memory. So numbers commit in their order, and nothing is
    /// indexed or embedded while it is being forgotten.
    pub(super) async fn lock_memory(&self) -> Attempt<()> {
        self.lock("memory", &[""]).await
    }

    async fn remember(&self, Draft { label, passages }: &Draft) -> Attempt<Remembered> {
        let id = label.id.clone();
        let newest = "SELECT * FROM memories WHERE id = $1 AND is_current";
        let read = |row: &Row| {
            let numbers = (row.field::<i64>("number")?, row.field::<u64>("version")?);
            Ok((numbers, row.field::<String>("digest")?, row.field::<Option<Taint>>("private")?))
        };
        let current = self.first(newest, params![id], read).await?;
        let private =
            label.private.as_ref().or(current.as_ref().and_then(|current| current.2.as_ref()));
        let digest = value::digest((passages, &label.tags, private.is_some()));
        if let Some(run) = &label.source.run {
            self.lend(run, std::slice::from_ref(&id)).await?;
        }
        let mut version = 1;
        if let Some(((number, last), stored, _)) = &current {
            if *stored == digest {
                let renew = "UPDATE memories SET expires = $2, source = coalesce($3::text, source) WHERE number = $1";
                self.change(renew, params![number, label.expires, label.source.for_renewal()])
                    .await?;
                return Ok(Remembered { id, version: *last, is_new: false });
            }
            version = last + 1;
            let outdate = "WITH w AS (DELETE FROM words USING passages WHERE passage = number AND memory = $1)
                           UPDATE memories SET is_current = false WHERE number = $1";
            self.change(outdate, params![number]).await?;
            // Forgetting needs an old version's text, to erase it from the runs that have it.
            let old =
                "id = $1 AND version <= $2 AND NOT EXISTS (SELECT FROM holders WHERE id = $1)";
            self.erase(old, params![id, version.saturating_sub(MAX_VERSIONS)]).await?;
        }
        let insert = "WITH m AS (INSERT INTO memories (id, version, is_current, scope, key, digest, tags, source, private, at, expires)
                                 VALUES ($1::text, $2, true, $3::text, $4, $5, $6, $7, $8, micros(), $9) RETURNING number),
            p AS (INSERT INTO passages (memory, hash, text, part)
                  SELECT number, cut.* FROM m, unnest($10::text[], $11::text[]) WITH ORDINALITY cut RETURNING number, part)
            INSERT INTO words SELECT number, ($12::text[])[part] FROM p";
        let (tags, source) =
            (serde_json::to_string(&label.tags)?, serde_json::to_string(&label.source)?);
        let (hashes, texts) = (
            column(passages, |passage| value::hash(&passage.0)),
            column(passages, |passage| &passage.0),
        );
        let (terms, Label { scope, key, expires, .. }) =
            (column(passages, |passage| passage.1.to_lowercase()), label);
        self.change(
            insert,
            params![
                id, version, scope, key, digest, tags, source, private, expires, hashes, texts,
                terms
            ],
        )
        .await?;
        Ok(Remembered { id, version, is_new: true })
    }

    /// Deletes the versions that meet a condition.
    async fn erase(&self, condition: &str, params: Params<'_>) -> Attempt<()> {
        let delete = format!(
            "WITH m AS (DELETE FROM memories WHERE {condition} RETURNING number)
             SELECT hash FROM m JOIN passages ON memory = m.number"
        );
        let hashes: Vec<String> = self.all(&delete, params, |row| row.field("hash")).await?;
        let unembed = "DELETE FROM vectors WHERE hash = ANY($1::text[])
                       AND NOT EXISTS (SELECT FROM passages WHERE hash = vectors.hash)";
        self.change(unembed, params![hashes]).await.map(drop)
    }

    pub(super) async fn forget_expired(&self) -> Attempt<()> {
        let expired = "id IN (SELECT id FROM memories m WHERE expires <= micros() AND is_current
                              AND NOT EXISTS (SELECT FROM holders WHERE id = m.id))";
        self.lock_memory().await?;
        self.erase(expired, &[]).await
    }

    async fn lend(&self, run: &RunId, ids: &[String]) -> Attempt<()> {
        let insert = "INSERT INTO holders SELECT unnest($1::text[]), number FROM runs WHERE id = $2
                      ON CONFLICT DO NOTHING";
        self.change(insert, params![ids, run]).await.map(drop)
    }
}

#[async_trait]
impl Memories for Postgres {
    async fn remember(&self, drafts: Vec<Draft>) -> Result<Vec<Remembered>> {
        let drafts = &drafts;
        let remember = |sql: Sql| async move {
            sql.lock_memory().await?;
            let mut remembered = Vec::new();
            for draft in drafts {
                remembered.push(sql.remember(draft).await?);
            }
            Ok(remembered)
        };
        self.db.write(remember).await
    }

    async fn memories(&self, filter: &Filter, after: i64) -> Result<Vec<Memory>> {
        let sized = format!(
            "SELECT *, (SELECT coalesce(sum(octet_length(text)), 0) FROM passages WHERE memory = m.number) AS bytes
             FROM memories m WHERE {} AND number > $4",
            condition(filter)
        );
        let query = &format!(
            "SELECT *, ARRAY(SELECT text FROM passages WHERE memory = m.number ORDER BY part) AS texts
             FROM ({}) m ORDER BY number",
            Sql::paged(&sized, "number")
        );
        let read = |sql: Sql| async move {
            sql.all(query, params![filter.scopes, filter.ids, tags(filter), after], memory).await
        };
        self.db.read(read).await
    }

    async fn has_any(&self, filter: &Filter) -> Result<bool> {
        let query = &format!("SELECT FROM memories m WHERE {} LIMIT 1", condition(filter));
        let read = |sql: Sql| async move {
            sql.change(query, params![filter.scopes, filter.ids, tags(filter)]).await
        };
        Ok(self.db.read(read).await? > 0)
    }

    async fn scopes(&self) -> Result<Vec<String>> {
        self.db.read(|sql| async move { sql.distinct("memories", "scope").await }).await
    }

    async fn scores(
        &self,
        filter: &Filter,
        terms: Vec<String>,
        meaning: Option<Probe>,
    ) -> Result<Vec<Score>> {
        let (terms, meaning) = (&terms, meaning.as_ref());
        self.db.read(|sql| async move { sql.scores(filter, terms, meaning).await }).await
    }

    async fn passages(&self, numbers: Vec<i64>) -> Result<Vec<Passage>> {
        let query = "SELECT m.*, p.number AS passage, part, ARRAY[text] AS texts
                     FROM unnest($1::bigint[]) WITH ORDINALITY AS asked (passage, place)
                     JOIN passages p ON p.number = passage JOIN memories m ON m.number = p.memory ORDER BY place";
        let read = |row: &Row| {
            Ok(Passage {
                number: row.field("passage")?,
                part: row.field("part")?,
                memory: memory(row)?,
            })
        };
        let numbers = &numbers;
        self.db.read(|sql| async move { sql.all(query, params![numbers], read).await }).await
    }

    async fn embedder(&self, probe: Vec<f32>) -> Result<i64> {
        let probe = &probe;
        self.db.write(|sql| async move { sql.embedder(probe).await }).await
    }

    async fn unembedded(&self, filter: &Filter, embedder: i64) -> Result<Vec<i64>> {
        self.db.read(|sql| async move { sql.unembedded(filter, embedder).await }).await
    }

    async fn embed(&self, embedder: i64, vectors: Vec<(String, Vec<f32>)>) -> Result<()> {
        let vectors = &vectors;
        self.db.write(|sql| async move { sql.embed(embedder, vectors).await }).await
    }

    async fn lend(&self, run: &RunId, ids: Vec<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ids = &ids;
        self.db.write(|sql| async move { sql.lend(run, ids).await }).await
    }

    async fn lent(&self, run: &RunId) -> Result<Vec<String>> {
        let read = |sql: Sql| async move {
            let run = sql.number(run).await?;
            sql.all("SELECT id FROM holders WHERE run = $1", params![run], |row| row.field("id"))
                .await
        };
        self.db.read(read).await
    }

    async fn holders(&self, ids: Vec<String>) -> Result<Vec<RunId>> {
        let query = "SELECT DISTINCT r.id FROM holders h JOIN runs r ON r.number = h.run WHERE h.id = ANY($1::text[])";
        let ids = &ids;
        self.db
            .read(|sql| async move { sql.all(query, params![ids], |row| row.field("id")).await })
            .await
    }

    async fn forget(&self, ids: Vec<String>) -> Result<()> {
        let ids = &ids;
        let forget = |sql: Sql| async move {
            sql.lock_memory().await?;
            sql.erase("id = ANY($1::text[])", params![ids]).await?;
            sql.change("DELETE FROM holders WHERE id = ANY($1::text[])", params![ids])
                .await
                .map(drop)
        };
        self.db.write(forget).await
    }

    /// `VACUUM FULL` would stop every node, and still leave the text in the server's log of writes.
    async fn purge(&self) -> Result<()> {
        let vacuum = "VACUUM memories, passages, words, postings, vectors, journal, blobs";
        self.db.read(|sql| async move { Ok(sql.batch_execute(vacuum).await?) }).await
    }
}
