//! Scores passages: by their words with BM25, and by their vectors. With pgvector the server compares
//! those, and without it they are fetched. Either way the search is exact.

use std::collections::HashMap;

use skep_protocol::value;

use super::sql::Sql;
use super::wire::{column, params};
use crate::error::Fallible;
use crate::memory::cosine;
use crate::row::Row;
use crate::{Filter, Probe, Score};

pub(super) const PASSAGES: &str = "memories m JOIN passages p ON p.memory = m.number
                        LEFT JOIN vectors v ON v.hash = p.hash AND v.embedder = $4";

/// This ranks as SQLite's FTS5 does: k1 is 1.2, b is 0.75, and a word that most passages have
/// counts a little.
const BM25: &str = "WITH corpus AS MATERIALIZED (SELECT count(*) AS size, avg(length)::float8 AS usual FROM words),
    hits AS (SELECT passage, count, count(*) OVER (PARTITION BY place) AS spread
             FROM unnest($1::text[]) WITH ORDINALITY AS asked (word, place) JOIN postings ON term = stem(word))
    SELECT passage, sum(greatest(ln((size - spread + 0.5::float8) / (spread + 0.5::float8)), 1e-6)
                        * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length / usual)))::real AS score
    FROM corpus, hits JOIN words USING (passage) GROUP BY passage";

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

impl Sql {
    pub(super) async fn scores(
        &self,
        filter: &Filter,
        terms: &[String],
        meaning: Option<&Probe>,
    ) -> Fallible<Vec<Score>> {
        let words = HashMap::<i64, f32>::from_iter(self.all(BM25, params![terms]).await?);
        let pgvector = "SELECT extnamespace::regnamespace::text AS schema FROM pg_extension WHERE extname = 'vector'";
        let compare = match self.first::<String>(pgvector, &[]).await? {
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
        let read = |row: &tokio_postgres::Row| {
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
        let rows = self
            .rows(&query, params![filter.scopes, filter.ids, tags(filter), embedder, probe])
            .await?;
        rows.iter().map(read).collect()
    }
}
