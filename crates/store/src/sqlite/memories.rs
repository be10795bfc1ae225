//! Entries of long-term memory: their versions, who was lent them, and their end.

use rusqlite::{Row, params};
use skep_protocol::{Taint, value};

use super::open::{Attempt, Db, now, taint, text, time};
use crate::memory::MAX_VERSIONS;
use crate::{Draft, Filter, Label, Memory, Passage, Remembered, RunId};

impl Filter {
    /// A condition on `memories m`, which finds this filter in `?1` and the time in `?2`.
    pub(super) fn condition(&self) -> String {
        let parts = [
            (true, "?1 NOTNULL AND ?2 NOTNULL"),
            (!self.scopes.is_empty(), "m.scope IN (SELECT value FROM json_each(?1, '$.scopes'))"),
            (!self.ids.is_empty(), "m.id IN (SELECT value FROM json_each(?1, '$.ids'))"),
            (
                !self.tags.is_empty(),
                "NOT EXISTS (SELECT value FROM json_each(?1, '$.tags')
                             EXCEPT SELECT value FROM json_each(m.tags))",
            ),
            (self.only_automatic, "m.source ->> 'run' NOTNULL AND m.source ->> 'step' ISNULL"),
            (!self.with_private, "m.private ISNULL"),
            (!self.with_past, "m.is_current AND (m.expires ISNULL OR m.expires > ?2)"),
        ];
        Vec::from_iter(parts.into_iter().filter_map(|(holds, sql)| holds.then_some(sql)))
            .join(" AND ")
    }

    pub(super) fn json(&self) -> String {
        value::json(self).to_string()
    }
}

impl Db {
    pub(super) fn remember(&self, Draft { label, passages }: &Draft) -> Attempt<Remembered> {
        let (id, expires) = (label.id.clone(), label.expires.map(|at| at.as_microsecond()));
        let newest = "SELECT * FROM memories WHERE id = ?1 AND is_current";
        let private = label.private.clone().or(self.first(newest, [&id], taint)?.flatten());
        let digest = value::digest((passages, &label.tags, private.is_some()));
        let current = self.first(newest, [&id], |row| {
            Ok((
                row.get::<_, i64>("number")?,
                row.get::<_, u64>("version")?,
                text(row, "digest")? == digest,
            ))
        })?;
        label.source.run.iter().try_for_each(|run| self.lend(run, &id))?;
        if let Some((number, version, true)) = current {
            let renew =
                "UPDATE memories SET expires = ?2, source = coalesce(?3, source) WHERE number = ?1";
            self.execute(renew, params![number, expires, label.source.for_renewal()])?;
            return Ok(Remembered { id, version, is_new: false });
        }
        let version = current.map_or(1, |(_, version, _)| version + 1);
        if let Some((number, ..)) = current {
            self.unindex(number)?;
            self.execute("UPDATE memories SET is_current = 0 WHERE number = ?1", [number])?;
            // Forgetting needs an old version's text, to erase it from the runs that have it.
            let old = "SELECT number FROM memories WHERE id = ?1 AND version <= ?2
                       AND NOT EXISTS (SELECT 1 FROM holders WHERE id = ?1)";
            self.erase(old, params![id, version.saturating_sub(MAX_VERSIONS)])?;
        }
        self.execute(
            "INSERT INTO memories VALUES (NULL, ?1, ?2, 1, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
            params![
                id,
                version,
                label.scope,
                label.key,
                digest,
                serde_json::to_string(&label.tags)?,
                serde_json::to_string(&label.source)?,
                private.as_ref().map(Taint::as_str),
                now(),
                expires
            ],
        )?;
        let number = self.sql.last_insert_rowid();
        for (part, (passage, terms)) in (1_u32..).zip(passages) {
            let insert = "INSERT INTO passages VALUES (NULL, ?1, ?2, ?3, ?4)";
            self.execute(insert, params![number, part, value::hash(passage), passage])?;
            let index = "INSERT INTO words (rowid, terms) VALUES (?1, ?2)";
            self.execute(index, params![self.sql.last_insert_rowid(), terms])?;
        }
        Ok(Remembered { id, version, is_new: true })
    }

    fn unindex(&self, memory: i64) -> Attempt<()> {
        let delete =
            "DELETE FROM words WHERE rowid IN (SELECT number FROM passages WHERE memory = ?1)";
        self.execute(delete, [memory]).map(drop)
    }

    /// Deletes the versions whose numbers a query gives.
    fn erase(&self, query: &str, params: impl rusqlite::Params) -> Attempt<()> {
        for memory in self.all(query, params, |row| Ok(row.get::<_, i64>(0)?))? {
            self.unindex(memory)?;
            self.execute(
                "DELETE FROM vectors WHERE hash IN (SELECT hash FROM passages WHERE memory = ?1)
                 AND NOT EXISTS (SELECT 1 FROM passages WHERE hash = vectors.hash AND memory != ?1)",
                [memory],
            )?;
            self.execute("DELETE FROM passages WHERE memory = ?1", [memory])?;
            self.execute("DELETE FROM memories WHERE number = ?1", [memory])?;
        }
        Ok(())
    }

    pub(super) fn forget(&self, id: &str) -> Attempt<()> {
        self.erase("SELECT number FROM memories WHERE id = ?1", [id])?;
        self.execute("DELETE FROM holders WHERE id = ?1", [id]).map(drop)
    }

    pub(super) fn forget_expired(&self) -> Attempt<()> {
        let expired = "SELECT id FROM memories WHERE expires <= ?1 AND is_current
                       AND id NOT IN (SELECT id FROM holders)";
        let ids = self.all(expired, [now()], |row| Ok(row.get::<_, String>(0)?))?;
        ids.iter().try_for_each(|id| self.forget(id))
    }

    pub(super) fn memories(&self, filter: &Filter, after: i64) -> Attempt<Vec<Memory>> {
        let condition = filter.condition();
        let query =
            format!("SELECT * FROM memories m WHERE {condition} AND number > ?3 ORDER BY number");
        self.page(&query, params![filter.json(), now(), after], |row| {
            let texts = "SELECT text FROM passages WHERE memory = ?1 ORDER BY part";
            let number: i64 = row.get("number")?;
            let passages = self.all(texts, [number], |row| Ok(row.get::<_, String>(0)?))?;
            let bytes = passages.iter().map(String::len).sum();
            Ok((memory(row, passages)?, bytes))
        })
    }

    pub(super) fn has_any(&self, filter: &Filter) -> Attempt<bool> {
        let query = format!("SELECT 1 FROM memories m WHERE {} LIMIT 1", filter.condition());
        Ok(self.first(&query, params![filter.json(), now()], |_| Ok(()))?.is_some())
    }

    pub(super) fn passage(&self, number: i64) -> Attempt<Option<Passage>> {
        let query = "SELECT m.*, part, text FROM passages p JOIN memories m ON m.number = p.memory
                     WHERE p.number = ?1";
        self.first(query, [number], |row| {
            Ok(Passage {
                number,
                part: row.get("part")?,
                memory: memory(row, vec![row.get("text")?])?,
            })
        })
    }

    pub(super) fn lend(&self, run: &RunId, id: &str) -> Attempt<()> {
        let insert = "INSERT OR IGNORE INTO holders SELECT ?1, number FROM runs WHERE id = ?2";
        self.execute(insert, [id, run.as_str()]).map(drop)
    }

    pub(super) fn lent(&self, run: &RunId) -> Attempt<Vec<String>> {
        self.all(
            "SELECT id FROM holders WHERE run = ?1",
            [self.number(run)?],
            |row| Ok(row.get(0)?),
        )
    }

    pub(super) fn holders(&self, ids: &[String]) -> Attempt<Vec<RunId>> {
        let query = "SELECT DISTINCT r.id FROM holders h JOIN runs r ON r.number = h.run
                     WHERE h.id IN (SELECT value FROM json_each(?1))";
        self.all(query, [serde_json::to_string(ids)?], |row| Ok(RunId(row.get(0)?)))
    }
}

fn memory(row: &Row<'_>, passages: Vec<String>) -> Attempt<Memory> {
    let expires: Option<i64> = row.get("expires")?;
    let label = Label {
        id: row.get("id")?,
        scope: row.get("scope")?,
        key: row.get("key")?,
        tags: serde_json::from_str(text(row, "tags")?)?,
        source: serde_json::from_str(text(row, "source")?)?,
        private: taint(row)?,
        expires: expires.map(jiff::Timestamp::from_microsecond).transpose()?,
    };
    Ok(Memory {
        number: row.get("number")?,
        label,
        version: row.get("version")?,
        at: time(row, "at")?,
        passages,
    })
}
