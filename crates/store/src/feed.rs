//! Tells those who wait that something in the store has changed.
//!
//! A store announces each change after its commit, to this process at once and to the others by a
//! poke. A poke carries no data and may be lost, so whoever is woken reads the store, and one slow
//! poll for each process is the backstop.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{broadcast, watch};

use crate::{Commit, RunId, lock};

/// How often the backstop wakes the watchers that may have missed a poke.
pub(crate) const BACKSTOP: Duration = Duration::from_secs(1);

/// Something that can be watched. It is displayed as a line of a poke.
#[derive(Debug, Clone, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Topic {
    /// What a run's owner has to hear of: a new note, or another owner.
    #[strum(to_string = "notes {0}")]
    Notes(RunId),
    /// A run's journal, its status or its owner.
    #[strum(to_string = "run {0}")]
    Run(RunId),
    /// An event may have become ready to start.
    Queues,
    /// A run may be able to go on, and have no owner.
    Orphans,
    /// A key of some shared space.
    Spaces,
    /// A run may have a new question.
    Questions,
    /// What readers whisper to a run's owner, and what that whispers back.
    #[strum(to_string = "to {0}")]
    ToOwner(RunId),
    #[strum(to_string = "from {0}")]
    FromOwner(RunId),
    /// A line for the watchers of a topic. It cannot be watched itself.
    #[strum(to_string = "say {0}\t{1}")]
    Whisper(Box<Topic>, String),
}

/// The processes that a poke is for. One that only drives its own run is spared all but the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Audience {
    Owners,
    Followers,
}

impl Topic {
    /// With its topic, a whisper of this length fits one write to a pipe.
    pub const LINE_BYTES: usize = 360;

    pub(crate) fn audience(&self) -> Audience {
        match self {
            Self::Whisper(topic, _) => topic.audience(),
            Self::Notes(_) | Self::ToOwner(_) => Audience::Owners,
            _ => Audience::Followers,
        }
    }

    pub(crate) fn of_commit(run: &RunId, commit: &Commit) -> impl Iterator<Item = Self> + use<> {
        // The end of a run frees the next event with its key.
        [Self::Run(run.clone())]
            .into_iter()
            .chain(commit.status.is_final().then_some(Self::Queues))
            .chain(commit.is_asking.then_some(Self::Questions))
    }

    pub(crate) fn of_claim(run: &RunId) -> [Self; 2] {
        [Self::Notes(run.clone()), Self::Run(run.clone())]
    }

    pub(crate) fn of_note(run: &RunId) -> [Self; 2] {
        [Self::Notes(run.clone()), Self::Orphans]
    }

    pub(crate) fn of_release(run: &RunId, can_go_on: bool) -> impl Iterator<Item = Self> + use<> {
        [Self::Run(run.clone())].into_iter().chain(can_go_on.then_some(Self::Orphans))
    }

    fn parse(line: &str) -> Option<Self> {
        Some(match line.split_once(' ').unwrap_or((line, "")) {
            ("notes", run) => Self::Notes(RunId(run.into())),
            ("run", run) => Self::Run(RunId(run.into())),
            ("queues", _) => Self::Queues,
            ("orphans", _) => Self::Orphans,
            ("spaces", _) => Self::Spaces,
            ("questions", _) => Self::Questions,
            ("to", run) => Self::ToOwner(RunId(run.into())),
            ("from", run) => Self::FromOwner(RunId(run.into())),
            ("say", rest) => {
                let (topic, line) = rest.split_once('\t')?;
                Self::Whisper(Self::parse(topic)?.into(), line.into())
            }
            _ => return None,
        })
    }
}

/// Writes topics as pokes of whole lines, each of at most `bytes`.
pub(crate) fn pokes<'a>(topics: impl IntoIterator<Item = &'a Topic>, bytes: usize) -> Vec<String> {
    let mut pokes = Vec::<String>::new();
    for line in topics.into_iter().map(|topic| format!("{topic}\n")) {
        match pokes.last_mut().filter(|poke| poke.len() + line.len() <= bytes) {
            Some(poke) => *poke += &line,
            None => pokes.push(line),
        }
    }
    pokes
}

/// The watchers of one process.
#[derive(Default)]
pub(crate) struct Feed(Mutex<HashMap<Topic, watch::Sender<Whispers>>>);

/// Lines are kept only once somebody has asked to hear them.
type Whispers = Option<broadcast::Sender<String>>;

/// A listener that is more lines behind than this loses some.
const WHISPERS: usize = 256;

impl Feed {
    pub(crate) fn watch(self: &Arc<Self>, topic: Topic) -> Watch {
        let changes = lock(&self.0).entry(topic.clone()).or_default().subscribe();
        Watch { feed: self.clone(), topic, changes }
    }

    pub(crate) fn is_watched(&self) -> bool {
        !lock(&self.0).is_empty()
    }

    pub(crate) fn wake(&self, topic: &Topic) {
        let topics = lock(&self.0);
        match topic {
            Topic::Whisper(topic, line) => {
                if let Some(listeners) =
                    topics.get(topic).and_then(|watchers| watchers.borrow().clone())
                {
                    let _ = listeners.send(line.clone());
                }
            }
            _ if let Some(watchers) = topics.get(topic) => watchers.send_modify(|_| ()),
            _ => {}
        }
    }

    /// Takes in another process's poke.
    pub(crate) fn hear(&self, poke: &str) {
        for topic in poke.lines().filter_map(Topic::parse) {
            self.wake(&topic);
        }
    }

    /// Wakes every watcher, but for those of the runs that this process owns and that have no note.
    pub(crate) fn wake_all_but(&self, settled: &HashSet<RunId>) {
        for (topic, watchers) in lock(&self.0).iter() {
            if !matches!(topic, Topic::Notes(run) | Topic::Run(run) if settled.contains(run)) {
                watchers.send_modify(|_| ());
            }
        }
    }
}

/// Hears of the changes to one topic. Make it before the first read, so that none falls in between.
pub struct Watch {
    feed: Arc<Feed>,
    topic: Topic,
    changes: watch::Receiver<Whispers>,
}

impl Watch {
    /// Waits until the topic may have changed since this last returned. Many changes may count as one.
    pub async fn changed(&mut self) {
        self.changes.changed().await.expect("the feed keeps a topic for as long as it is watched");
    }

    /// Hears what is whispered on the topic, from now on.
    pub fn overhear(self) -> Overheard {
        let mut lines = None;
        lock(&self.feed.0)[&self.topic].send_if_modified(|whispers| {
            lines =
                Some(whispers.get_or_insert_with(|| broadcast::Sender::new(WHISPERS)).subscribe());
            false
        });
        Overheard { lines: lines.expect("it has just been made"), _watch: self }
    }

    /// Says whether the topic may have changed, without waiting.
    pub fn take_change(&mut self) -> bool {
        self.changes.borrow_and_update().has_changed()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut topics = lock(&self.feed.0);
        // The receiver has to go while the lock is held, or two last watchers could each count the other.
        drop(std::mem::replace(&mut self.changes, watch::channel(None).1));
        if topics.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            topics.remove(&self.topic);
        }
    }
}

/// Hears the lines that are whispered on one topic.
pub struct Overheard {
    lines: broadcast::Receiver<String>,
    _watch: Watch,
}

impl Overheard {
    pub async fn next(&mut self) -> String {
        loop {
            // Its watch keeps the sender, so an error only means that lines were lost.
            if let Ok(line) = self.lines.recv().await {
                return line;
            }
        }
    }
}
