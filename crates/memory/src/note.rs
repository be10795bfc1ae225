//! A text on its way into memory, and whose memory that is.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use skep_protocol::{Failure, Taint, value};
use skep_store::{Draft, Label, Source};

use crate::text;

const MAX_TAGS: usize = 32;
const MAX_TAG_BYTES: usize = 128;
const MAX_KEY_BYTES: usize = 4096;

/// A part of memory. A swarm goes by its name.
#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    User,
    /// It holds the name of its workspace's space.
    Project(&'a str),
    Swarm(&'a str),
    Agent {
        swarm: &'a str,
        agent: &'a str,
    },
    Thread {
        swarm: &'a str,
        name: &'a str,
    },
    /// The tools of a swarm, or those that one of its agents may call.
    Catalogue {
        swarm: &'a str,
        agent: Option<&'a str>,
    },
}

/// A scope is written as it is stored: its kind, and then whose it is.
impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => write!(f, "user"),
            Self::Project(space) => write!(f, "project\n{space}"),
            Self::Swarm(swarm) => write!(f, "swarm\n{swarm}"),
            Self::Agent { swarm, agent } => write!(f, "agent\n{swarm}\n{agent}"),
            Self::Thread { swarm, name } => write!(f, "thread\n{swarm}\n{name}"),
            Self::Catalogue { swarm, agent } => {
                write!(f, "catalogue\n{swarm}\n{}", agent.unwrap_or_default())
            }
        }
    }
}

/// How a text becomes passages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cut {
    /// Into pieces of a few paragraphs.
    #[default]
    Prose,
    /// The text is cut at every line, as suits a chat or a log.
    Lines,
    /// The text is not cut, since it is only ever read whole.
    Whole,
}

/// A text to remember.
#[derive(Debug, Clone, Default)]
pub struct Note {
    pub text: String,
    pub cut: Cut,
    /// A note with the same key, in the same scope, is its next version. Default: its text.
    pub key: Option<String>,
    pub tags: Vec<String>,
    pub lifetime: Option<Duration>,
    pub source: Source,
    pub private: Option<Taint>,
}

impl Scope<'_> {
    /// The key of a thread's summary.
    pub const SUMMARY: &'static str = "summary";

    /// The id that the summary has in a stored scope, if that is a thread.
    pub fn summary_beside(stored: &str) -> Option<String> {
        stored.starts_with("thread\n").then(|| id(stored, Self::SUMMARY))
    }

    /// The id of the entry that has this key, or this text and no key.
    pub fn id(&self, key: &str) -> String {
        id(&self.to_string(), key)
    }
}

fn id(scope: &str, key: &str) -> String {
    value::digest((scope, key))[..16].to_owned()
}

impl Note {
    pub(crate) fn draft(self, scope: Scope<'_>) -> Result<Draft, Failure> {
        let Self { text, cut, key, mut tags, lifetime, source, private } = self;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let rules = [
            (!text.trim().is_empty(), "there is no text to remember"),
            (tags.len() <= MAX_TAGS, "an entry has at most 32 tags"),
            (
                tags.iter().all(|tag| (1..=MAX_TAG_BYTES).contains(&tag.len())),
                "a tag is 1 to 128 bytes",
            ),
            (
                key.iter().all(|key| (1..=MAX_KEY_BYTES).contains(&key.len())),
                "a key is 1 to 4,096 bytes",
            ),
        ];
        if let Some((_, broken)) = rules.into_iter().find(|(holds, _)| !holds) {
            return Err(Failure::lasting(broken));
        }
        tags.sort();
        tags.dedup();
        let passages = match cut {
            Cut::Prose => text::passages(&text),
            Cut::Lines => text.lines().flat_map(text::passages).collect(),
            Cut::Whole => vec![text.trim()],
        };
        let id = scope.id(key.as_deref().unwrap_or(text.trim()));
        let expires = lifetime.map(|lifetime| Timestamp::now() + lifetime);
        Ok(Draft {
            passages: passages
                .into_iter()
                .map(|passage| (passage.to_owned(), text::indexed(passage)))
                .collect(),
            label: Label { id, scope: scope.to_string(), key, tags, source, private, expires },
        })
    }
}
