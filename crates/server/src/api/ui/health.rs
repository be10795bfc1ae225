//! How each agent has fared in the latest runs, whichever process drove them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use axum::Json;
use jiff::Timestamp;
use serde::Serialize;
use skep_agents::lock;
use skep_engine::view::board::Tally;
use skep_store::{Role, RunFilter, RunId, Status};

use super::label;
use crate::api::State;
use crate::api::error::JsonResult;
use crate::api::guard::Caller;

const RUNS: usize = 100;

/// The tallies of the runs that stand still, by the run and the time since which it has.
pub(super) type Tallies = Mutex<HashMap<(RunId, Timestamp), BTreeMap<String, Tally>>>;

#[derive(Serialize)]
pub(super) struct Health {
    runs: usize,
    agents: Vec<AgentHealth>,
}

#[derive(Serialize)]
struct AgentHealth {
    swarm: String,
    agent: String,
    /// One for each run, oldest first.
    tallies: Vec<Dated>,
}

#[derive(Serialize)]
struct Dated {
    at: Timestamp,
    #[serde(flatten)]
    tally: Tally,
}

pub(super) async fn agents(server: State, caller: Caller) -> JsonResult<Health> {
    caller.require(&[Role::Read])?;
    let runs = server.find(RunFilter { limit: RUNS, ..RunFilter::default() }).await?;
    let mut known = std::mem::take(&mut *lock(&server.dashboard.tallies));
    let mut agents = BTreeMap::<_, Vec<_>>::new();
    for info in runs.iter().rev() {
        let key = (info.id.clone(), info.updated);
        let tallies = match known.remove(&key) {
            Some(tallies) => tallies,
            None => {
                let replay = server.dashboard.replays.replay(info, false);
                let tallies = server.look_at(replay, info, |run, board| board.tallies(run));
                tallies.await.unwrap_or_default()
            }
        };
        if !matches!(info.status, Status::Running | Status::Interrupted) {
            lock(&server.dashboard.tallies).insert(key, tallies.clone());
        }
        for (agent, tally) in tallies {
            agents.entry((&info.swarm, agent)).or_default().push(Dated { at: info.started, tally });
        }
    }
    let agents = agents.into_iter().map(|((swarm, agent), tallies)| AgentHealth {
        swarm: label(swarm),
        agent,
        tallies,
    });
    Ok(Json(Health { runs: runs.len(), agents: agents.collect() }))
}
