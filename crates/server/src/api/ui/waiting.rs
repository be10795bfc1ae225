//! What waits for a person, in full and as the counts that every page shows.

use axum::Json;
use axum::extract::Query;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_engine::view::Question;
use skep_engine::view::board::Shown;
use skep_store::{Role, RunFilter, RunId, RunInfo, Status};

use super::as_human::{Counts, RelayRequest};
use super::{Paged, label};
use crate::Server;
use crate::api::State;
use crate::api::error::{JsonResult, Problem};
use crate::api::guard::Caller;

/// How many runs a page has, and how many questions of each.
const RUNS: usize = 20;
const QUESTIONS: usize = 20;
/// The count is exact up to this.
const COUNTED: usize = 100;

#[derive(Serialize)]
pub(super) struct QuestionCard {
    run: RunId,
    swarm: String,
    id: String,
    task: String,
    question: String,
    agent: Option<String>,
    args: Option<Shown>,
    /// The schema of the form that a yes comes with, as JSON text, so that the page can keep every digit.
    form: Option<String>,
    since: Timestamp,
    until: Option<Timestamp>,
}

impl Server {
    /// A page of a run's open questions, and how many there are in all.
    pub(super) async fn asked(
        &self,
        info: &RunInfo,
        skip: usize,
    ) -> Result<(Vec<QuestionCard>, usize), Problem> {
        let all = self.watch(info, |run, _| run.questions().collect()).await?;
        let open = self.runs().still_open(&info.id, all).await?;
        let asked = |open: Question| QuestionCard {
            form: open.form().map(|form| form.to_string()),
            id: open.id.to_string(),
            run: info.id.clone(),
            swarm: label(&info.swarm),
            task: open.task,
            question: open.question,
            agent: open.call.as_ref().map(|call| call.agent.to_string()),
            args: open.call.map(|call| Shown::generous(&call.args)),
            since: open.since,
            until: open.until,
        };
        let count = open.len();
        Ok((open.into_iter().skip(skip).take(QUESTIONS).map(asked).collect(), count))
    }

    /// A page of the runs that have questions, whether they wait or still work.
    async fn askers(&self, before: Option<RunId>) -> Result<Askers, Problem> {
        let asking =
            RunFilter { only_asking: true, before, limit: COUNTED, ..RunFilter::default() };
        let waiting = self.find(asking).await?;
        let mut askers = Askers { count: waiting.len().saturating_sub(RUNS), ..Askers::default() };
        let Paged { rows: waiting, has_more } = Paged::of(waiting, RUNS);
        askers.more_before = waiting.last().filter(|_| has_more).map(|last| last.id.clone());
        for info in &waiting {
            // One that cannot be read must not hide the others.
            let (questions, count) = match self.asked(info, 0).await {
                Ok(asked) => asked,
                Err(why) => {
                    askers.problems.push(why.message);
                    continue;
                }
            };
            if let count @ 1.. = count - questions.len() {
                askers.unlisted.push(Unlisted { run: info.id.clone(), count });
            }
            if count == 0 && info.status == Status::Waiting && !self.has_owner(info).await? {
                askers.answered.push(info.id.clone());
                askers.count += 1;
            }
            askers.questions.extend(questions);
            askers.count += count;
        }
        Ok(askers)
    }
}

#[derive(Default, Serialize)]
pub(super) struct Askers {
    questions: Vec<QuestionCard>,
    unlisted: Vec<Unlisted>,
    /// The runs that have their answers, and that nothing will resume.
    answered: Vec<RunId>,
    /// Why something may be missing.
    problems: Vec<String>,
    more_before: Option<RunId>,
    #[serde(skip)]
    count: usize,
}

/// The questions of a run that are only on its own page.
#[derive(Serialize)]
struct Unlisted {
    run: RunId,
    count: usize,
}

#[derive(Serialize)]
pub(super) struct Waiting {
    #[serde(flatten)]
    askers: Askers,
    /// What waits on the relay, unless that could not be looked at.
    relay: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct WaitingPaging {
    before: Option<RunId>,
    #[serde(default)]
    skip_holds: usize,
}

pub(super) async fn list(
    server: State,
    caller: Caller,
    Query(WaitingPaging { before, skip_holds }): Query<WaitingPaging>,
) -> JsonResult<Waiting> {
    caller.require(&[Role::Approve, Role::Read])?;
    let mut askers = server.askers(before).await?;
    let relay = server.ask_relay(&caller, RelayRequest::Waiting { skip_holds }).await;
    if let Err(Problem { message, .. }) = &relay {
        let why = format!("Held messages and agents' requests are not shown: {message}");
        askers.problems.push(why);
    }
    Ok(Json(Waiting { askers, relay: relay.ok() }))
}

#[derive(Serialize)]
pub(super) struct Shell {
    serves: bool,
    roles: Vec<Role>,
    waiting: u64,
    unread: u64,
}

pub(super) async fn shell(server: State, caller: Caller) -> JsonResult<Shell> {
    caller.require(&[Role::Approve, Role::Read])?;
    let relay = server.ask_relay(&caller, RelayRequest::Count).await.unwrap_or_default();
    let relay: Counts = serde_json::from_value(relay).unwrap_or_default();
    let roles = [Role::Admin, Role::Submit, Role::Approve, Role::Read];
    Ok(Json(Shell {
        serves: server.serves(),
        roles: roles.into_iter().filter(|role| caller.require(&[*role]).is_ok()).collect(),
        waiting: server.askers(None).await?.count as u64 + relay.waiting,
        unread: relay.unread,
    }))
}
