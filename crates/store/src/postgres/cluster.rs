//! What the nodes tell each other, and the limits that they share.

use std::sync::Arc;
use std::time::Duration;

use crate::Journals;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::Postgres;
use super::fault::Attempt;
use super::presence::{NODES, node};
use super::sql::Sql;
use super::wire::{Fields, column, params};
use crate::lock;
use crate::{Cluster, Error, Lease, Node, Result, Seating};

impl Sql {
    async fn seat(
        &self,
        me: &str,
        name: &str,
        limit: u32,
        keep: u32,
        want: u32,
    ) -> Attempt<Seating> {
        self.lock("seats", &[name]).await?;
        let others = "SELECT coalesce(sum(held), 0)::bigint AS held, count(since) > 0 AS is_contested,
                             coalesce(sum(wanted) FILTER (WHERE since < coalesce(
                                 (SELECT since FROM seats WHERE name = $1 AND process = $2), micros())), 0)::bigint AS ahead
                      FROM seats WHERE name = $1 AND process <> $2";
        let read = |row: &Row| {
            Ok((row.field::<u32>("held")? + row.field::<u32>("ahead")?, row.field("is_contested")?))
        };
        let (taken, is_contested) = self.one(others, params![name, me], read).await?;
        let granted = limit.saturating_sub(taken + keep).min(want);
        // Whoever was given some goes to the back of the line.
        let record = "INSERT INTO seats VALUES ($1::text, $2::text, $3, $4, CASE WHEN $4::bigint > 0 THEN micros() END)
                      ON CONFLICT (name, process) DO UPDATE SET held = $3, wanted = $4,
                      since = CASE WHEN $5 AND $4 > 0 THEN coalesce(seats.since, micros()) ELSE excluded.since END";
        self.change(record, params![name, me, keep + granted, want - granted, granted == 0])
            .await?;
        Ok(Seating { held: keep + granted, is_contested })
    }
}

#[async_trait]
impl Cluster for Postgres {
    fn me(&self) -> &str {
        &self.db.me
    }

    fn outage(&self) -> Option<Error> {
        self.presence.outage()
    }

    fn give_up(&self) {
        self.db.patience.get().inspect(|patience| patience.cancel());
    }

    async fn advertise(&self, about: String) -> Result<()> {
        *lock(&self.presence.about) = Some(about);
        self.presence.enrol().await.map(drop)
    }

    async fn leave(&self) {
        let _ = self.db.runtime.spawn(self.presence.clone().leave()).await;
    }

    fn roll(&self) -> watch::Receiver<Arc<[Node]>> {
        self.presence.roll.subscribe()
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        let query = &format!("{NODES} WHERE about NOTNULL ORDER BY started");
        self.db.read(|sql| async move { sql.all(query, &[], node).await }).await
    }

    async fn steady(&self) -> Result<u64> {
        self.presence.enrol().await?;
        Ok(self.presence.steady().await)
    }

    async fn confirm(&self, lease: &Lease) -> Result<()> {
        match self.steady().await? == lease.life {
            true => Ok(()),
            false => self.verify(lease).await,
        }
    }

    async fn send(&self, mail: &[(String, String)]) -> Result<()> {
        let (recipients, bodies) =
            (&column(mail, |letter| &letter.0), &column(mail, |letter| &letter.1));
        let insert = "INSERT INTO mail (recipient, body) SELECT * FROM unnest($1::text[], $2::text[])
                      AS m (recipient, body) WHERE EXISTS (SELECT FROM processes WHERE id = recipient)";
        self.db
            .write(|sql| async move { sql.change(insert, params![recipients, bodies]).await })
            .await?;
        // Apart, since a transaction that notifies holds a lock on the whole server while it commits.
        let ring =
            "SELECT set_config('synchronous_commit', 'off', true), pg_notify('skep_' || it, '')
                    FROM (SELECT DISTINCT unnest($1::text[]) AS it) q";
        // The mail is sent, and is found at the next beat even if this fails.
        let _ =
            self.db.read(|sql| async move { sql.change(ring, params![recipients]).await }).await;
        Ok(())
    }

    async fn receive(&self) -> Result<Vec<String>> {
        let me = &self.db.me;
        let peek = "SELECT FROM mail WHERE recipient = $1 LIMIT 1";
        let waiting = "SELECT number, octet_length(body) AS bytes FROM mail WHERE recipient = $1";
        let take = &format!(
            "WITH taken AS (DELETE FROM mail WHERE recipient = $1
                            AND number = ANY(ARRAY(SELECT number FROM ({}) q)) RETURNING *)
             SELECT body FROM taken ORDER BY number",
            Sql::paged(waiting, "number")
        );
        let mut roll = self.roll();
        while self.db.read(|sql| async move { sql.change(peek, params![me]).await }).await? == 0 {
            // A notification is lost with a connection, so it looks at each beat as well.
            tokio::select! {
                () = self.bell.notified() => break,
                _ = roll.changed() => {}
            }
        }
        self.db
            .write(|sql| async move { sql.all(take, params![me], |row| row.field("body")).await })
            .await
    }

    async fn seats(&self, name: &str, limit: u32, keep: u32, want: u32) -> Result<Seating> {
        self.presence.enrol().await?;
        self.db
            .write(|sql| async move { sql.seat(&self.db.me, name, limit, keep, want).await })
            .await
    }

    async fn turn(&self, name: &str, gap: Duration) -> Result<Duration> {
        let take = "INSERT INTO turns VALUES ($1::text, micros()) ON CONFLICT (name)
                    DO UPDATE SET at = micros(clock_timestamp()) WHERE turns.at + $2 <= micros(clock_timestamp())";
        let left = "SELECT greatest(at + $2 - micros(), 1) AS wait FROM turns WHERE name = $1";
        let gap = gap.as_micros() as u64;
        let turn = |sql: Sql| async move {
            match sql.change(take, params![name, gap]).await? {
                0 => sql.one(left, params![name, gap], |row| row.field("wait")).await,
                _ => Ok(0),
            }
        };
        self.db.read(turn).await.map(Duration::from_micros)
    }

    async fn setting(&self, name: &str) -> Result<Option<String>> {
        let query = "SELECT value FROM settings WHERE name = $1";
        self.db.read(|sql| async move { sql.first(query, params![name], |row| row.field("value")).await }).await
    }

    async fn swap_setting(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let swap = "INSERT INTO settings VALUES ($1::text, $3) ON CONFLICT (name)
                    DO UPDATE SET value = $3 WHERE settings.value = $2";
        Ok(self
            .db
            .write(|sql| async move { sql.change(swap, params![name, old, new]).await })
            .await?
            == 1)
    }
}
