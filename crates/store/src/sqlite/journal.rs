//! The records of each run.

use rusqlite::params;

use super::open::Db;
use crate::error::Fallible;
use crate::row::Row;
use crate::run::span;
use crate::{Common, Edit, RunId, pack};

impl Db {
    pub(super) fn append(&self, run: i64, records: &[String]) -> Fallible<()> {
        let last = "SELECT position + 1 FROM journal WHERE position BETWEEN ?1 AND ?2
                    ORDER BY position DESC LIMIT 1";
        let next = self.first(last, span(run))?.unwrap_or(span(run)[0]);
        let mut insert = self.sql.prepare_cached("INSERT INTO journal VALUES (?1, ?2, ?3)")?;
        for (position, record) in (next..).zip(records) {
            let packed = pack::pack(record, &mut |hash, value| {
                let keep = "INSERT INTO blobs VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
                self.execute(keep, params![run, hash, value]).map(drop)
            })?;
            let stored = packed.as_ref().unwrap_or(record);
            insert.execute(params![position, packed.is_some(), stored])?;
        }
        Ok(())
    }

    /// Records are packed anew, so that no blob outlives the last record that held it.
    pub(super) fn rewrite(&self, id: &RunId, edit: &Edit) -> Fallible<()> {
        let (run, mut records) = (self.number(id)?, Vec::new());
        while let page = self.journal(id, records.len() as u64)?
            && !page.is_empty()
        {
            records.extend(page.into_iter().map(edit));
        }
        self.execute("DELETE FROM journal WHERE position BETWEEN ?1 AND ?2", span(run))?;
        self.execute("DELETE FROM blobs WHERE run = ?1", [run])?;
        self.execute("DELETE FROM notes WHERE run = ?1", [run])?;
        self.execute("UPDATE runs SET common = NULL WHERE number = ?1", [run])?;
        self.append(run, &records)
    }

    pub(super) fn journal(&self, id: &RunId, from: u64) -> Fallible<Vec<String>> {
        let run = self.number(id)?;
        let [first, last] = span(run);
        let blob = |hash: &str| {
            let query = "SELECT value FROM blobs WHERE run = ?1 AND hash = ?2";
            let missing = || format!("a value of the run `{id}` is missing").into();
            self.first(query, params![run, hash])?.ok_or_else(missing)
        };
        let common =
            "SELECT digest, text FROM runs JOIN commons ON digest = common WHERE number = ?1";
        let query = "SELECT * FROM journal WHERE position BETWEEN ?1 AND ?2 ORDER BY position";
        self.page(query, [first.saturating_add_unsigned(from), last], |row| {
            let stored = row.text("record")?;
            let mut record =
                if row.field("packed")? { pack::unpack(&stored, &blob)? } else { stored.into() };
            if row.field::<i64>("position")? == first
                && let Some((digest, json)) = self.first::<(String, String)>(common, [run])?
            {
                record = Common::restore(&record, &digest, &json);
            }
            let bytes = record.len();
            Ok((record, bytes))
        })
    }
}
