//! What the page may ask of the relay, as the human. It can call no other method.

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use serde_json::Value;
use skep_store::Role;

use super::as_human::{RelayRequest, carry_out};
use crate::Server;
use crate::api::State;
use crate::api::error::{Code, JsonResult, Problem};
use crate::api::guard::Caller;

impl Server {
    pub(super) async fn ask_relay(
        &self,
        caller: &Caller,
        request: RelayRequest,
    ) -> Result<Value, Problem> {
        caller.require(&[Role::Admin])?;
        let is_at_terminal = caller.is_at_terminal();
        let done = tokio::task::spawn_blocking(move || carry_out(request, is_at_terminal)).await;
        let answer = done.map_err(|why| Code::Unavailable.because(why))?;
        answer.map_err(|why| Code::Conflict.because(format!("{why:#}")))
    }
}

#[derive(Deserialize)]
pub(super) struct InboxPaging {
    #[serde(default)]
    after: u64,
}

pub(super) async fn look(
    server: State,
    caller: Caller,
    Query(InboxPaging { after }): Query<InboxPaging>,
) -> JsonResult<Value> {
    server.ask_relay(&caller, RelayRequest::Look { after }).await.map(Json)
}

pub(super) async fn act(
    server: State,
    caller: Caller,
    Json(mut request): Json<RelayRequest>,
) -> JsonResult<Value> {
    if let RelayRequest::Answer { by, .. } = &mut request {
        *by = caller.signature();
    }
    server.ask_relay(&caller, request).await.map(Json)
}
