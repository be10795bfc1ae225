//! Runs: finding them, looking into them, and moving them on.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_engine::view::Question;
use skep_engine::view::board::{Detail, Only, Overview, Page};
use skep_engine::{Error, RunOrder};
use skep_protocol::Answer;
use skep_store::{Role, RunFilter, RunId, RunInfo, Status};
use skep_swarm::Bundle;

use super::waiting::QuestionCard;
use super::{Paged, ROWS, label};
use crate::api::State;
use crate::api::error::{Code, JsonResult, Problem};
use crate::api::guard::Caller;
use crate::api::submit::Submission;
use crate::{Served, Server};

const TRY_GAP: std::time::Duration = std::time::Duration::from_millis(100);
const TRIES: usize = 20;
const MAX_SEARCH_BYTES: usize = 512;

impl Server {
    /// Searches among the runs that it may show.
    pub(super) async fn find(&self, filter: RunFilter) -> Result<Vec<RunInfo>, Problem> {
        let own = self.swarms().into_iter().filter(|_| self.serves());
        let swarms = own.map(|served| served.swarm().name.clone()).collect();
        Ok(self.store().runs(RunFilter { swarms, ..filter }).await?)
    }

    /// Whether a process drives the run, or a server would take it up.
    pub(super) async fn has_owner(&self, info: &RunInfo) -> Result<bool, Problem> {
        Ok(info.owner.is_some() || self.store().is_served(&info.swarm).await?)
    }

    /// Gives its own agents for the swarm, or else some for this one run.
    fn agents_for(&self, bundle: &Arc<Bundle>) -> Arc<Served> {
        let fresh = || Served::new(bundle.clone(), self.host().clone()).into();
        self.served_as(&bundle.main().name).unwrap_or_else(fresh)
    }

    /// Drives a run on, unless a process does or a server will. Returns whether this took it up.
    async fn go_on(&self, info: &RunInfo, purpose: TakeUp) -> Result<bool, Problem> {
        if self.serves() || info.status.is_final() || self.defers(&info.swarm).await? {
            return Ok(false);
        }
        let served = self.agents_for(&self.watch(info, |run, _| run.bundle().clone()).await?);
        for _ in 0..TRIES {
            let (runtime, id) = (self.runtime(), info.id.clone());
            let open = async move {
                let session = runtime.resume(&id).await?;
                if purpose == TakeUp::Cancel
                    && let Err(why) = runtime.runs.cancel(&id).await
                {
                    session.leave().await?;
                    return Err(why);
                }
                Ok(session)
            };
            match self.carry(&served, &info.id, open).await {
                Ok(true) => return Ok(true),
                Err(Error::Store(skep_store::Error::Owned { .. })) => return Ok(false),
                Err(why) => return Err(why.into()),
                // This process has it: either at work, or about to leave it waiting.
                Ok(false) => tokio::time::sleep(TRY_GAP).await,
            }
            let now = self.store().run(&info.id).await?;
            if now.status.is_final() || now.owner.is_some() {
                return Ok(false);
            }
        }
        Err(Code::Busy.because("there is no room for another run; try again later"))
    }

    /// Drives a run on for a note that is stored. The note holds whatever happens here, so this never refuses.
    async fn act_on_note(&self, info: &RunInfo) -> StoredNote {
        let delay = self.go_on(info, TakeUp::Resume).await.err();
        StoredNote { delay: delay.map(|problem| problem.message) }
    }
}

/// What a run is taken up for.
#[derive(Clone, Copy, PartialEq)]
enum TakeUp {
    Resume,
    /// The cancellation is stored only once the run has been taken up, so a refused one leaves nothing behind.
    Cancel,
}

/// Says that an answer or a cancellation is stored.
#[derive(Serialize)]
pub(super) struct StoredNote {
    /// Why it takes effect only when the run is next resumed, if that is so.
    delay: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct RunSearch {
    status: Option<Status>,
    search: Option<String>,
    before: Option<RunId>,
}

fn labelled(info: RunInfo) -> RunInfo {
    RunInfo { swarm: label(&info.swarm), ..info }
}

pub(super) async fn list(
    server: State,
    caller: Caller,
    Query(RunSearch { status, search, before }): Query<RunSearch>,
) -> JsonResult<Paged<RunInfo>> {
    caller.require(&[Role::Read])?;
    if search.as_ref().is_some_and(|search| search.len() > MAX_SEARCH_BYTES) {
        return Err(Code::TooLarge.because(format!("a search is at most {MAX_SEARCH_BYTES} bytes")));
    }
    let containing = search.map(|search| search.trim().to_owned());
    let filter = RunFilter { status, containing, before, limit: ROWS + 1, ..RunFilter::default() };
    Ok(Json(Paged::of(server.find(filter).await?.into_iter().map(labelled), ROWS)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunPart {
    scope: u32,
    from: usize,
    only: Option<Only>,
    skip: usize,
    /// How many of the run's open questions to leave out.
    skip_questions: usize,
}

#[derive(Serialize)]
pub(super) struct RunPage {
    #[serde(flatten)]
    info: RunInfo,
    has_owner: bool,
    questions: Vec<QuestionCard>,
    open_questions: usize,
    #[serde(flatten)]
    overview: Overview,
}

fn found<T>(part: Option<T>, what: &str) -> Result<T, Problem> {
    part.ok_or_else(|| Code::NotFound.because(format!("the run has no such {what}")))
}

pub(super) async fn show(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Query(part): Query<RunPart>,
) -> JsonResult<RunPage> {
    let info = server.run_for(&caller, Role::Read, &id).await?;
    let overview = server
        .watch(&info, |run, board| board.overview(run, part.scope, part.from, Timestamp::now()));
    let (questions, open_questions) = server.asked(&info, part.skip_questions).await?;
    Ok(Json(RunPage {
        overview: found(overview.await?, "child swarm")?,
        questions,
        open_questions,
        has_owner: server.has_owner(&info).await?,
        info: labelled(info),
    }))
}

pub(super) async fn step(
    server: State,
    caller: Caller,
    Path((id, step)): Path<(String, u32)>,
    Query(part): Query<RunPart>,
) -> JsonResult<Page> {
    let info = server.run_for(&caller, Role::Read, &id).await?;
    let page = server.watch(&info, |run, board| board.tasks(run, step, part.only, part.skip));
    found(page.await?, "step").map(Json)
}

pub(super) async fn task(
    server: State,
    caller: Caller,
    Path((id, task)): Path<(String, u32)>,
) -> JsonResult<Detail> {
    let info = server.run_for(&caller, Role::Read, &id).await?;
    found(server.watch(&info, |run, board| board.task(run, task)).await?, "task").map(Json)
}

#[derive(Deserialize)]
pub(super) struct AnswerForm {
    id: String,
    approved: bool,
    note: Option<String>,
    /// The fields that were chosen from a list, and those that were typed.
    #[serde(default)]
    inputs: Map<String, Value>,
    #[serde(default)]
    typed: BTreeMap<String, String>,
}

pub(super) async fn answer(
    server: State,
    caller: Caller,
    Path(run): Path<String>,
    Json(AnswerForm { id, approved, note, mut inputs, typed }): Json<AnswerForm>,
) -> JsonResult<StoredNote> {
    let info = server.run_for(&caller, Role::Approve, &run).await?;
    let question = server.open_question(&info.id, None, Some(id)).await?;
    let form = question.form().unwrap_or_default();
    for (name, text) in typed {
        let value = Question::read_field(&form["properties"][&name], &text);
        inputs.insert(name, value);
    }
    let answer = Answer { approved, note, value: question.value_of(inputs).filter(|_| approved) };
    server.give_answer(&caller, &info.id, &question, answer).await?;
    Ok(Json(server.act_on_note(&info).await))
}

pub(super) async fn cancel(
    server: State,
    caller: Caller,
    id: Path<String>,
) -> JsonResult<StoredNote> {
    let info = server.run_for(&caller, Role::Admin, &id).await?;
    if server.go_on(&info, TakeUp::Cancel).await? {
        return Ok(Json(StoredNote { delay: None }));
    }
    server.cancel(&info.id).await?;
    // Its owner may have let go of it since.
    Ok(Json(server.act_on_note(&info).await))
}

pub(super) async fn resume(server: State, caller: Caller, id: Path<String>) -> JsonResult<()> {
    let info = server.run_for(&caller, Role::Admin, &id).await?;
    if info.status.is_final() {
        return Err(Code::Conflict.because(format!("the run has ended as {}", info.status)));
    }
    server.go_on(&info, TakeUp::Resume).await?;
    Ok(Json(()))
}

#[derive(Deserialize)]
pub(super) struct StartForm {
    swarm: String,
    /// The inputs that were chosen from a list.
    #[serde(default)]
    inputs: Map<String, Value>,
    /// The inputs that were typed. They are read as `--input` reads them.
    #[serde(default)]
    typed: BTreeMap<String, String>,
    goal: Option<String>,
}

pub(super) async fn start(
    server: State,
    caller: Caller,
    Json(StartForm { swarm, mut inputs, typed, goal }): Json<StartForm>,
) -> JsonResult<RunId> {
    caller.require(&[Role::Submit])?;
    let (served, id) = (server.named(&swarm)?, RunId::fresh());
    for (name, text) in typed {
        let value = served.swarm().inputs.read(&name, &text);
        inputs.insert(name, value.map_err(Problem::invalid)?);
    }
    let request = Submission { id: id.clone(), inputs: inputs.into(), goal, thread: None };
    server.submit(&caller, &served, request).await.map(|_| Json(id))
}

#[derive(Deserialize)]
pub(super) struct ForkForm {
    /// The steps or tasks to run again, besides those that failed or are out of date.
    #[serde(default)]
    from: Vec<String>,
}

pub(super) async fn fork(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Json(ForkForm { from }): Json<ForkForm>,
) -> JsonResult<RunId> {
    let old = server.runs().load(&server.run_for(&caller, Role::Admin, &id).await?.id).await?;
    server.check_open()?;
    let bundle = skep_access::load_again(&old).map_err(Problem::invalid)?;
    let inputs = bundle.main().inputs.resolve(&RunOrder::inherited_inputs(&old, &bundle).into());
    let inputs = inputs
        .map_err(|why| Code::Invalid.because(format!("{why}; `skep runs fork` takes --input")))?;
    let (served, id) = (server.agents_for(&bundle), RunId::fresh());
    let (runtime, own) = (server.runtime(), id.clone());
    let order = RunOrder::after(&old, bundle, inputs.into());
    let open = async move { runtime.fork(own, order, &old, &from).await };
    match server.carry(&served, &id, open).await? {
        true => Ok(Json(id)),
        false => Err(Code::Busy.because("the server has no room for another run")),
    }
}
