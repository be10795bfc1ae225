//! A conversation over several runs. Each run is one turn, which is an entry of memory.
//!
//! Turns take turns: a run starts once no older run of its thread is running. One that waits for a
//! person or was interrupted holds nobody up, and the later turns are told that it is still open.
//!
//! When the turns outgrow their budget, a model sums up the oldest. The summary is one more entry,
//! whose tag has the number of the last turn that it covers. The turns themselves stay as they are.

mod listing;
mod turn;

use std::sync::Arc;

use jiff::Timestamp;
use skep_agents::history::{self, Speaker};
use skep_agents::{Chat, Roster};
use skep_memory::{Cut, Note, Scope};
use skep_models::{Cost, Reply, Tokens, estimate, fitting};
use skep_protocol::Failure;
use skep_store::{Filter, Memory, RunFilter, RunId, Source, Status, Topic};
use skep_swarm::Swarm;

pub use self::listing::{ThreadTurn, thread_turns};
use crate::journal::Thread;
use crate::scheduler::PLANNER_TIMEOUT;
use crate::{Run, Runs};

/// A thread's budget in a swarm without models.
const PLAIN_BUDGET: usize = 16_000;
const COVERS: &str = "sums-up-to-";
/// A turn is stored when it ends, with this tag before the time at which it began.
const BEGAN: &str = "began-";
/// Only so many of the newest count, among the older runs that have not ended.
const MAX_OPEN_TURNS: usize = 20;

/// What a run is told of its thread's earlier turns, if there were any, and what summing them up has spent.
pub(crate) type ThreadHistory = Result<(Option<Arc<str>>, Option<(Tokens, Cost)>), Failure>;

fn turn_key(run: &Run) -> String {
    format!("turn/{}", run.opening().nonce)
}

fn began(turn: &Memory) -> Timestamp {
    let tagged =
        |tag: &String| Timestamp::from_microsecond(tag.strip_prefix(BEGAN)?.parse().ok()?).ok();
    turn.label.tags.iter().find_map(tagged).unwrap_or(turn.at)
}

/// A turn that has not ended.
struct OpenTurn {
    key: String,
    began: Timestamp,
    text: String,
}

pub(crate) async fn add_turn(roster: &Roster, run: &Run) -> Result<(), Failure> {
    let Some(Thread { name, .. }) = &run.opening().thread else { return Ok(()) };
    let note = Note {
        text: run.turn(),
        cut: Cut::Whole,
        key: Some(turn_key(run)),
        tags: vec![format!("{BEGAN}{}", run.clock.began.as_microsecond())],
        source: Source { run: Some(run.id().clone()), ..Source::default() },
        ..Note::default()
    };
    let scope = Scope::Thread { swarm: &run.bundle().main().name, name };
    roster.main_library().remember(scope, vec![note]).await.map(drop)
}

/// Waits until it is the turn of the run `id`, and gives what was said before.
pub(crate) async fn await_turn(
    runs: &Runs,
    roster: &Roster,
    id: &RunId,
    name: &str,
) -> ThreadHistory {
    let older = RunFilter {
        swarms: vec![roster.bundle().main().name.clone()],
        before: Some(id.clone()),
        thread: Some(name.to_owned()),
        limit: MAX_OPEN_TURNS,
        ..RunFilter::default()
    };
    let running = RunFilter { status: Some(Status::Running), limit: 1, ..older.clone() };
    while let Some(earlier) = runs.store().runs(running.clone()).await?.pop() {
        let mut changes = runs.store().watch(Topic::Run(earlier.id.clone()));
        while runs.store().run(&earlier.id).await.is_ok_and(|info| info.status == Status::Running) {
            changes.changed().await;
        }
    }
    let unfinished = runs.store().runs(older).await?;
    let mut open = Vec::new();
    for info in unfinished.iter().rev() {
        let run = runs.load(&info.id).await.map_err(Failure::passing)?;
        open.push(OpenTurn { key: turn_key(&run), began: run.clock.began, text: run.turn() });
    }
    let Recalled { said, sources, spent } = recall(roster, name, open).await?;
    runs.store().lend(id, sources).await?;
    Ok((said, spent))
}

/// The thread as it stands, for a draft that is no turn of its own.
pub async fn take_up(roster: &Roster, name: &str) -> Result<Thread, Failure> {
    let Recalled { said, .. } = recall(roster, name, Vec::new()).await?;
    Ok(Thread { name: name.into(), said, is_queued: false })
}

struct Recalled {
    said: Option<Arc<str>>,
    /// The entries of memory that it is made from.
    sources: Vec<String>,
    spent: Option<(Tokens, Cost)>,
}

/// What was said, within a quarter of the smallest budget of the swarm's models.
async fn recall(roster: &Roster, name: &str, mut open: Vec<OpenTurn>) -> Result<Recalled, Failure> {
    let mut spent = None;
    let swarm = roster.bundle().main();
    let scope = Scope::Thread { swarm: &swarm.name, name };
    let filter = Filter { scopes: vec![scope.to_string()], ..Filter::default() };
    let mut turns = roster.main_library().list(&filter).await?;
    // A turn may be older than the swarm's `redact`.
    let redactor = crate::Redactor::new(roster.bundle());
    for turn in turns.iter_mut().filter(|_| redactor.is_active()) {
        turn.passages = vec![redactor.stored_text(&turn.passages.concat())];
    }
    let stored =
        turns.extract_if(.., |entry| entry.label.key.as_deref() == Some(Scope::SUMMARY)).last();
    let tag = stored.as_ref().and_then(|entry| entry.label.tags.first());
    let covered = tag.and_then(|tag| tag.strip_prefix(COVERS)?.parse().ok()).unwrap_or(0);
    let mut summary = stored.map(|entry| entry.passages.concat());
    open.retain(|open| turns.iter().all(|turn| turn.label.key.as_ref() != Some(&open.key)));
    turns.retain(|turn| turn.number > covered);

    let whole = swarm.models.values().map(|model| model.budget / 4).min().unwrap_or(PLAIN_BUDGET);
    let mut told = Vec::from_iter(
        open.iter()
            .map(|turn| (turn.began, fitting(&turn.text, whole / 2 / open.len()).to_owned())),
    );
    let budget = whole.saturating_sub(told.iter().map(|(_, text)| estimate(text)).sum());
    let spoken = |turn: &Memory| fitting(&turn.passages.concat(), budget / 2).to_owned();
    let size = |turn: &Memory| estimate(&spoken(turn)) + 1;
    if turns.iter().map(size).sum::<usize>() + summary.as_deref().map_or(0, estimate) > budget {
        let old = Vec::from_iter(turns.drain(..oldest(&turns, size, budget / 2)));
        let model = swarm.models.get_key_value(Swarm::DEFAULT_MODEL).or(swarm.models.first());
        if let Some(((model, _), last)) = model.zip(old.last()) {
            let model = roster.model(roster.bundle().main_index(), model)?;
            let reply = sum_up(&model, summary, &old).await?;
            spent = Some((reply.tokens, reply.cost));
            let text = roster.mask().text(&reply.text());
            let text = fitting(&text, budget / 2).to_owned();
            let (key, tags) =
                (Some(Scope::SUMMARY.into()), vec![format!("{COVERS}{}", last.number)]);
            let note = Note { text: text.clone(), cut: Cut::Whole, key, tags, ..Note::default() };
            roster.main_library().remember(scope, vec![note]).await?;
            summary = Some(text);
        }
    }
    let earlier = summary.iter().map(|text| history::entry(Speaker::Summary, text));
    told.extend(turns.iter().map(|turn| (began(turn), spoken(turn))));
    told.sort_by_key(|(began, _)| *began);
    let said = Vec::from_iter(earlier.chain(told.into_iter().map(|(_, text)| text))).join("\n\n");
    let summed_up = summary.map(|_| scope.id(Scope::SUMMARY));
    let sources = summed_up.into_iter().chain(turns.into_iter().map(|entry| entry.label.id));
    Ok(Recalled {
        said: (!said.is_empty()).then(|| said.into()),
        sources: sources.collect(),
        spent,
    })
}

/// How many turns must go for the rest to fit. The newest stays.
fn oldest(turns: &[Memory], size: impl Fn(&Memory) -> usize, room: usize) -> usize {
    let mut total = 0;
    let is_over = |turn: &Memory| {
        total += size(turn);
        total > room
    };
    turns.iter().rposition(is_over).map_or(0, |at| (at + 1).min(turns.len() - 1))
}

async fn sum_up(model: &Chat, earlier: Option<String>, turns: &[Memory]) -> Result<Reply, Failure> {
    let room = model.budget * 3 / 4 / turns.len();
    let turns = turns.iter().map(|turn| fitting(&turn.passages.concat(), room).to_owned());
    let transcript = Vec::from_iter(earlier.into_iter().chain(turns)).join("\n\n");
    let reply = tokio::time::timeout(PLANNER_TIMEOUT, model.sum_up(&transcript)).await;
    reply.map_err(|_| Failure::passing("the model took too long"))?
}
