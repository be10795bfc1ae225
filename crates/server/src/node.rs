//! A server as a node of a cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skep_agents::{Peers, Roster, Standing};
use tokio::time::sleep;

use crate::{Served, Server};

/// How often it brings up to date what the others are told of it.
const ADVERT_PERIOD: Duration = Duration::from_millis(100);

impl Server {
    pub(crate) fn peers(&self) -> Option<&Arc<Peers>> {
        self.host().fabric.peers.as_ref()
    }

    /// What keeps this node from taking the swarm's runs. A server that is alone takes them anyway.
    pub(crate) fn lacks(&self, served: &Served) -> Option<String> {
        self.peers().and_then(|_| served.roster.lacks())
    }

    pub(crate) async fn advertise(&self, url: &str) -> skep_store::Result<()> {
        let Some(peers) = self.peers() else { return Ok(()) };
        let standing = Standing {
            url: url.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_draining: self.draining.is_cancelled(),
            runs: self.dispatcher.active(),
            ..Standing::default()
        };
        peers.advertise(self.host(), self.rosters(), standing).await
    }

    fn rosters(&self) -> Vec<Arc<Roster>> {
        self.swarms().iter().map(|served| served.roster.clone()).collect()
    }

    /// Takes part in the cluster until the server stops.
    pub(crate) async fn take_part(&self, url: &str) {
        let Some(peers) = self.peers() else { return };
        let tell = async {
            let mut known = HashMap::new();
            loop {
                // It only fails before the first one has been heard.
                let _ = self.advertise(url).await;
                for served in self.swarms() {
                    let (handle, lacks) = (&served.handle, self.lacks(&served));
                    if known.insert(handle.clone(), lacks.clone()).flatten() != lacks {
                        match lacks {
                            None => tracing::warn!("{handle}: this node takes its runs now"),
                            Some(what) => tracing::warn!(
                                "{handle}: this node leaves its runs to others, as it lacks {what}"
                            ),
                        }
                    }
                }
                // Its runs are safe in the store, and it has been told to go.
                if self.draining.is_cancelled() && peers.cluster().outage().is_some() {
                    peers.cluster().give_up();
                }
                sleep(ADVERT_PERIOD).await;
            }
        };
        let take_tasks = peers.run(self.host(), || self.rosters());
        let both = async { tokio::join!(tell, take_tasks) };
        self.stopping.run_until_cancelled(both).await;
        peers.leave().await;
    }
}
