//! Runs: finding them, looking into them, and moving them on.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_engine::view::board::{Detail, Only, Overview, Page};
use skep_engine::{Error, Order};
use skep_store::{Role, RunFilter, RunId, RunInfo, Status};
use skep_swarm::Bundle;

use super::waiting::Asked;
use super::{Answer, ROWS, label, page};
use crate::api::State;
use crate::api::error::{Code, Problem};
use crate::api::guard::Caller;
use crate::api::questions::Reply;
use crate::api::submit::{POLL, Submission};
use crate::{Served, Server};

const TRIES: usize = 20;
const MAX_SEARCH_BYTES: usize = 512;

impl Server {
    /// Among those that it may show.
    pub(super) async fn find(&self, filter: RunFilter) -> Result<Vec<RunInfo>, Problem> {
        let own = self.swarms().into_iter().filter(|_| self.settings.serves);
        let swarms = own.map(|it| it.swarm().name.clone()).collect();
        Ok(self.runs().store().runs(RunFilter { swarms, ..filter }).await?)
    }

    pub(super) async fn info(
        &self,
        caller: &Caller,
        role: Role,
        id: &str,
    ) -> Result<RunInfo, Problem> {
        caller.require(&[role])?;
        Ok(self.runs().store().run(&self.own_run(id).await?).await?)
    }

    /// Its own agents for the swarm, or else some for this one run.
    fn agents_for(&self, bundle: &Arc<Bundle>) -> Arc<Served> {
        let own = self.swarms().into_iter().find(|it| it.swarm().name == bundle.main().name);
        own.unwrap_or_else(|| Served::new(bundle.clone(), self.dispatcher.host.clone()).into())
    }

    /// Drives a run on, unless a process does or a server will.
    async fn go_on(&self, info: &RunInfo) -> Result<(), Problem> {
        if self.settings.serves || info.status.is_final() || self.defers(&info.swarm).await? {
            return Ok(());
        }
        let served = self.agents_for(&self.watch(info, |run, _| run.bundle().clone()).await?);
        for _ in 0..TRIES {
            let (runs, host, id) =
                (self.runs().clone(), self.dispatcher.host.clone(), info.id.clone());
            match self.carry(&served, &info.id, async move { runs.resume(&id, host).await }).await {
                Ok(true) | Err(Error::Store(skep_store::Error::Owned { .. })) => return Ok(()),
                Err(why) => return Err(why.into()),
                // This process has it: either at work, or about to leave it waiting.
                Ok(false) => tokio::time::sleep(POLL).await,
            }
            let now = self.runs().store().run(&info.id).await?;
            if now.status.is_final() || now.owner.is_some() {
                return Ok(());
            }
        }
        Err(Code::Busy.because("there is no room for another run; resume it later"))
    }
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    status: Option<Status>,
    search: Option<String>,
    before: Option<RunId>,
}

#[derive(Serialize)]
pub(super) struct Listing {
    runs: Vec<RunInfo>,
    has_more: bool,
}

fn labelled(info: RunInfo) -> RunInfo {
    RunInfo { swarm: label(&info.swarm), ..info }
}

pub(super) async fn list(
    server: State,
    caller: Extension<Caller>,
    Query(wanted): Query<Wanted>,
) -> Answer<Listing> {
    caller.require(&[Role::Read])?;
    let Wanted { status, search, before } = wanted;
    if search.as_ref().is_some_and(|it| it.len() > MAX_SEARCH_BYTES) {
        return Err(Code::TooLarge.because(format!("a search is at most {MAX_SEARCH_BYTES} bytes")));
    }
    let containing = search.map(|it| it.trim().to_owned());
    let found = server.find(RunFilter {
        status,
        containing,
        before,
        limit: ROWS + 1,
        ..RunFilter::default()
    });
    let (runs, has_more) = page(found.await?.into_iter().map(labelled), ROWS);
    Ok(Json(Listing { runs, has_more }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Part {
    scope: u32,
    from: usize,
    only: Option<Only>,
    skip: usize,
}

#[derive(Serialize)]
pub(super) struct Whole {
    #[serde(flatten)]
    info: RunInfo,
    has_owner: bool,
    questions: Vec<Asked>,
    #[serde(flatten)]
    overview: Overview,
}

fn found<T>(it: Option<T>, what: &str) -> Result<T, Problem> {
    it.ok_or_else(|| Code::NotFound.because(format!("the run has no such {what}")))
}

pub(super) async fn show(
    server: State,
    caller: Extension<Caller>,
    Path(id): Path<String>,
    Query(part): Query<Part>,
) -> Answer<Whole> {
    let info = server.info(&caller, Role::Read, &id).await?;
    let overview = server
        .watch(&info, |run, board| board.overview(run, part.scope, part.from, Timestamp::now()));
    Ok(Json(Whole {
        overview: found(overview.await?, "child swarm")?,
        questions: server.asked(&info).await?.0,
        has_owner: info.owner.is_some() || server.runs().store().is_served(&info.swarm).await?,
        info: labelled(info),
    }))
}

pub(super) async fn step(
    server: State,
    caller: Extension<Caller>,
    Path((id, step)): Path<(String, u32)>,
    Query(part): Query<Part>,
) -> Answer<Page> {
    let info = server.info(&caller, Role::Read, &id).await?;
    found(
        server.watch(&info, |run, board| board.tasks(run, step, part.only, part.skip)).await?,
        "step",
    )
    .map(Json)
}

pub(super) async fn task(
    server: State,
    caller: Extension<Caller>,
    Path((id, task)): Path<(String, u32)>,
) -> Answer<Detail> {
    let info = server.info(&caller, Role::Read, &id).await?;
    found(server.watch(&info, |run, board| board.task(run, task)).await?, "task").map(Json)
}

pub(super) async fn answer(
    server: State,
    caller: Extension<Caller>,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> Answer<()> {
    let info = server.info(&caller, Role::Approve, &id).await?;
    server.answer(&info.id, reply).await?;
    let kept = |it: Problem| it.code.because(format!("the answer is kept, but {}", it.message));
    server.go_on(&info).await.map(Json).map_err(kept)
}

pub(super) async fn cancel(
    server: State,
    caller: Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<()> {
    let info = server.info(&caller, Role::Admin, &id).await?;
    server.cancel(&info.id).await?;
    server.go_on(&info).await.map(Json)
}

pub(super) async fn resume(
    server: State,
    caller: Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<()> {
    server.go_on(&server.info(&caller, Role::Admin, &id).await?).await.map(Json)
}

#[derive(Deserialize)]
pub(super) struct New {
    swarm: String,
    inputs: Value,
    goal: Option<String>,
}

pub(super) async fn start(
    server: State,
    caller: Extension<Caller>,
    Json(New { swarm, inputs, goal }): Json<New>,
) -> Answer<RunId> {
    let id = RunId::fresh();
    let request = Submission { id: id.clone(), inputs, goal, thread: None };
    server.submit(&caller, &server.named(&swarm)?, request).await.map(|_| Json(id))
}

#[derive(Deserialize)]
pub(super) struct Fork {
    from: String,
}

pub(super) async fn fork(
    server: State,
    caller: Extension<Caller>,
    Path(id): Path<String>,
    Json(Fork { from }): Json<Fork>,
) -> Answer<RunId> {
    let old = server.runs().load(&server.info(&caller, Role::Admin, &id).await?.id).await?;
    server.check_open()?;
    let bundle = (server.settings.load_again)(&old).map_err(|why| Code::Invalid.because(why))?;
    let inputs = bundle.main().inputs.resolve(&Order::inherited_inputs(&old, &bundle).into());
    let inputs = inputs
        .map_err(|why| Code::Invalid.because(format!("{why}; `skep runs fork` takes --input")))?;
    let (served, id) = (server.agents_for(&bundle), RunId::fresh());
    let (runs, host, own) = (server.runs().clone(), server.dispatcher.host.clone(), id.clone());
    let order = Order::after(&old, bundle, inputs.into());
    match server
        .carry(&served, &id, async move { runs.fork(own, order, &old, Some(&from), host).await })
        .await?
    {
        true => Ok(Json(id)),
        false => Err(Code::Busy.because("the server has no room for another run")),
    }
}
