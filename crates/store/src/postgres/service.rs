//! What a server keeps: its queues, the swarms that it serves, and tokens.

use async_trait::async_trait;
use skep_protocol::value;
use tokio_postgres::Row;

use super::Postgres;
use super::fault::Attempt;
use super::sql::Sql;
use super::wire::{Fields, params};
use crate::lock;
use crate::{Backlog, Delivery, Queue, Queued, Result, RunId, Service, Token, Topic};

fn token(row: &Row) -> Attempt<Token> {
    Ok(Token {
        name: row.field("name")?,
        roles: row.json("roles")?,
        agents: row.json("agents")?,
        created: row.field("created")?,
        expires: row.field("expires")?,
    })
}

#[async_trait]
impl Service for Postgres {
    async fn enqueue(&self, deliveries: Vec<Delivery>) -> Result<Vec<Vec<bool>>> {
        self.deliveries.call(deliveries, 0).await.inspect(|_| self.pokes.announce([Topic::Queues]))
    }

    async fn ready(&self, queue: &Queue, limit: usize) -> Result<Vec<Queued>> {
        self.db.read(|sql| async move { sql.ready(queue, limit).await }).await
    }

    async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Result<()> {
        self.db.write(|sql| async move { sql.withdraw(queue, with_failed).await }).await
    }

    async fn close_batch(&self, run: &RunId, size: usize) -> Result<bool> {
        self.db.write(|sql| async move { sql.close_batch(run, size).await }).await
    }

    async fn backlog(&self, queue: &Queue) -> Result<Backlog> {
        self.db.read(|sql| async move { sql.backlog(queue).await }).await
    }

    async fn run_of(&self, queue: &Queue, id: &str) -> Result<Option<Option<RunId>>> {
        self.db.read(|sql| async move { sql.run_of(queue, id).await }).await
    }

    async fn orphans(&self, swarm: &str) -> Result<Vec<(RunId, Option<String>)>> {
        self.presence.enrol().await?;
        self.db.read(|sql| async move { sql.orphans(swarm).await }).await
    }

    async fn serve(&self, swarm: &str) -> Result<()> {
        lock(&self.presence.swarms).push(swarm.into());
        self.presence.enrol().await?;
        self.db.read(|sql| async move { self.presence.renew(&sql).await.map(drop) }).await
    }

    async fn is_served(&self, swarm: &str) -> Result<bool> {
        let query = "SELECT FROM living WHERE $1 = ANY(swarms)";
        Ok(self.db.read(|sql| async move { sql.change(query, params![swarm]).await }).await? > 0)
    }

    async fn add_token(&self, token: Token, hash: String) -> Result<bool> {
        let insert =
            "INSERT INTO tokens VALUES ($1::text, $2::text, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        let (Token { name, roles, agents, created, expires }, hash) = (&token, &hash);
        let (roles, agents) = (&value::json(roles).to_string(), &value::json(agents).to_string());
        let add = |sql: Sql| async move {
            sql.change(insert, params![name, hash, roles, agents, created, expires]).await
        };
        Ok(self.db.write(add).await? == 1)
    }

    async fn tokens(&self, hash: Option<String>) -> Result<Vec<Token>> {
        let query = match hash {
            Some(_) => "SELECT * FROM tokens WHERE hash = $1",
            None => "SELECT * FROM tokens WHERE $1::text ISNULL ORDER BY name",
        };
        let hash = &hash;
        self.db.read(|sql| async move { sql.all(query, params![hash], token).await }).await
    }

    async fn revoke_token(&self, name: &str) -> Result<bool> {
        let delete = "DELETE FROM tokens WHERE name = $1";
        Ok(self.db.write(|sql| async move { sql.change(delete, params![name]).await }).await? == 1)
    }
}
