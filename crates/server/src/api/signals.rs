//! The route that sends a run a signal.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::json;
use skep_store::Role;
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{Problem, no_such_run};
use super::guard::{Caller, header};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct SignalId {
    /// Signals of one name and id count once. The header `Idempotency-Key` does the same.
    id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SignalReceipt {
    /// False if it only repeats a signal that came before.
    new: bool,
}

/// Gives the body to the next step of the run that waits for this name. It is durable when this answers. Role: submit, and for a run that another token has started also read.
#[utoipa::path(post, path = "/v1/runs/{id}/signals/{name}", operation_id = "send_signal", request_body = Value,
    params(("id" = String, Path), ("name" = String, Path), SignalId), responses((status = ACCEPTED, body = SignalReceipt)))]
pub(super) async fn send(
    server: State,
    caller: Caller,
    Path((run, name)): Path<(String, String)>,
    Query(SignalId { id }): Query<SignalId>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<SignalReceipt>), Problem> {
    let run = server.runs().load(&server.run_for(&caller, Role::Submit, &run).await?.id).await?;
    if run.opening().started_by != Some(caller.signature()) {
        caller.require(&[Role::Read]).map_err(|_| no_such_run(run.id().as_str()))?;
    }
    let value = if body.is_empty() { Ok(Value::Null) } else { json::read(&body) };
    let value = value.map_err(|why| Problem::invalid(format!("the body is not JSON: {why}")))?;
    let id = id.or_else(|| header(&headers, "idempotency-key").map(Into::into));
    let new = server.runs().signal(&run, &name, id, value.into(), Some(caller.signature())).await?;
    Ok((StatusCode::ACCEPTED, Json(SignalReceipt { new })))
}
