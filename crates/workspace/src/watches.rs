//! The keys that an agent watches, and what has become of them since it was last told.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skep_protocol::{Entry, Place, value};
use skep_store::{MachineState, Store};
use skep_swarm::Glob;

const MAX_WATCHES: usize = 64;
const MAX_GLOB_BYTES: usize = 512;
/// How many keys' values one piece of news has. The rest are counted.
const MAX_KEYS: usize = 20;

/// The keys are the spaces' names.
type Spaces = BTreeMap<String, WatchedSpace>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct WatchedSpace {
    /// The position from which each glob counts.
    globs: BTreeMap<String, u64>,
    /// The position of the last change that was looked at.
    heard: u64,
}

/// One agent's watches.
pub struct Watches(MachineState<Spaces>);

/// A key as it is now, after others have changed it so many times.
pub struct Changed {
    pub entry: Entry,
    pub writer: String,
    pub times: u64,
}

#[derive(Default)]
pub struct News {
    pub changed: Vec<Changed>,
    /// How many more keys have changed.
    pub more: usize,
    positions: BTreeMap<String, u64>,
}

impl Watches {
    /// `endpoint` is the agent's id on the relay.
    pub fn of(state: &Path, endpoint: &str) -> Self {
        Self(MachineState::new(state, format!("watches/{}", value::hash(endpoint))))
    }

    /// Says whether anything is watched. It is quick to ask.
    pub fn exist(&self) -> bool {
        self.0.read().is_ok_and(|spaces| !spaces.is_empty())
    }

    /// Watches for the changes after `position`.
    pub fn add(&self, space: &str, glob: &str, position: u64) -> io::Result<()> {
        self.0.update(|spaces| {
            let count: usize = spaces.values().map(|watched| watched.globs.len()).sum();
            if count >= MAX_WATCHES || glob.len() > MAX_GLOB_BYTES {
                return Err(io::Error::other("an agent watches at most 64 globs of 512 bytes"));
            }
            let new = || WatchedSpace { heard: position, ..WatchedSpace::default() };
            let watched = spaces.entry(space.into()).or_insert_with(new);
            watched.globs.entry(glob.into()).or_insert(position);
            Ok(())
        })?
    }

    /// Returns whether it was watched.
    pub fn remove(&self, space: &str, glob: &str) -> io::Result<bool> {
        self.0.update(|spaces| {
            let removed = spaces.get_mut(space).and_then(|watched| watched.globs.remove(glob));
            spaces.retain(|_, watched| !watched.globs.is_empty());
            removed.is_some()
        })
    }

    /// What writers other than `me` have changed. It comes again until it is [`Self::heard`].
    pub async fn news(&self, store: &dyn Store, me: &str) -> io::Result<News> {
        let mut news = News::default();
        for (space, WatchedSpace { globs, heard }) in self.0.read()? {
            let globs = Vec::from_iter(globs.iter().map(|(glob, from)| (Glob::new(glob), *from)));
            let (mut position, mut keys) = (heard, BTreeMap::new());
            loop {
                let page = store.history(&space, None, position).await.map_err(io::Error::other)?;
                let Some(last) = page.last() else { break };
                position = last.position;
                for change in page.into_iter().filter(|change| change.writer != me) {
                    let is_watched = |(glob, from): &(Glob, u64)| {
                        let place = Place { space: glob.space(), key: change.key.clone() };
                        change.position > *from && glob.matches(&place)
                    };
                    if globs.iter().any(is_watched) {
                        let (writer, times) = keys.entry(change.key).or_default();
                        (*writer, *times) = (change.writer, *times + 1);
                    }
                }
            }
            for (key, (writer, times)) in keys {
                if news.changed.len() == MAX_KEYS {
                    news.more += 1;
                    continue;
                }
                let entry = store.get(&space, &key).await.map_err(io::Error::other)?;
                news.changed.push(Changed { entry, writer, times });
            }
            news.positions.extend((position > heard).then_some((space, position)));
        }
        Ok(news)
    }

    pub fn heard(&self, news: &News) -> io::Result<()> {
        if news.positions.is_empty() {
            return Ok(());
        }
        self.0.update(|spaces| {
            for (space, watched) in spaces {
                watched.heard = watched.heard.max(news.positions.get(space).copied().unwrap_or(0));
            }
        })
    }
}
