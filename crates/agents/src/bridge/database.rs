//! `sql`: named queries on one database. Arguments are only ever bound, never written into SQL.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::Failure;
use skep_swarm::bridge::{Database, Operation, Operations, Statement, find};

use super::postgres::PostgresPool;
use super::query::{Rows, SqlQuery};
use super::receipt::Receipts;
use super::{blame, checked, offer, operation_of, sqlite};
use crate::performer::{Declaration, Performer, TaskContext};
use crate::{Offer, Output, Task};

pub(crate) struct SqlBridge {
    database: Database,
    queries: Operations<Statement>,
    postgres: PostgresPool,
}

impl SqlBridge {
    pub(crate) fn new(database: Database, queries: Operations<Statement>) -> Self {
        Self { database, queries, postgres: PostgresPool::default() }
    }

    async fn call(&self, declaration: Declaration<'_>, task: &Task) -> Result<Rows, Failure> {
        let query = find(&self.queries, operation_of(&task.call)).map_err(Failure::lasting)?;
        let args = checked(&task.call.args, &query.input_schema).map_err(Failure::lasting)?;
        let (statement, may_write) = (query.action.clone(), self.database.writes);
        // One that the operation's own schema leaves optional is null.
        let value = |name: &str| args.fields.get(name).cloned().unwrap_or_default();
        let values = statement.parameters().into_iter().map(value).collect();
        let query = SqlQuery { statement, values, may_write };
        let url = declaration.render(&self.database.url)?;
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
impl Performer for SqlBridge {
    async fn perform(&self, context: TaskContext<'_>) -> Result<Output, Failure> {
        let TaskContext { declaration, task, .. } = context;
        let rows =
            self.call(declaration, task).await.map_err(|why| blame(&task.call.agent, why))?;
        Ok(Output::new(Value::from(rows.rows)))
    }

    async fn tools(&self, declaration: Declaration<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        let offer = |(name, query): (&String, &Operation<_>)| {
            offer(declaration, name, query.description.as_ref(), query.input_schema.json().clone())
        };
        Ok(Some(self.queries.iter().map(offer).collect()))
    }

    async fn dismiss(&self) {
        self.postgres.close().await;
    }
}
