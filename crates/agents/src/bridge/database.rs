//! `sql`: named queries on one database. Arguments are only ever bound, never written into SQL.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};
use skep_protocol::Failure;
use skep_protocol::value::{self, MAX_BYTES};
use skep_swarm::bridge::{Database, Operation, Operations, Statement, find};

use super::postgres::Postgres;
use super::receipt::Receipts;
use super::{blame, checked, offer, operation_of, sqlite};
use crate::performer::{Declaration, Performer};
use crate::{Link, Offer, Output, Task};

pub(super) struct Sql {
    database: Database,
    queries: Operations<Statement>,
    postgres: Postgres,
}

/// A statement, with a value for each of its parameters.
pub(super) struct Query {
    pub(super) statement: Statement,
    pub(super) values: Vec<Value>,
    pub(super) may_write: bool,
}

/// A result as it grows. It is given up as soon as it could not be stored.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) rows: Vec<Value>,
    bytes: usize,
}

pub(super) const READ_ONLY: &str =
    "this would write, and the bridge is read-only without `writes: true`";

impl From<Vec<Value>> for Rows {
    fn from(rows: Vec<Value>) -> Self {
        Self { bytes: rows.iter().map(value::size).sum(), rows }
    }
}

impl Rows {
    /// Fails if a row's object would lose a column.
    pub(super) fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
        let mut seen = std::collections::HashSet::new();
        match names.into_iter().find(|name| !seen.insert(*name)) {
            Some(name) => Err(Failure::lasting(format!(
                "two columns are named `{name}`; name one otherwise, with AS"
            ))),
            None => Ok(()),
        }
    }

    /// Checks that there is room to convert so many of the database's bytes.
    pub(super) fn make_room(&self, bytes: usize) -> Result<(), Failure> {
        match self.bytes + bytes > MAX_BYTES {
            true => Err(Failure::lasting(
                "its rows pass a result's limit of 16 MiB; ask for fewer, or for less of each",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn add(&mut self, row: Map<String, Value>) -> Result<(), Failure> {
        let row = row.into();
        self.bytes += value::size(&row) + 1;
        self.rows.push(row);
        self.make_room(0)
    }
}

impl Sql {
    pub(super) fn new(database: Database, queries: Operations<Statement>) -> Self {
        Self { database, queries, postgres: Postgres::default() }
    }

    async fn call(&self, declaration: Declaration<'_>, task: &Task) -> Result<Rows, Failure> {
        let query = find(&self.queries, operation_of(&task.call)).map_err(Failure::lasting)?;
        let args = checked(&task.call.args, &query.input_schema).map_err(Failure::lasting)?;
        let statement = &query.action;
        // One that the operation's own schema leaves optional is null.
        let values = statement
            .parameters()
            .into_iter()
            .map(|name| args.fields.get(name).cloned().unwrap_or_default());
        let query = Query {
            values: values.collect(),
            statement: statement.clone(),
            may_write: self.database.writes,
        };
        let url = declaration.roster.host.environment.render(&self.database.url, None)?;
        let receipts = Receipts::of(declaration, task);
        match url.strip_prefix("sqlite:") {
            Some(path) => {
                let path = PathBuf::from(path.strip_prefix("//").unwrap_or(path));
                sqlite::run(declaration.folder.join(path), query, &receipts).await
            }
            None => self.postgres.run(&url, query, &receipts).await,
        }
    }
}

#[async_trait]
impl Performer for Sql {
    async fn perform(
        &self,
        declaration: Declaration<'_>,
        task: &Task,
        _: &Link,
    ) -> Result<Output, Failure> {
        let rows =
            self.call(declaration, task).await.map_err(|why| blame(&task.call.agent, why))?;
        Ok(Output::new(Value::from(rows.rows)))
    }

    async fn tools(&self, declaration: Declaration<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        let offer = |(name, statement): (&String, &Operation<_>)| {
            offer(
                declaration,
                name,
                statement.description.as_ref(),
                statement.input_schema.json().clone(),
            )
        };
        Ok(Some(self.queries.iter().map(offer).collect()))
    }

    async fn dismiss(&self) {
        self.postgres.close().await;
    }
}
