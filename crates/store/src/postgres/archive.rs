//! All the tables, out of the database and into it.

use async_trait::async_trait;
use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::Postgres;
use super::fault::{Attempt, Fault};
use super::sql::Sql;
use super::wire::{Bind, Fields};
use crate::archive::{Cell, Kind, Reader, TABLES, Table, Writer};
use crate::{Archive, Error, Result};

/// How many rows are on their way at once.
const STRIDE: usize = 256;
/// The tables whose `number` the server gives out.
const NUMBERED: [&str; 6] = ["runs", "memories", "passages", "embedders", "queues", "events"];

fn cell(row: &Row, name: &str, kind: Kind) -> Attempt<Value> {
    Ok(match kind {
        Kind::Integer => row.field::<Option<i64>>(name)?.into(),
        Kind::Flag => row.field::<bool>(name)?.into(),
        Kind::Text => row.field::<Option<String>>(name)?.into(),
        Kind::Vector => row.field::<Vec<f32>>(name)?.into(),
    })
}

fn bind(cell: &Cell) -> Box<dyn ToSql + Send + Sync + '_> {
    match cell {
        Cell::Integer(it) => Box::new(it.bind()),
        Cell::Flag(it) => Box::new(it.bind()),
        Cell::Text(it) => Box::new(it.bind()),
        Cell::Vector(it) => Box::new(it.bind()),
    }
}

impl Sql {
    async fn export(&self, out: &mut Writer) -> Attempt<()> {
        self.begin_long("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        for table in TABLES {
            let (name, columns) = (table.name, table.names().join(", "));
            self.batch_execute(&format!("DECLARE rows CURSOR FOR SELECT {columns} FROM {name}"))
                .await?;
            let fetch = self.prepare(&format!("FETCH {STRIDE} FROM rows")).await?;
            while let rows = self.query(&fetch, &[]).await?
                && !rows.is_empty()
            {
                for row in &rows {
                    let cells = table.columns.iter().map(|(name, kind)| cell(row, name, *kind));
                    out.row(table, cells.collect::<Attempt<_>>()?).map_err(Fault::Refused)?;
                }
            }
            self.batch_execute("CLOSE rows").await?;
        }
        Ok(())
    }

    async fn import(&self, input: &mut Reader) -> Attempt<()> {
        let names = TABLES.map(|table| table.name);
        self.begin_long("BEGIN").await?;
        self.batch_execute(&format!("LOCK {} IN EXCLUSIVE MODE", names.join(", "))).await?;
        for name in names {
            if self.execute(&format!("SELECT FROM {name} LIMIT 1"), &[]).await? > 0 {
                return Err(Fault::Refused(Error::NotEmpty(name)));
            }
        }
        loop {
            let rows: Result<Vec<_>> =
                std::iter::from_fn(|| input.row().transpose()).take(STRIDE).collect();
            let rows = rows.map_err(Fault::Refused)?;
            if rows.is_empty() {
                break;
            }
            for rows in rows.chunk_by(|a, b| a.0.name == b.0.name) {
                self.insert(rows[0].0, rows).await?;
            }
        }
        for name in NUMBERED {
            let go_on = format!(
                "SELECT setval(pg_get_serial_sequence('{name}', 'number'), max(number)) FROM {name}"
            );
            self.batch_execute(&go_on).await?;
        }
        Ok(self.batch_execute("COMMIT").await?)
    }

    async fn insert(&self, table: &Table, rows: &[(&Table, Vec<Cell>)]) -> Attempt<()> {
        let place = |(at, (_, kind)): (usize, &(_, Kind))| match kind {
            Kind::Text => format!("${}::text", at + 1),
            _ => format!("${}", at + 1),
        };
        let places = Vec::from_iter(table.columns.iter().enumerate().map(place)).join(", ");
        let insert =
            format!("INSERT INTO {} ({}) VALUES ({places})", table.name, table.names().join(", "));
        let insert = self.prepare_cached(&insert).await?;
        let inserts = rows
            .iter()
            .map(|(_, cells)| self.execute_raw(&insert, Vec::from_iter(cells.iter().map(bind))));
        futures::future::try_join_all(Vec::from_iter(inserts)).await?;
        Ok(())
    }

    /// It may wait for a slow pipe, and it reads whole tables.
    async fn begin_long(&self, begin: &str) -> Attempt<()> {
        self.spoil(true);
        Ok(self
            .batch_execute(&format!("SET idle_in_transaction_session_timeout = 0; {begin}"))
            .await?)
    }
}

#[async_trait]
impl Archive for Postgres {
    async fn export(&self, mut out: Writer) -> Result<u64> {
        let export = async { self.db.connections.get().await?.export(&mut out).await };
        export.await.map_err(|fault| fault.explain(&self.db.name))?;
        out.finish()
    }

    async fn import(&self, mut input: Reader) -> Result<u64> {
        let import = async { self.db.connections.get().await?.import(&mut input).await };
        import.await.map_err(|fault| fault.explain(&self.db.name)).map(|()| input.rows())
    }
}
