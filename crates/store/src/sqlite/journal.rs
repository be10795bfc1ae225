//! The records of each run.

use rusqlite::{Row, params};

use super::open::{Attempt, Db, Fault, text};
use crate::run::span;
use crate::{Common, Edit, RunId, pack};

impl Db {
    pub(super) fn append(&self, run: i64, records: &[String]) -> Attempt<()> {
        let last = "SELECT position FROM journal WHERE position BETWEEN ?1 AND ?2
                    ORDER BY position DESC LIMIT 1";
        let next = self.first(last, span(run), |row| Ok(row.get::<_, i64>(0)? + 1))?;
        let mut insert = self.sql.prepare_cached("INSERT INTO journal VALUES (?1, ?2, ?3)")?;
        for (position, record) in (next.unwrap_or(span(run)[0])..).zip(records) {
            let packed = pack::pack(record, &mut |hash, value| {
                let keep = "INSERT INTO blobs VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
                self.execute(keep, params![run, hash, value]).map(drop)
            })?;
            insert.execute(params![
                position,
                packed.is_some(),
                packed.as_ref().unwrap_or(record)
            ])?;
        }
        Ok(())
    }

    /// Records are packed anew, so that no blob outlives the last record that held it.
    pub(super) fn rewrite(&self, id: &RunId, edit: &Edit) -> Attempt<()> {
        let (run, mut records) = (self.number(id)?, Vec::new());
        while let page = self.journal(id, records.len() as u64)?
            && !page.is_empty()
        {
            records.extend(page.into_iter().map(edit));
        }
        self.execute("DELETE FROM journal WHERE position BETWEEN ?1 AND ?2", span(run))?;
        self.execute("DELETE FROM blobs WHERE run = ?1", [run])?;
        self.execute("UPDATE runs SET common = NULL WHERE number = ?1", [run])?;
        self.append(run, &records)
    }

    fn with_common(&self, run: i64, record: String) -> Attempt<String> {
        let query =
            "SELECT digest, text FROM runs JOIN commons ON digest = common WHERE number = ?1";
        let whole =
            |row: &Row<'_>| Ok(Common::restore(&record, text(row, "digest")?, text(row, "text")?));
        Ok(self.first(query, [run], whole)?.unwrap_or(record))
    }

    pub(super) fn journal(&self, id: &RunId, from: u64) -> Attempt<Vec<String>> {
        let run = self.number(id)?;
        let [first, last] = span(run);
        let blob = |hash: &str| {
            let query = "SELECT value FROM blobs WHERE run = ?1 AND hash = ?2";
            self.first(query, params![run, hash], |row| Ok(row.get(0)?))?.ok_or_else(|| {
                Fault::Broken(format!("a value of the run `{id}` is missing").into())
            })
        };
        let query = "SELECT * FROM journal WHERE position BETWEEN ?1 AND ?2 ORDER BY position";
        self.page(query, [first.saturating_add_unsigned(from), last], |row| {
            let stored = text(row, "record")?;
            let record =
                if row.get("packed")? { pack::unpack(stored, &blob)? } else { stored.into() };
            let record = if row.get::<_, i64>("position")? == first {
                self.with_common(run, record)?
            } else {
                record
            };
            let bytes = record.len();
            Ok((record, bytes))
        })
    }
}
