//! The keys that `skep context` works on from outside a task.

use std::path::Path;

use anyhow::Result;
use skep_engine::{Reader, Runs};
use skep_protocol::{Entry, Key, Space, Update};
use skep_store::{RunId, Version, Write};

use crate::exit::usage;
use crate::{disk, home};

pub(super) struct Source {
    runs: Runs,
    keys: Keys,
}

enum Keys {
    Run(Box<Reader>),
    /// With the swarm's name.
    Shared(String),
}

impl Source {
    pub(super) async fn open(
        run: Option<&RunId>,
        swarm: Option<&str>,
        space: Space,
    ) -> Result<Self> {
        let runs = home::runs()?;
        let name_at = |path: &str| {
            disk::load_swarm(path.as_ref(), None).map(|bundle| bundle.main().name.clone())
        };
        let keys = match (run, swarm) {
            (Some(id), _) if space == Space::Run => {
                Keys::Run(runs.read(id, |_, _| {}).await?.into())
            }
            (Some(id), _) => Keys::Shared(runs.store().run(id).await?.swarm),
            (None, Some(path)) if Path::new(path).exists() => Keys::Shared(name_at(path)?),
            (None, Some(name))
                if name.contains(['/', '.']) && runs.store().position(name).await? == 0 =>
            {
                return Err(usage(format!("there is no swarm at `{name}`, and none of that name")));
            }
            (None, Some(name)) => Keys::Shared(name.to_owned()),
            (None, None) => Keys::Shared(name_at(".").map_err(|why| {
                usage(format!("name the keys' owner with --run ID or --swarm PATH ({why})"))
            })?),
        };
        Ok(Self { runs, keys })
    }

    pub(super) async fn get(&self, key: &Key) -> Result<Entry> {
        match &self.keys {
            Keys::Run(reader) => Ok(reader.run.context_entry(key)),
            Keys::Shared(space) => Ok(self.runs.store().get(space, key).await?),
        }
    }

    pub(super) async fn put(&self, update: Update) -> Result<u64> {
        let Keys::Shared(space) = &self.keys else {
            return Err(usage(
                "only a run's own tasks write its context; `shared:KEY` names the swarm's lasting space",
            ));
        };
        Ok(self
            .runs
            .store()
            .write(space, Write { updates: vec![update], writer: "human".into(), lease: None })
            .await??)
    }

    pub(super) async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let space = match &self.keys {
            Keys::Run(reader) => return Ok(reader.run.context_entries(prefix).collect()),
            Keys::Shared(space) => space,
        };
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let page = self
                .runs
                .store()
                .list(space, prefix, entries.last().map(|entry| &entry.key.key))
                .await?;
            if page.is_empty() {
                return Ok(entries);
            }
            entries.extend(page);
        }
    }

    /// A page of the changes after a position, to one key or to any.
    pub(super) async fn history(&mut self, key: Option<&Key>, after: u64) -> Result<Vec<Version>> {
        match &mut self.keys {
            Keys::Run(reader) => {
                self.runs.catch_up(reader, |_, _| {}).await?;
                Ok(reader
                    .run
                    .context_history(after)
                    .filter(|change| key.is_none_or(|key| *key == change.key))
                    .collect())
            }
            Keys::Shared(space) => Ok(self.runs.store().history(space, key, after).await?),
        }
    }

    /// The position of the newest change.
    pub(super) async fn position(&self) -> Result<u64> {
        match &self.keys {
            Keys::Run(reader) => Ok(reader.run.context_history(0).count() as u64),
            Keys::Shared(space) => Ok(self.runs.store().position(space).await?),
        }
    }

    /// Whether no key will change again.
    pub(super) fn has_ended(&self) -> bool {
        matches!(&self.keys, Keys::Run(reader) if reader.run.status().is_final())
    }
}
