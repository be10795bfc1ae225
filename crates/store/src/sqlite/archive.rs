//! All the tables, out of the file and into it.

use async_trait::async_trait;
use rusqlite::Row;
use rusqlite::types::Value as Stored;
use serde_json::Value;

use super::Sqlite;
use super::open::{Attempt, Db, Fault};
use super::search::{bytes, floats};
use super::thread::Access;
use crate::archive::{Cell, Kind, Reader, TABLES, Table, Writer};
use crate::{Archive, Error, Result};

fn columns(table: &Table) -> String {
    if table.name == "words" { "rowid, terms".into() } else { table.names().join(", ") }
}

fn cell(row: &Row<'_>, at: usize, kind: Kind) -> Attempt<Value> {
    Ok(match kind {
        Kind::Integer => row.get::<_, Option<i64>>(at)?.into(),
        Kind::Flag => row.get::<_, bool>(at)?.into(),
        Kind::Text => row.get::<_, Option<String>>(at)?.into(),
        Kind::Vector => floats(row.get_ref(at)?.as_blob()?).collect(),
    })
}

fn stored(cell: Cell) -> Stored {
    match cell {
        Cell::Integer(it) => it.into(),
        Cell::Flag(it) => it.into(),
        Cell::Text(it) => it.into(),
        Cell::Vector(it) => bytes(&it).into(),
    }
}

impl Db {
    fn export(&self, mut out: Writer) -> Attempt<u64> {
        for table in TABLES {
            self.all(&format!("SELECT {} FROM {}", columns(table), table.name), [], |row| {
                let cells =
                    table.columns.iter().enumerate().map(|(at, (_, kind))| cell(row, at, *kind));
                out.row(table, cells.collect::<Attempt<_>>()?).map_err(Fault::Refused)
            })?;
        }
        out.finish().map_err(Fault::Refused)
    }

    /// Its transaction is its own, since it may be refused after it has written.
    fn import(&self, mut input: Reader) -> Attempt<u64> {
        self.execute("BEGIN IMMEDIATE", [])?;
        for table in TABLES {
            if self.first(&format!("SELECT 1 FROM {}", table.name), [], |_| Ok(()))?.is_some() {
                return Err(Fault::Refused(Error::NotEmpty(table.name)));
            }
        }
        while let Some((table, cells)) = input.row().map_err(Fault::Refused)? {
            let places = vec!["?"; cells.len()].join(", ");
            let insert =
                format!("INSERT INTO {} ({}) VALUES ({places})", table.name, columns(table));
            self.execute(&insert, rusqlite::params_from_iter(cells.into_iter().map(stored)))?;
        }
        self.execute("COMMIT", []).map(|_| input.rows())
    }
}

#[async_trait]
impl Archive for Sqlite {
    async fn export(&self, out: Writer) -> Result<u64> {
        self.thread.call(Access::Read, |db| db.export(out)).await
    }

    async fn import(&self, input: Reader) -> Result<u64> {
        self.thread.call(Access::Alone, |db| db.import(input)).await
    }
}
