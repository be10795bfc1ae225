//! Scores passages: by their words with FTS5, and by their vectors with a plain scan.

use std::collections::HashMap;

use rusqlite::params;
use skep_protocol::value;

use super::open::{Attempt, Db, now};
use crate::memory::{SAME_MODEL, cosine};
use crate::{Filter, Probe, Score};

const PASSAGES: &str = "memories m CROSS JOIN passages p ON p.memory = m.number
                        LEFT JOIN vectors v ON v.hash = p.hash AND v.embedder = ?3";

pub(super) fn bytes(vector: &[f32]) -> Vec<u8> {
    vector.iter().flat_map(|component| component.to_le_bytes()).collect()
}

pub(super) fn floats(bytes: &[u8]) -> impl ExactSizeIterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

impl Db {
    pub(super) fn scores(
        &self,
        filter: &Filter,
        terms: &[String],
        meaning: Option<&Probe>,
    ) -> Attempt<Vec<Score>> {
        let words = self.matches(terms)?;
        let condition = filter.condition();
        let query = format!("SELECT p.number, m.number, vector FROM {PASSAGES} WHERE {condition}");
        let embedder = meaning.map(|probe| probe.embedder);
        let mut scores = self.all(&query, params![filter.json(), now(), embedder], |row| {
            let (passage, stored) = (row.get(0)?, row.get_ref(2)?.as_blob_or_null()?);
            Ok(Score {
                passage,
                memory: row.get(1)?,
                words: words.get(&passage).copied().unwrap_or(0.0),
                meaning: meaning
                    .zip(stored)
                    .and_then(|(probe, stored)| cosine(&probe.vector, floats(stored))),
            })
        })?;
        scores.sort_by_key(|score| score.passage);
        Ok(scores)
    }

    /// The BM25 of each passage that has one of the terms. Quoted, no term is an operator.
    fn matches(&self, terms: &[String]) -> Attempt<HashMap<i64, f32>> {
        if terms.is_empty() {
            return Ok(HashMap::new());
        }
        let quoted = terms.iter().map(|term| format!("\"{}\"", term.replace('"', "\"\"")));
        let query = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ?1";
        let any = Vec::from_iter(quoted).join(" OR ");
        Ok(HashMap::from_iter(self.all(query, [any], |row| Ok((row.get(0)?, row.get(1)?)))?))
    }

    pub(super) fn embedder(&self, probe: &[f32]) -> Attempt<i64> {
        let known = self.all("SELECT number, probe FROM embedders", [], |row| {
            Ok((row.get(0)?, cosine(probe, floats(row.get_ref(1)?.as_blob()?))))
        })?;
        if let Some((number, _)) =
            known.into_iter().find(|(_, likeness)| *likeness >= Some(SAME_MODEL))
        {
            return Ok(number);
        }
        self.execute("INSERT INTO embedders (probe) VALUES (?1)", [bytes(probe)])?;
        Ok(self.sql.last_insert_rowid())
    }

    pub(super) fn unembedded(&self, filter: &Filter, embedder: i64) -> Attempt<Vec<i64>> {
        let condition = filter.condition();
        let query = format!("SELECT p.number FROM {PASSAGES} WHERE {condition} AND v.hash ISNULL");
        self.all(&query, params![filter.json(), now(), embedder], |row| Ok(row.get(0)?))
    }

    /// A text that was forgotten while it was being embedded leaves no vector.
    pub(super) fn embed(&self, embedder: i64, text: &str, vector: &[f32]) -> Attempt<()> {
        let insert = "INSERT OR IGNORE INTO vectors
                      SELECT hash, ?2, ?3 FROM passages WHERE hash = ?1 LIMIT 1";
        self.execute(insert, params![value::hash(text), embedder, bytes(vector)]).map(drop)
    }
}
