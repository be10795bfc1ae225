//! What the nodes tell each other, and the limits that they share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use super::Postgres;
use super::presence::NODES;
use super::sql::{Sql, paged};
use super::wire::{column, params};
use crate::{Cluster, Error, Journals, Lease, Node, Result, Seating, lock};

#[async_trait]
impl Cluster for Postgres {
    fn me(&self) -> &str {
        &self.db.me
    }

    fn outage(&self) -> Option<Error> {
        self.presence.outage()
    }

    fn give_up(&self) {
        if let Some(patience) = self.db.patience.get() {
            patience.cancel();
        }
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
        self.db.all(&format!("{NODES} WHERE about NOTNULL ORDER BY started"), &[]).await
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
        self.db.change(insert, params![recipients, bodies]).await?;
        // Apart, since a transaction that notifies holds a lock on the whole server while it commits.
        let ring =
            "SELECT set_config('synchronous_commit', 'off', true), pg_notify('skep_' || it, '')
                    FROM (SELECT DISTINCT unnest($1::text[]) AS it) q";
        // The mail is sent, and is found at the next beat even if this fails.
        let _ = self.db.rows(ring, params![recipients]).await;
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
            paged(waiting, "number")
        );
        let mut roll = self.roll();
        while self.db.rows(peek, params![me]).await?.is_empty() {
            // A notification is lost with a connection, so it looks at each beat as well.
            tokio::select! {
                () = self.bell.notified() => break,
                _ = roll.changed() => {}
            }
        }
        self.db.write(|sql| async move { sql.all(take, params![me]).await }).await
    }

    async fn seats(&self, name: &str, limit: u32, keep: u32, want: u32) -> Result<Seating> {
        self.presence.enrol().await?;
        let me = &self.db.me;
        let seat = |sql: Sql| async move {
            sql.lock("seats", &[name]).await?;
            let others = "SELECT coalesce(sum(held), 0)::bigint AS held, count(since) > 0 AS is_contested,
                             coalesce(sum(wanted) FILTER (WHERE since < coalesce(
                                 (SELECT since FROM seats WHERE name = $1 AND process = $2), micros())), 0)::bigint AS ahead
                      FROM seats WHERE name = $1 AND process <> $2";
            let (held, is_contested, ahead): (u32, _, u32) =
                sql.one(others, params![name, me]).await?;
            let granted = limit.saturating_sub(held + ahead + keep).min(want);
            // Whoever was given some goes to the back of the line.
            let record = "INSERT INTO seats VALUES ($1::text, $2::text, $3, $4, CASE WHEN $4::bigint > 0 THEN micros() END)
                      ON CONFLICT (name, process) DO UPDATE SET held = $3, wanted = $4,
                      since = CASE WHEN $5 AND $4 > 0 THEN coalesce(seats.since, micros()) ELSE excluded.since END";
            sql.change(record, params![name, me, keep + granted, want - granted, granted == 0])
                .await?;
            Ok(Seating { held: keep + granted, is_contested })
        };
        self.db.write(seat).await
    }

    async fn turn(&self, name: &str, gap: Duration) -> Result<Duration> {
        let take = "INSERT INTO turns VALUES ($1::text, micros()) ON CONFLICT (name)
                    DO UPDATE SET at = micros(clock_timestamp()) WHERE turns.at + $2 <= micros(clock_timestamp())";
        let left = "SELECT greatest(at + $2 - micros(), 1) AS wait FROM turns WHERE name = $1";
        let gap = gap.as_micros() as u64;
        let turn = |sql: Sql| async move {
            match sql.change(take, params![name, gap]).await? {
                0 => sql.one(left, params![name, gap]).await,
                _ => Ok(0),
            }
        };
        self.db.read(turn).await.map(Duration::from_micros)
    }

    async fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(self.db.all("SELECT value FROM settings WHERE name = $1", params![name]).await?.pop())
    }

    async fn swap_setting(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let swap = "INSERT INTO settings VALUES ($1::text, $3) ON CONFLICT (name)
                    DO UPDATE SET value = $3 WHERE settings.value = $2";
        Ok(self.db.change(swap, params![name, old, new]).await? == 1)
    }
}
