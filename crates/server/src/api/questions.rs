//! What waits for a person, and their answers.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_engine::view::Question;
use skep_protocol::{Answer, Call, Data};
use skep_store::{Role, RunId};
use utoipa::ToSchema;

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::Caller;
use super::runs::Selection;
use crate::Server;

const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(Serialize, ToSchema)]
pub(crate) struct Asked {
    run: String,
    swarm: String,
    /// Unlike an address, it names no other question of the run.
    id: String,
    /// The address of the task that asks.
    task: String,
    question: String,
    /// The call that a yes would allow.
    #[schema(value_type = Option<Object>)]
    call: Option<Call>,
    /// The JSON Schema of the `value` that comes with a yes. For a call, it has the arguments that may be changed.
    #[schema(value_type = Option<Object>)]
    schema: Option<Data>,
    #[schema(value_type = String, format = DateTime)]
    since: Timestamp,
    /// After this, it takes no answer.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
}

impl Asked {
    pub(crate) fn new(
        run: &RunId,
        swarm: &str,
        Question { id, task, question, call, schema, since, until, .. }: Question,
    ) -> Self {
        Self {
            run: run.to_string(),
            swarm: swarm.into(),
            id: id.to_string(),
            task,
            question,
            call,
            schema,
            since,
            until,
        }
    }
}

/// The open questions of a page of the runs that have any, whether they wait or still work. Role: approve or read.
#[utoipa::path(get, path = "/v1/questions", operation_id = "list_questions", params(Selection), responses((status = OK, body = [Asked])))]
pub(super) async fn list(
    server: State,
    caller: Caller,
    Query(mut selection): Query<Selection>,
) -> JsonResult<Vec<Asked>> {
    caller.require(&[Role::Approve, Role::Read])?;
    let (mut asked, mut room) = (Vec::new(), selection.limit());
    // A run whose answers wait for its owner is still stored as asking, and takes no room on a page.
    while room > 0 {
        let runs = selection.runs(&server, true).await?;
        let Some(last) = runs.last() else { break };
        selection.before = Some(last.id.to_string());
        for info in runs {
            if room == 0 {
                break;
            }
            let open = server.runs().unanswered(&server.runs().load(&info.id).await?).await?;
            room -= usize::from(!open.is_empty());
            asked.extend(
                open.into_iter().map(|question| Asked::new(&info.id, &info.swarm, question)),
            );
        }
    }
    Ok(Json(asked))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reply {
    /// The task that asks. It may be left out if only one does.
    pub(super) task: Option<String>,
    /// With the `id` of a question, the answer goes to no later one of the same task.
    pub(super) id: Option<String>,
    pub(super) approved: bool,
    pub(super) note: Option<String>,
    /// For a question that has a `schema`.
    pub(super) value: Option<Value>,
}

/// Answers a question, once. Role: approve.
#[utoipa::path(post, path = "/v1/runs/{id}/answers", operation_id = "answer", responses((status = ACCEPTED)))]
pub(super) async fn answer(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> Result<StatusCode, Problem> {
    server.answer(&caller, &server.run_for(&caller, Role::Approve, &id).await?.id, reply).await?;
    Ok(StatusCode::ACCEPTED)
}

impl Server {
    pub(super) async fn answer(
        &self,
        caller: &Caller,
        id: &RunId,
        reply: Reply,
    ) -> Result<(), Problem> {
        let Reply { task, id: meant, approved, note, value } = reply;
        let question = self.open_question(id, task, meant).await?;
        self.give_answer(caller, id, &question, Answer { approved, note, value }).await
    }

    pub(super) async fn give_answer(
        &self,
        caller: &Caller,
        id: &RunId,
        question: &Question,
        answer: Answer,
    ) -> Result<(), Problem> {
        if answer.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Code::TooLarge.because("a note is at most 64 KiB"));
        }
        Ok(self.runs().answer(id, question, answer, Some(caller.signature())).await?)
    }

    /// The question that is `meant` by its id, or that of this task, or else the only one.
    pub(super) async fn open_question(
        &self,
        id: &RunId,
        task: Option<String>,
        meant: Option<String>,
    ) -> Result<Question, Problem> {
        let mut open = self.runs().unanswered(&self.runs().load(id).await?).await?;
        open.retain(|asked| meant.as_ref().is_none_or(|meant| *meant == asked.id.to_string()));
        match (task, &open[..]) {
            (_, []) if meant.is_some() => {
                Err(Code::Conflict.because("that question is no longer open"))
            }
            (_, []) => Err(Code::Conflict.because("the run has no unanswered question")),
            (None, [only]) => Ok(only),
            (None, _) => {
                Err(Problem::invalid(format!("{} questions are open; name the `task`", open.len())))
            }
            (Some(task), _) => {
                let askers = open.iter().map(|question| &question.task);
                let found = open.iter().find(|question| question.task == task);
                found.ok_or_else(|| Problem::unknown("asking task", &task, askers))
            }
        }
        .cloned()
    }
}
