//! The route that reads a conversation back.

use axum::Json;
use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use skep_agents::history::Speaker;
use skep_engine::{ThreadTurn, thread_turns};
use skep_store::Role;
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{Code, JsonResult};
use super::guard::Caller;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichSwarm {
    /// May be left out if the server has one swarm.
    swarm: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Conversation {
    thread: String,
    /// Each has `run`, `at`, `is_over`, and `messages` with a `role` and a `text`.
    #[schema(value_type = Vec<Object>)]
    turns: Vec<ThreadTurn>,
}

/// The turns of one of the token's own threads, oldest first. Role: submit, or read, which also gives what tools gave back.
#[utoipa::path(get, path = "/v1/threads/{id}", operation_id = "show_thread", params(("id" = String, Path), WhichSwarm), responses((status = OK, body = Conversation)))]
pub(super) async fn show(
    server: State,
    caller: Caller,
    Path(thread): Path<String>,
    Query(WhichSwarm { swarm }): Query<WhichSwarm>,
) -> JsonResult<Conversation> {
    caller.require(&[Role::Submit, Role::Read])?;
    let served = server.named_or_only(swarm.as_deref())?;
    let mut turns = thread_turns(server.runs(), &served.roster, &caller.own(&thread)).await?;
    if caller.require(&[Role::Read]).is_err() {
        for turn in &mut turns {
            turn.messages.retain(|message| message.role != Speaker::Got);
        }
    }
    if turns.is_empty() {
        return Err(Code::NotFound.because(format!("this token has no thread `{thread}`")));
    }
    Ok(Json(Conversation { thread, turns }))
}
