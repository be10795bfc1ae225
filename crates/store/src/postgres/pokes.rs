//! Pokes between the processes of a cluster, by `NOTIFY`.
//!
//! They go apart from the transactions that cause them, since one that notifies holds a lock on the
//! whole server while it commits.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::db::Db;
use super::sql::{Connections, Sql};
use super::wire::params;
use crate::error::Fallible;
use crate::feed::{Audience, BACKSTOP, Feed, pokes};
use crate::{Topic, Watch, lock};

/// PostgreSQL takes payloads of under 8,000 bytes.
const POKE_BYTES: usize = 7000;
/// A busy process gathers its changes for so long, and then sends them in one statement.
const GAP: Duration = Duration::from_millis(5);
/// A connection that does not answer in this time is replaced.
const PATIENCE: Duration = Duration::from_secs(5);

fn channel(audience: Audience) -> &'static str {
    match audience {
        Audience::Owners => "skep_owners",
        Audience::Followers => "skep_followers",
    }
}

pub(super) struct Pokes {
    db: Arc<Db>,
    feed: Arc<Feed>,
    /// The widest audience that this process has been part of.
    audience: watch::Sender<Option<Audience>>,
    unsent: Mutex<IndexSet<Topic>>,
    has_unsent: Notify,
    sending: tokio::sync::Mutex<()>,
}

impl Pokes {
    /// `listener` is a connection for this alone, which is made only once something is watched.
    pub(super) fn start(db: Arc<Db>, feed: Arc<Feed>, listener: Connections) -> Arc<Self> {
        let (audience, unsent, has_unsent, sending) = Default::default();
        let this = Arc::new(Self { db, feed, audience, unsent, has_unsent, sending });
        this.db.runtime.spawn(this.clone().keep_sending());
        this.db.runtime.spawn(this.clone().keep_listening(listener));
        this
    }

    pub(super) fn watch(&self, topic: Topic) -> Watch {
        let wanted = Some(topic.audience());
        let watch = self.feed.watch(topic);
        self.audience.send_if_modified(|audience| {
            std::mem::replace(audience, wanted.max(*audience)) < wanted
        });
        watch
    }

    /// Wakes this process's watchers, and pokes the other processes.
    pub(super) fn announce(&self, topics: impl IntoIterator<Item = Topic>) {
        lock(&self.unsent).extend(topics.into_iter().inspect(|topic| self.feed.wake(topic)));
        self.has_unsent.notify_one();
    }

    async fn keep_sending(self: Arc<Self>) {
        loop {
            self.has_unsent.notified().await;
            self.flush().await;
            sleep(GAP).await;
        }
    }

    /// What cannot be sent now is left to the others' backstops.
    pub(super) async fn flush(&self) {
        let _alone = self.sending.lock().await;
        let topics = std::mem::take(&mut *lock(&self.unsent));
        let (mut channels, mut payloads) = (Vec::new(), Vec::new());
        for audience in [Audience::Owners, Audience::Followers] {
            for poke in
                pokes(topics.iter().filter(|topic| topic.audience() == audience), POKE_BYTES)
            {
                channels.push(channel(audience));
                // A process hears its own pokes too, and knows them by their first line.
                payloads.push(format!("{}\n{poke}", self.db.me));
            }
        }
        if !payloads.is_empty() {
            let notify =
                "SELECT set_config('synchronous_commit', 'off', true), pg_notify(channel, payload)
                          FROM unnest($1::text[], $2::text[]) AS poke (channel, payload)";
            let send = async {
                self.db.connections.get().await?.change(notify, params![channels, payloads]).await
            };
            let _ = timeout(BACKSTOP, send).await;
        }
    }

    async fn keep_listening(self: Arc<Self>, listener: Connections) {
        let (mut audiences, mut listening) = (self.audience.subscribe(), None);
        loop {
            let _ = timeout(BACKSTOP, audiences.changed()).await;
            let audience = *audiences.borrow_and_update();
            if let Some(audience) = audience.filter(|_| self.feed.is_watched()) {
                let round = timeout(PATIENCE, self.catch_up(&listener, listening.take(), audience));
                listening = round.await.ok().and_then(Result::ok).map(|sql| (sql, audience));
            }
        }
    }

    /// Listens, unless it does already, and then makes up for the pokes that it may have missed.
    async fn catch_up(
        &self,
        listener: &Connections,
        listening: Option<(Sql, Audience)>,
        audience: Audience,
    ) -> Fallible<Sql> {
        let (sql, heard) = match listening {
            Some((sql, heard)) => (sql, Some(heard)),
            None => (listener.get().await?, None),
        };
        sql.spoil(true);
        for wanted in [Audience::Owners, Audience::Followers] {
            if heard < Some(wanted) && wanted <= audience {
                sql.batch_execute(&format!("LISTEN {}", channel(wanted))).await?;
            }
        }
        let query = "SELECT id FROM runs WHERE owner = $1 AND NOT has_news";
        let settled = sql.all(query, params![self.db.me]).await?;
        self.feed.wake_all_but(&HashSet::from_iter(settled));
        Ok(sql)
    }
}
