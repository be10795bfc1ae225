//! What a server says of itself.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use skep_agents::Listed;
use skep_store::{Error, Role};
use utoipa::ToSchema;

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::Caller;
use crate::events::queue;

/// Whether the server takes runs, and can write to its store.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String, description = "ok")))]
pub(super) async fn healthz(server: State) -> Result<&'static str, Problem> {
    server.check_open()?;
    // Anyone may ask, so the answer names no path.
    match server.store().check_health().await {
        Ok(()) => Ok("ok"),
        Err(Error::Full(_)) => Err(Code::Unavailable.because("the store's disk is full")),
        Err(_) => Err(Code::Unavailable.because("the store cannot be written to")),
    }
}

/// `id`, `state` (`up`, `draining` or `lost`), `host`, `pid`, `url`, `version`, `started`, `heard`,
/// `slots`, `free`, `runs`, `swarms` and `workers`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Node(Listed);

/// The nodes of the cluster. There are none without PostgreSQL. Role: read.
#[utoipa::path(get, path = "/v1/nodes", operation_id = "list_nodes", responses((status = OK, body = [Node])))]
pub(super) async fn nodes(server: State, caller: Caller) -> JsonResult<Vec<Node>> {
    caller.require(&[Role::Read])?;
    let Some(cluster) = server.store().cluster() else { return Ok(Json(Vec::new())) };
    Ok(Json(cluster.nodes().await?.into_iter().map(|node| Node(node.into())).collect()))
}

/// Counts for Prometheus. Role: read.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(server: State, caller: Caller) -> Result<impl IntoResponse, Problem> {
    caller.require(&[Role::Read])?;
    let metrics = &server.dispatcher.metrics;
    metrics.workers.set(server.host().fabric.own_workers().len() as i64);
    for served in server.swarms() {
        for trigger in &served.swarm().triggers {
            let backlog = server.store().backlog(&queue(served.swarm(), trigger)).await?;
            metrics.queued(&served.handle, &trigger.name, backlog.depth);
        }
    }
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, format)], metrics.encode()))
}

/// This document. Any role.
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = OK, body = Object)))]
pub(super) async fn document() -> impl IntoResponse {
    Json(super::openapi())
}
