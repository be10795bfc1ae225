//! Keys with their histories, and long-term memory.

use std::path::Path;

use axum::extract::Query;
use axum::{Extension, Json};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skep_engine::Redactor;
use skep_engine::view::board::Shown;
use skep_memory::{Balance, Hit, Search};
use skep_protocol::{Change, Entry, Key, text};
use skep_store::{Filter, Role, Version};

use super::{Answer, ROWS, label, page};
use crate::Server;
use crate::api::State;
use crate::api::error::{Code, Problem};
use crate::api::guard::Caller;

const VERSIONS: usize = 20;
const TEXT_BYTES: usize = 2000;
const WORKSPACE_MARK: &str = "workspace:";

/// A space, or a scope of memory.
#[derive(Serialize)]
pub(super) struct Place {
    id: String,
    kind: String,
    label: String,
}

fn owner(space: &str) -> String {
    match space.strip_prefix(WORKSPACE_MARK) {
        Some(folder) => Path::new(folder.trim_end_matches("/.git")).display().to_string(),
        None => label(space),
    }
}

impl Server {
    fn may_show(&self, space: &str) -> bool {
        !self.serves() || self.swarms().iter().any(|served| served.swarm().name == space)
    }

    async fn redactor_of(&self, space: &str) -> Result<Redactor, Problem> {
        match self.swarms().iter().find(|served| served.swarm().name == space) {
            Some(served) => Ok(Redactor::new(served.bundle())),
            None => Ok(self.runs().redactor_of(space).await?),
        }
    }

    /// As in the API, a server shows only its swarms' own memory. A catalogue's index is no memory.
    fn may_recall(&self, scope: &str) -> bool {
        match scope.split_once('\n') {
            Some(("catalogue", _)) => false,
            Some(("swarm", name)) => self.may_show(name),
            _ => !self.serves(),
        }
    }
}

pub(super) async fn spaces(server: State, caller: Extension<Caller>) -> Answer<Vec<Place>> {
    caller.require(&[Role::Read])?;
    let place = |id: String| {
        let kind = if id.starts_with(WORKSPACE_MARK) { "repository" } else { "swarm" };
        Place { kind: kind.into(), label: owner(&id), id }
    };
    let all = server.runs().store().spaces().await?;
    Ok(Json(all.into_iter().filter(|space| server.may_show(space)).map(place).collect()))
}

/// A request gives one of `run` and `space`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Which {
    run: Option<String>,
    space: String,
    prefix: String,
    after: Option<Key>,
    key: Option<Key>,
    before: Option<u64>,
}

impl Which {
    fn space(&self, server: &Server, caller: &Caller) -> Result<&str, Problem> {
        caller.require(&[Role::Read])?;
        let missing = || Code::NotFound.because("there is no such space");
        server.may_show(&self.space).then_some(&*self.space).ok_or_else(missing)
    }
}

#[derive(Serialize)]
pub(super) struct Keys {
    keys: Vec<Keyed>,
    has_more: bool,
}

#[derive(Serialize)]
struct Keyed {
    key: Key,
    version: u64,
    value: Shown,
}

pub(super) async fn keys(
    server: State,
    caller: Extension<Caller>,
    Query(which): Query<Which>,
) -> Answer<Keys> {
    let entries = match &which.run {
        Some(id) => {
            let is_later =
                |entry: &Entry| which.after.as_ref().is_none_or(|after| entry.key.key > *after);
            let info = server.info(&caller, Role::Read, id).await?;
            server
                .watch(&info, |run, _| {
                    run.context_entries(&which.prefix).filter(is_later).take(ROWS + 1).collect()
                })
                .await?
        }
        None => {
            let space = which.space(&server, &caller)?;
            let entries =
                server.runs().store().list(space, &which.prefix, which.after.as_ref()).await?;
            let redactor = server.redactor_of(space).await?;
            Vec::from_iter(
                entries.into_iter().take(ROWS + 1).map(|entry| redactor.shared_entry(entry)),
            )
        }
    };
    let keyed = |entry: Entry| Keyed {
        key: entry.key.key,
        version: entry.version,
        value: Shown::brief(&entry.value),
    };
    let (keys, has_more) = page(entries.into_iter().map(keyed), ROWS);
    Ok(Json(Keys { keys, has_more }))
}

#[derive(Serialize)]
pub(super) struct History {
    versions: Vec<Written>,
    has_more: bool,
}

#[derive(Serialize)]
struct Written {
    position: u64,
    version: u64,
    how: &'static str,
    value: Shown,
    writer: String,
    at: Timestamp,
}

impl From<Version> for Written {
    fn from(Version { position, version, change, writer, at, .. }: Version) -> Self {
        let how = match change {
            Change::Value(_) => "set",
            Change::Merge(_) => "merged",
            Change::Append(_) => "appended",
        };
        Self { position, version, how, value: Shown::of(change.operand()), writer, at }
    }
}

pub(super) async fn history(
    server: State,
    caller: Extension<Caller>,
    Query(which): Query<Which>,
) -> Answer<History> {
    let key = which.key.as_ref().ok_or_else(|| Code::Invalid.because("name the `key`"))?;
    let before = which.before.unwrap_or(u64::MAX);
    let newest_first = match &which.run {
        Some(id) => {
            let (info, is_meant) =
                (server.info(&caller, Role::Read, id).await?, |version: &Version| {
                    version.key == *key && version.position < before
                });
            let all = server
                .watch(&info, |run, _| Vec::from_iter(run.context_history(0).filter(is_meant)));
            all.await?.into_iter().rev().collect()
        }
        None => {
            let space = which.space(&server, &caller)?;
            let versions = server.runs().store().latest(space, key, before, VERSIONS).await?;
            let redactor = server.redactor_of(space).await?;
            Vec::from_iter(versions.into_iter().map(|version| redactor.shared_version(version)))
        }
    };
    let (versions, _) = page(newest_first.into_iter().map(Written::from), VERSIONS);
    Ok(Json(History {
        has_more: versions.last().is_some_and(|version| version.version > 1),
        versions,
    }))
}

pub(super) async fn scopes(server: State, caller: Extension<Caller>) -> Answer<Vec<Place>> {
    caller.require(&[Role::Read])?;
    let place = |id: String| {
        let mut parts = id.lines();
        let kind = parts.next().unwrap_or_default().into();
        Place { kind, label: Vec::from_iter(parts.map(owner)).join(" · "), id }
    };
    let all = server.runs().store().scopes().await?;
    Ok(Json(all.into_iter().filter(|scope| server.may_recall(scope)).map(place).collect()))
}

#[derive(Deserialize)]
pub(super) struct Recall {
    scope: String,
    query: Option<String>,
    #[serde(default)]
    after: i64,
}

#[derive(Serialize)]
pub(super) struct Memories {
    entries: Vec<Numbered>,
    has_more: bool,
}

#[derive(Serialize)]
struct Numbered {
    /// Where the next page goes on, unless this was searched for.
    number: Option<i64>,
    #[serde(flatten)]
    hit: Hit,
}

pub(super) async fn memories(
    server: State,
    caller: Extension<Caller>,
    Query(recall): Query<Recall>,
) -> Answer<Memories> {
    caller.require(&[Role::Read])?;
    let Recall { scope, query, after } = recall;
    if !server.may_recall(&scope) {
        return Err(Code::NotFound.because("there is no such memory"));
    }
    let own = server
        .swarms()
        .into_iter()
        .find(|served| scope.lines().nth(1) == Some(&served.swarm().name));
    let filter = Filter { scopes: vec![scope], with_private: true, ..Filter::default() };
    let found: Vec<(Option<i64>, Hit)> =
        match query.as_deref().filter(|query| !query.trim().is_empty()) {
            Some(query) => {
                let usual = || {
                    server
                        .dashboard
                        .library
                        .get_or_init(|| server.dispatcher.runtime.host.stores.library(None))
                };
                let library =
                    own.as_ref().map_or_else(usual, |served| served.roster.main_library());
                let search = Search {
                    query,
                    is_private: false,
                    filter,
                    balance: Balance::NOTES,
                    limit: VERSIONS,
                };
                library.search(search).await?.into_iter().map(|hit| (None, hit)).collect()
            }
            None => {
                let listed = server.runs().store().memories(&filter, after).await?;
                listed
                    .into_iter()
                    .take(ROWS + 1)
                    .map(|entry| (Some(entry.number), entry.into()))
                    .collect()
            }
        };
    let cut = |(number, hit): (_, Hit)| Numbered {
        number,
        hit: Hit { text: text::head(&hit.text, TEXT_BYTES), ..hit },
    };
    let (entries, has_more) =
        page(found.into_iter().map(|(number, hit)| (number, hit.shown())).map(cut), ROWS);
    Ok(Json(Memories { entries, has_more }))
}
