//! What a server keeps: its queues, the swarms that it serves, and tokens.

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::params;
use skep_protocol::value;

use super::Sqlite;
use super::open::Db;
use crate::error::Fallible;
use crate::row::{FromRow, Row};
use crate::{
    Backlog, DUE_PAGE, Delivery, EventWait, Lease, Queue, Queued, Result, RunId, Service, Token,
    Topic,
};

impl Db {
    /// Parts the processes that have served a swarm into the living and the dead.
    fn servers(&self, swarm: &str) -> Fallible<(Vec<String>, Vec<String>)> {
        let servers: Vec<String> =
            self.all("SELECT owner FROM servers WHERE swarm = ?1", [swarm])?;
        Ok(servers.into_iter().partition(|server| self.owners.pid_if_alive(server).is_some()))
    }
}

#[async_trait]
impl Service for Sqlite {
    async fn enqueue(&self, deliveries: Vec<Delivery>) -> Result<Vec<Vec<bool>>> {
        let enqueue =
            move |db: &Db| db.enqueue(&deliveries).inspect(|_| db.announce([Topic::Queues]));
        self.thread.write(enqueue).await
    }

    async fn ready(&self, queue: &Queue, limit: usize) -> Result<Vec<Queued>> {
        let query = "SELECT * FROM events WHERE queue = ?1 AND is_ready ORDER BY priority DESC, number LIMIT ?2";
        let queue = queue.clone();
        let read = move |db: &Db| {
            db.page(query, params![db.queue_number(&queue)?, limit], |row| {
                Ok((Queued::from_row(row)?, row.text("data")?.len()))
            })
        };
        self.thread.read(read).await
    }

    async fn withdraw(&self, queue: &Queue, with_failed: bool) -> Result<()> {
        let queue = queue.clone();
        self.thread.write(move |db| db.withdraw(&queue, with_failed)).await
    }

    async fn close_batch(&self, run: &RunId, size: usize) -> Result<bool> {
        let close = "WITH batch AS (SELECT number FROM runs WHERE id = ?1)
                     UPDATE seen SET may_repeat = 0
                     WHERE run IN batch AND (SELECT count(*) FROM seen WHERE run IN batch) = ?2";
        let run = run.clone();
        Ok(self.thread.write(move |db| db.execute(close, params![run.0, size])).await? > 0)
    }

    async fn backlog(&self, queue: &Queue) -> Result<Backlog> {
        let queue = queue.clone();
        self.thread.read(move |db| db.backlog(&queue)).await
    }

    async fn run_of(&self, queue: &Queue, id: &str) -> Result<Option<Option<RunId>>> {
        let query = "SELECT r.id FROM seen s LEFT JOIN runs r ON r.number = s.run WHERE queue = ?1 AND s.id = ?2";
        let (queue, id) = (queue.clone(), id.to_owned());
        self.thread.read(move |db| db.first(query, params![db.queue_number(&queue)?, id])).await
    }

    async fn await_event(&self, lease: &Lease, wait: EventWait) -> Result<Option<String>> {
        let lease = lease.clone();
        self.thread.write(move |db| db.await_event(&lease, &wait)).await
    }

    async fn expire(&self, queue: &Queue, before: Timestamp) -> Result<()> {
        let queue = queue.clone();
        self.thread.write(move |db| db.expire(&queue, before)).await
    }

    async fn next_due(&self, swarm: &str, after: Timestamp) -> Result<Option<Timestamp>> {
        let query = "SELECT due FROM runs WHERE swarm = ?1 AND due > ?2 ORDER BY due LIMIT 1";
        let swarm = swarm.to_owned();
        self.thread.read(move |db| db.first(query, params![swarm, after.as_microsecond()])).await
    }

    async fn unannounced(&self, swarm: &str) -> Result<Vec<(RunId, u64)>> {
        let query = "SELECT id, announced FROM runs INDEXED BY runs_unannounced
                     WHERE swarm = ?1 AND is_asking AND asked > announced ORDER BY number LIMIT 100";
        let swarm = swarm.to_owned();
        self.thread.read(move |db| db.all(query, [swarm])).await
    }

    async fn mark_announced(&self, run: &RunId, count: u64) -> Result<()> {
        let (mark, run) =
            ("UPDATE runs SET announced = max(announced, ?2) WHERE id = ?1", run.clone());
        self.thread.write(move |db| db.execute(mark, params![run.0, count]).map(drop)).await
    }

    async fn orphans(&self, swarm: &str) -> Result<Vec<(RunId, Option<String>)>> {
        let query = "SELECT r.*, (SELECT trigger FROM events e JOIN queues q ON q.number = e.queue
                                  WHERE e.run = r.number) AS trigger
                     FROM runs r WHERE r.number IN (
                         SELECT number FROM runs WHERE status IN ('running', 'interrupted') AND +swarm = ?1
                         UNION SELECT number FROM runs INDEXED BY runs_with_news
                               WHERE has_news AND swarm = ?1 AND status = 'waiting'
                         UNION SELECT * FROM (SELECT number FROM runs WHERE swarm = ?1 AND due <= ?3 ORDER BY due LIMIT ?4))
                     AND (owner ISNULL OR owner IS NOT ?2) ORDER BY r.number";
        let swarm = swarm.to_owned();
        let read = move |db: &Db| {
            let mut orphans = Vec::new();
            db.scan(
                query,
                params![swarm, db.owners.me(), super::open::now(), DUE_PAGE],
                &mut |row| {
                    let run = db.info(row)?;
                    if run.owner.is_none() {
                        orphans.push((run.id, row.field("trigger")?));
                    }
                    Ok(true)
                },
            )?;
            Ok(orphans)
        };
        self.thread.read(read).await
    }

    async fn serve(&self, swarm: &str) -> Result<()> {
        let swarm = swarm.to_owned();
        let serve = move |db: &Db| {
            for dead in db.servers(&swarm)?.1 {
                db.execute("DELETE FROM servers WHERE owner = ?1", [dead])?;
            }
            let insert = "INSERT OR IGNORE INTO servers VALUES (?1, ?2)";
            db.execute(insert, [swarm.as_str(), db.owners.enrol()?]).map(drop)
        };
        self.thread.write(serve).await
    }

    async fn is_served(&self, swarm: &str) -> Result<bool> {
        let swarm = swarm.to_owned();
        self.thread.read(move |db| Ok(!db.servers(&swarm)?.0.is_empty())).await
    }

    async fn add_token(&self, token: Token, hash: String) -> Result<bool> {
        let insert = "INSERT OR IGNORE INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        let Token { name, roles, agents, created, expires } = token;
        let (roles, agents) = (value::json(roles).to_string(), value::json(agents).to_string());
        let (created, expires) = (created.as_microsecond(), expires.map(|at| at.as_microsecond()));
        let add = move |db: &Db| db.execute(insert, (name, hash, roles, created, expires, agents));
        Ok(self.thread.write(add).await? == 1)
    }

    async fn tokens(&self, hash: Option<String>) -> Result<Vec<Token>> {
        let query = match hash {
            Some(_) => "SELECT * FROM tokens WHERE hash = ?1",
            None => "SELECT * FROM tokens WHERE ?1 ISNULL ORDER BY name",
        };
        self.thread.read(move |db| db.all(query, [hash])).await
    }

    async fn revoke_token(&self, name: &str) -> Result<bool> {
        let (delete, name) = ("DELETE FROM tokens WHERE name = ?1", name.to_owned());
        Ok(self.thread.write(move |db| db.execute(delete, [name])).await? == 1)
    }
}
