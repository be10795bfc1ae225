//! What other processes have to tell a run's owner.

use rusqlite::params;

use super::open::{Attempt, Db, Fault};
use crate::{Error, Note, RunId, Topic};

impl Db {
    pub(super) fn post(&self, id: &RunId, topic: &str, body: &str) -> Attempt<()> {
        let insert = "INSERT INTO notes
                      SELECT ?1, coalesce(max(number), 0) + 1, ?2, ?3 FROM notes WHERE run = ?1
                      ON CONFLICT DO NOTHING";
        match self.execute(insert, params![self.number(id)?, topic, body])? {
            0 => Err(Fault::Refused(Error::AlreadyPosted)),
            _ => {
                self.announce(Topic::of_note(id));
                let flag = "UPDATE runs SET has_news = status IN ('running', 'waiting', 'interrupted') WHERE id = ?1";
                self.execute(flag, [id.as_str()]).map(drop)
            }
        }
    }

    pub(super) fn notes(&self, id: &RunId, after: u64) -> Attempt<Vec<Note>> {
        let query = "SELECT number, body FROM notes WHERE run = ?1 AND number > ?2 ORDER BY number";
        let mut statement = self.sql.prepare_cached(query)?;
        let notes = statement.query_map(params![self.number(id)?, after], |row| {
            Ok(Note { number: row.get(0)?, body: row.get(1)? })
        })?;
        Ok(notes.collect::<Result<_, _>>()?)
    }
}
