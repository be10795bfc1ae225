//! A thread's turns, for a person or a page to read.

use skep_agents::Roster;
use skep_agents::history::{self, Speaker};
use skep_memory::Scope;
use skep_protocol::Failure;
use skep_store::{Filter, RunFilter, RunId};

use super::{MAX_OPEN_TURNS, began};
use crate::Runs;

/// One turn, as its readers see it.
#[derive(serde::Serialize)]
pub struct ThreadTurn {
    pub run: Option<RunId>,
    pub at: jiff::Timestamp,
    /// Whether its run has ended.
    pub is_over: bool,
    pub messages: Vec<TurnMessage>,
}

#[derive(serde::Serialize)]
pub struct TurnMessage {
    pub role: Speaker,
    pub text: String,
}

/// A thread's turns in the order in which they began. Of those that have not ended, it has only the newest.
pub async fn thread_turns(
    runs: &Runs,
    roster: &Roster,
    name: &str,
) -> Result<Vec<ThreadTurn>, Failure> {
    let (swarm, redactor) = (&roster.bundle().main().name, crate::Redactor::new(roster.bundle()));
    let turn = |run, at, is_over, text: &str| {
        let messages = history::entries(&redactor.stored_text(text))
            .into_iter()
            .map(|(role, text)| TurnMessage { role, text });
        ThreadTurn { run, at, is_over, messages: messages.collect() }
    };
    let unfinished = RunFilter {
        swarms: vec![swarm.clone()],
        thread: Some(name.into()),
        limit: MAX_OPEN_TURNS,
        ..RunFilter::default()
    };
    let unfinished = runs.store().runs(unfinished).await?;
    let filter =
        Filter { scopes: vec![Scope::Thread { swarm, name }.to_string()], ..Filter::default() };
    let ended = roster
        .main_library()
        .list(&filter)
        .await?
        .into_iter()
        .filter(|entry| entry.label.key.as_deref() != Some(Scope::SUMMARY));
    let mut turns = Vec::from_iter(ended.map(|entry| {
        turn(entry.label.source.run.clone(), began(&entry), true, &entry.passages.concat())
    }));
    for info in unfinished.into_iter().rev() {
        if turns.iter().all(|turn| turn.run.as_ref() != Some(&info.id)) {
            let run = runs.load(&info.id).await.map_err(Failure::passing)?;
            turns.push(turn(Some(info.id), run.clock.began, false, &run.turn_so_far()));
        }
    }
    turns.sort_by_key(|turn| turn.at);
    Ok(turns)
}
