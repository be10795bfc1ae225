//! Remembers, searches and lists, over a store and an embedder.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use skep_protocol::text::head;
use skep_protocol::{Failure, Taint};
use skep_store::{Draft, Filter, Label, Memory, Passage, Probe, Remembered, Source, Store};

use crate::{Balance, Embedder, Note, Scope, rank, text};

/// How much of a query is looked at.
const QUERY_BYTES: usize = 4096;
/// How many passages are embedded, and then committed, at a time. Gemini takes at most 100.
const BATCH: usize = 64;

/// The long-term memory in one store.
pub struct Library {
    store: Arc<dyn Store>,
    embedder: Option<Embedder>,
    /// Searches that come together embed what is new only once.
    embedding: tokio::sync::Mutex<()>,
}

/// What to look for, and where.
#[derive(Debug, Clone)]
pub struct Search<'a> {
    pub query: &'a str,
    /// Whether the query itself derives from a private agent.
    pub is_private: bool,
    pub filter: Filter,
    pub balance: Balance,
    pub limit: usize,
}

/// A passage that was found, or an entry that is listed.
#[derive(Debug, Clone, PartialEq, Serialize, serde::Deserialize)]
pub struct Hit {
    pub id: String,
    pub text: String,
    /// The passage's place in its entry, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Only its kind.
    pub scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub tags: Vec<String>,
    pub version: u64,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<Taint>,
}

impl From<Memory> for Hit {
    fn from(Memory { label, version, at, passages, .. }: Memory) -> Self {
        let Label { id, scope, key, tags, source, private, expires } = label;
        let (text, scope) = (passages.join("\n"), scope.lines().next().unwrap_or_default().into());
        Self {
            id,
            text,
            part: None,
            score: None,
            scope,
            key,
            tags,
            version,
            at,
            expires,
            source,
            private,
        }
    }
}

impl Hit {
    /// What a listing shows of it.
    pub fn shown(self) -> Self {
        if !self.source.is_redacted {
            return self;
        }
        Self { text: "***".into(), key: None, tags: Vec::new(), ..self }
    }
}

/// Whether an entry stands for a file that adding `folder` would give, if it were still there. A
/// hidden one can only have been added by its own name, so it stays for as long as it has text.
fn is_from_folder(Label { key, source, .. }: &Label, folder: &Path) -> bool {
    let file = key.as_deref().filter(|_| source.file == *key);
    let Some(within) = file.and_then(|file| Path::new(file).strip_prefix(folder).ok()) else {
        return false;
    };
    let is_hidden = within.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden
        || !fs::metadata(folder.join(within)).is_ok_and(|file| file.is_file() && file.len() > 1)
}

impl Library {
    /// Without an embedder, it searches by words alone.
    pub fn new(store: Arc<dyn Store>, embedder: Option<Embedder>) -> Self {
        Self { store, embedder, embedding: Default::default() }
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Stores all of the notes or none. It needs no embedder: a search embeds what is new.
    pub async fn remember(
        &self,
        scope: Scope<'_>,
        notes: Vec<Note>,
    ) -> Result<Vec<Remembered>, Failure> {
        let drafts = notes.into_iter().map(|note| note.draft(scope)).collect::<Result<_, _>>()?;
        Ok(self.store.remember(drafts).await?)
    }

    /// Drops the entries of a folder's files, but for those with these ids, and returns their paths.
    ///
    /// They are hidden, as if their time were up, and not erased: forgetting needs their text to
    /// clear it from the runs that recalled it.
    pub async fn drop_files(
        &self,
        scope: Scope<'_>,
        folder: &Path,
        except: &HashSet<String>,
        with_private: bool,
    ) -> Result<Vec<String>, Failure> {
        let filter = Filter { scopes: vec![scope.to_string()], with_private, ..Filter::default() };
        let mut entries = self.list(&filter).await?;
        entries.retain(|Memory { label, .. }| {
            folder.is_absolute() && !except.contains(&label.id) && is_from_folder(label, folder)
        });
        let files = entries.iter().filter_map(|entry| entry.label.key.clone()).collect();
        let draft = |Memory { label, passages, at, .. }| Draft {
            // The entry's own time is past by the store's clock, which may not be this machine's.
            label: Label { expires: Some(at), ..label },
            passages: Vec::from_iter(passages.into_iter().map(|passage: String| {
                let terms = text::indexed(&passage);
                (passage, terms)
            })),
        };
        self.store.remember(entries.into_iter().map(draft).collect()).await?;
        Ok(files)
    }

    /// Every entry that passes the filter, oldest first.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<Memory>, Failure> {
        let mut all: Vec<Memory> = Vec::new();
        loop {
            let page =
                self.store.memories(filter, all.last().map_or(0, |last| last.number)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// The best passages, best first.
    pub async fn search(&self, search: Search<'_>) -> Result<Vec<Hit>, Failure> {
        let Search { query, is_private, filter, balance, limit } = search;
        let query = head(query.trim(), QUERY_BYTES);
        if query.is_empty() {
            return Err(Failure::lasting("the query is empty"));
        }
        let probe =
            match self.embedder.as_ref().filter(|embedder| !(is_private && embedder.is_external()))
            {
                Some(embedder) if self.store.has_any(&filter).await? => {
                    self.embed(&filter).await?;
                    let vector = embedder.embed(vec![query.clone()]).await?.concat();
                    Some(Probe { embedder: embedder.number(&*self.store).await?, vector })
                }
                _ => None,
            };
        let best = rank::best(
            &self.store.scores(&filter, text::terms(&query), probe).await?,
            balance,
            limit,
        );
        let passages =
            self.store.passages(best.iter().map(|(number, _)| *number).collect()).await?;
        let hit = |Passage { number, part, memory }| {
            let score =
                best.iter().find(|(found, _)| *found == number).map(|(_, score)| f64::from(*score));
            Hit {
                part: Some(part),
                score: score.map(|score| (score * 1000.0).round() / 1000.0),
                ..memory.into()
            }
        };
        Ok(passages.into_iter().map(hit).collect())
    }

    /// Gives a vector to each passage that has none from this model: those that are new, or all
    /// after a change of model. What is done stays done if this is cut off.
    pub async fn embed(&self, filter: &Filter) -> Result<(), Failure> {
        let Some(embedder) = &self.embedder else { return Ok(()) };
        let _alone = self.embedding.lock().await;
        let number = embedder.number(&*self.store).await?;
        let filter = Filter {
            with_private: filter.with_private && !embedder.is_external(),
            ..filter.clone()
        };
        let missing = self.store.unembedded(&filter, number).await?;
        let bar = crate::progress("Embedding", missing.len() as u64, "{pos}/{len}");
        for batch in missing.chunks(BATCH) {
            let passages = self.store.passages(batch.to_vec()).await?;
            let texts =
                Vec::from_iter(passages.into_iter().flat_map(|passage| passage.memory.passages));
            let vectors = embedder.embed(texts.clone()).await?;
            self.store.embed(number, texts.into_iter().zip(vectors).collect()).await?;
            if missing.len() > BATCH {
                bar.inc(batch.len() as u64);
            }
        }
        Ok(())
    }
}
