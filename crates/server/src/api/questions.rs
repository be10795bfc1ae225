//! What waits for a person, and their answers.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use skep_protocol::{Answer, Call};
use skep_store::{Role, RunId};
use utoipa::ToSchema;

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::Caller;
use super::runs::Selection;
use crate::Server;

const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(Serialize, ToSchema)]
pub(super) struct Asked {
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
            asked.extend(open.into_iter().map(|question| Asked {
                run: info.id.to_string(),
                swarm: info.swarm.clone(),
                id: question.id.to_string(),
                task: question.task,
                question: question.question,
                call: question.call,
            }));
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
}

/// Answers a question, once. Role: approve.
#[utoipa::path(post, path = "/v1/runs/{id}/answers", operation_id = "answer", responses((status = ACCEPTED)))]
pub(super) async fn answer(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Json(reply): Json<Reply>,
) -> Result<StatusCode, Problem> {
    server.answer(&server.run_for(&caller, Role::Approve, &id).await?.id, reply).await?;
    Ok(StatusCode::ACCEPTED)
}

impl Server {
    pub(super) async fn answer(&self, id: &RunId, reply: Reply) -> Result<(), Problem> {
        let Reply { task, id: meant, approved, note } = reply;
        if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Code::TooLarge.because("a note is at most 64 KiB"));
        }
        let mut open = self.runs().unanswered(&self.runs().load(id).await?).await?;
        open.retain(|asked| meant.as_ref().is_none_or(|meant| *meant == asked.id.to_string()));
        let question = match (task, &open[..]) {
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
        }?;
        Ok(self.runs().answer(id, question.id, Answer { approved, note }).await?)
    }
}
