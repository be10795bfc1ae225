//! Scores passages: by their words with BM25, and by their vectors. With pgvector the server compares
//! those, and without it they are fetched. Either way the search is exact.

use std::collections::HashMap;

use skep_protocol::value;
use tokio_postgres::Row;

use super::fault::Attempt;
use super::memories::{condition, tags};
use super::sql::Sql;
use super::wire::{Fields, params};
use crate::memory::{SAME_MODEL, cosine};
use crate::{Filter, Probe, Score};

const PASSAGES: &str = "memories m JOIN passages p ON p.memory = m.number
                        LEFT JOIN vectors v ON v.hash = p.hash AND v.embedder = $4";

/// This ranks as SQLite's FTS5 does: k1 is 1.2, b is 0.75, and a word that most passages have
/// counts a little.
const BM25: &str = "WITH corpus AS MATERIALIZED (SELECT count(*) AS size, avg(length)::float8 AS usual FROM words),
    hits AS (SELECT passage, count, count(*) OVER (PARTITION BY place) AS spread
             FROM unnest($1::text[]) WITH ORDINALITY AS asked (word, place) JOIN postings ON term = stem(word))
    SELECT passage, sum(greatest(ln((size - spread + 0.5::float8) / (spread + 0.5::float8)), 1e-6)
                        * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length / usual)))::real AS score
    FROM corpus, hits JOIN words USING (passage) GROUP BY passage";

impl Sql {
    pub(super) async fn scores(
        &self,
        filter: &Filter,
        terms: &[String],
        meaning: Option<&Probe>,
    ) -> Attempt<Vec<Score>> {
        let read = |row: &Row| Ok((row.field("passage")?, row.field("score")?));
        let words: HashMap<i64, f32> =
            self.all(BM25, params![terms], read).await?.into_iter().collect();
        let pgvector = "SELECT extnamespace::regnamespace::text AS schema FROM pg_extension WHERE extname = 'vector'";
        let compare = match self.first(pgvector, &[], |row| row.field::<String>("schema")).await? {
            Some(schema) => format!(
                "NULL::real[] AS vector, CASE WHEN cardinality(v.vector) = cardinality($5::real[])
                 THEN {schema}.inner_product(v.vector::{schema}.vector, (SELECT $5::{schema}.vector))::real END"
            ),
            None => "v.vector, ($5::real[])[0]".into(),
        };
        let query = format!(
            "SELECT p.number, p.memory, {compare} AS likeness FROM {PASSAGES} WHERE {} ORDER BY p.number",
            condition(filter)
        );
        let (embedder, probe) = meaning.map(|meaning| (meaning.embedder, &meaning.vector)).unzip();
        let read = |row: &Row| {
            let (passage, stored) =
                (row.field("number")?, row.field::<Option<Vec<f32>>>("vector")?);
            let scanned =
                probe.zip(stored).and_then(|(probe, stored)| cosine(probe, stored.into_iter()));
            Ok(Score {
                passage,
                memory: row.field("memory")?,
                words: words.get(&passage).copied().unwrap_or(0.0),
                meaning: scanned.or(row.field("likeness")?),
            })
        };
        self.all(&query, params![filter.scopes, filter.ids, tags(filter), embedder, probe], read)
            .await
    }

    pub(super) async fn embedder(&self, probe: &[f32]) -> Attempt<i64> {
        self.lock("embedders", &[""]).await?;
        let read = |row: &Row| {
            Ok((row.field("number")?, cosine(probe, row.field::<Vec<f32>>("probe")?.into_iter())))
        };
        let known = self.all("SELECT * FROM embedders ORDER BY number", &[], read).await?;
        if let Some((number, _)) =
            known.into_iter().find(|(_, similarity)| *similarity >= Some(SAME_MODEL))
        {
            return Ok(number);
        }
        let insert = "INSERT INTO embedders (probe) VALUES ($1) RETURNING number";
        self.one(insert, params![probe], |row| row.field("number")).await
    }

    pub(super) async fn unembedded(&self, filter: &Filter, embedder: i64) -> Attempt<Vec<i64>> {
        let condition = condition(filter);
        let query = format!("SELECT p.number FROM {PASSAGES} WHERE {condition} AND v.hash ISNULL");
        let read = |row: &Row| row.field("number");
        self.all(&query, params![filter.scopes, filter.ids, tags(filter), embedder], read).await
    }

    /// A text that was forgotten while it was being embedded leaves no vector.
    pub(super) async fn embed(&self, embedder: i64, vectors: &[(String, Vec<f32>)]) -> Attempt<()> {
        self.lock_memory().await?;
        let insert = "INSERT INTO vectors SELECT hash, $2, $3 FROM passages WHERE hash = $1 LIMIT 1
                      ON CONFLICT DO NOTHING";
        for (text, vector) in vectors {
            self.change(insert, params![value::hash(text), embedder, vector]).await?;
        }
        Ok(())
    }
}
