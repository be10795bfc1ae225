//! Scores passages: by their words with FTS5, and by their vectors with a plain scan.

use std::collections::HashMap;

use rusqlite::params;

use super::open::{Db, floats, now};
use crate::error::Fallible;
use crate::memory::cosine;
use crate::{Filter, Probe, Score};

pub(super) const PASSAGES: &str = "memories m CROSS JOIN passages p ON p.memory = m.number
                        LEFT JOIN vectors v ON v.hash = p.hash AND v.embedder = ?3";

impl Db {
    pub(super) fn scores(
        &self,
        filter: &Filter,
        terms: &[String],
        meaning: Option<&Probe>,
    ) -> Fallible<Vec<Score>> {
        let words = self.matches(terms)?;
        let condition = filter.condition();
        let query = format!("SELECT p.number, m.number, vector FROM {PASSAGES} WHERE {condition}");
        let embedder = meaning.map(|probe| probe.embedder);
        let mut scores = Vec::new();
        self.scan(&query, params![filter.json(), now(), embedder], &mut |row| {
            // The vector is compared where it lies, without a copy.
            let (passage, stored) = (row.get(0)?, row.get_ref(2)?.as_blob_or_null()?);
            let compare = |(probe, stored): (&Probe, _)| cosine(&probe.vector, floats(stored));
            scores.push(Score {
                passage,
                memory: row.get(1)?,
                words: words.get(&passage).copied().unwrap_or(0.0),
                meaning: meaning.zip(stored).and_then(compare),
            });
            Ok(true)
        })?;
        scores.sort_by_key(|score| score.passage);
        Ok(scores)
    }

    /// The BM25 of each passage that has one of the terms. Quoted, no term is an operator.
    fn matches(&self, terms: &[String]) -> Fallible<HashMap<i64, f32>> {
        if terms.is_empty() {
            return Ok(HashMap::new());
        }
        let quoted = terms.iter().map(|term| format!("\"{}\"", term.replace('"', "\"\"")));
        let query = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ?1";
        let any = Vec::from_iter(quoted).join(" OR ");
        Ok(HashMap::from_iter(self.all(query, [any])?))
    }
}
