//! Hearing that a supervised agent's record, transcript or questions have changed.

use std::time::Duration;

use anyhow::Result;
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::SupervisedAgent;

/// No file changes when a supervisor is killed, so a wait ends after so long all the same.
const BACKSTOP: Duration = Duration::from_secs(5);

/// Make it before the first read, so that no change falls in between.
pub struct Changes {
    _watcher: RecommendedWatcher,
    pokes: watch::Receiver<()>,
    last: Instant,
}

impl Changes {
    /// Hears of one agent, or of all.
    pub fn of(agent: Option<&SupervisedAgent>) -> Result<Self> {
        let (poke, pokes) = watch::channel(());
        let start = agent.map(|agent| format!("{}+", agent.name)).unwrap_or_default();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let is_wanted = |event: Event| {
                let mut names = event.paths.iter().filter_map(|path| path.file_name()?.to_str());
                event.kind.is_modify() && names.any(|name| name.starts_with(&start))
            };
            if event.map_or(true, is_wanted) {
                poke.send_replace(());
            }
        })?;
        watcher.watch(&super::folder()?, RecursiveMode::NonRecursive)?;
        Ok(Self { _watcher: watcher, pokes, last: Instant::now() })
    }

    /// It may be given up without putting the next off.
    pub async fn next(&mut self) {
        let _ = timeout_at(self.last + BACKSTOP, self.pokes.changed()).await;
        self.last = Instant::now();
    }
}
