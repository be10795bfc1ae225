//! What waits for a person, in full and as the counts that every page shows.

use std::time::Duration;

use axum::extract::Query;
use axum::{Extension, Json};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_engine::view::Question;
use skep_engine::view::board::Shown;
use skep_store::{Role, RunFilter, RunId, RunInfo, Status};

use super::{Answer, Errand, label, page};
use crate::Server;
use crate::api::State;
use crate::api::error::Problem;
use crate::api::guard::Caller;

/// How many runs a page has, and how many questions of each.
const RUNS: usize = 20;
const QUESTIONS: usize = 20;
/// The count is exact up to this.
const COUNTED: usize = 100;
/// A run that has only just begun is not searched for questions: a busy server has thousands.
const YOUNG: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub(super) struct Asked {
    run: RunId,
    swarm: String,
    id: String,
    task: String,
    question: String,
    agent: Option<String>,
    /// Not redacted, nor is the question: nobody should approve what they cannot see.
    args: Option<Shown>,
}

impl Server {
    /// The first of a run's open questions, and how many there are.
    pub(super) async fn asked(&self, info: &RunInfo) -> Result<(Vec<Asked>, usize), Problem> {
        let all = self.watch(info, |run, _| run.questions().collect()).await?;
        let open = self.runs().still_open(&info.id, all).await?;
        let asked = |Question { id, task, question, call, .. }| Asked {
            id: id.to_string(),
            run: info.id.clone(),
            swarm: label(&info.swarm),
            task,
            question,
            agent: call.as_ref().map(|it| it.agent.to_string()),
            args: call.map(|it| Shown::generous(&it.args)),
        };
        let count = open.len();
        Ok((open.into_iter().take(QUESTIONS).map(asked).collect(), count))
    }

    async fn with_status(
        &self,
        status: Status,
        before: Option<RunId>,
    ) -> Result<Vec<RunInfo>, Problem> {
        self.find(RunFilter {
            status: Some(status),
            before,
            limit: COUNTED,
            ..RunFilter::default()
        })
        .await
    }

    /// A page of the runs that wait. The first page also has those that ask while other steps go on.
    async fn askers(&self, before: Option<RunId>) -> Result<Askers, Problem> {
        let mut going = Vec::new();
        for status in
            [Status::Running, Status::Interrupted].into_iter().filter(|_| before.is_none())
        {
            let runs = self.with_status(status, None).await?.into_iter();
            going.extend(runs.filter(|it| it.started + YOUNG < Timestamp::now()).take(RUNS));
        }
        let waiting = self.with_status(Status::Waiting, before).await?;
        let mut askers = Askers { count: waiting.len().saturating_sub(RUNS), ..Askers::default() };
        let (waiting, has_more) = page(waiting, RUNS);
        askers.more_before = waiting.last().filter(|_| has_more).map(|it| it.id.clone());
        for info in going.iter().chain(&waiting) {
            // One that cannot be read must not hide the others.
            let (questions, count) = self.asked(info).await.unwrap_or_else(|why| {
                askers.problems.push(why.message);
                Default::default()
            });
            let is_stalled = count == 0 && info.status == Status::Waiting && info.owner.is_none();
            if is_stalled && !self.runs().store().is_served(&info.swarm).await? {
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
    questions: Vec<Asked>,
    /// The runs that have their answers, and that nothing will resume.
    answered: Vec<RunId>,
    /// Why something may be missing.
    problems: Vec<String>,
    more_before: Option<RunId>,
    #[serde(skip)]
    count: usize,
    holds: Value,
}

#[derive(Deserialize)]
pub(super) struct Before {
    before: Option<RunId>,
}

pub(super) async fn list(
    server: State,
    caller: Extension<Caller>,
    Query(Before { before }): Query<Before>,
) -> Answer<Askers> {
    caller.require(&[Role::Approve, Role::Read])?;
    let mut askers = server.askers(before).await?;
    askers.holds = server.at_desk(&caller, Errand::Holds).await.unwrap_or_else(|why| {
        askers.problems.push(format!("Held messages are not shown: {}", why.message));
        json!([])
    });
    Ok(Json(askers))
}

#[derive(Serialize)]
pub(super) struct Shell {
    serves: bool,
    roles: Vec<Role>,
    waiting: u64,
    unread: u64,
}

pub(super) async fn shell(server: State, caller: Extension<Caller>) -> Answer<Shell> {
    caller.require(&[Role::Approve, Role::Read])?;
    let relay = server.at_desk(&caller, Errand::Count).await.unwrap_or_default();
    let roles = [Role::Admin, Role::Submit, Role::Approve, Role::Read];
    Ok(Json(Shell {
        serves: server.settings.serves,
        roles: roles.into_iter().filter(|role| caller.require(&[*role]).is_ok()).collect(),
        waiting: server.askers(None).await?.count as u64 + relay["holds"].as_u64().unwrap_or(0),
        unread: relay["unread"].as_u64().unwrap_or(0),
    }))
}
