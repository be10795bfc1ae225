//! `/v1/runs`.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_engine::Run;
use skep_engine::journal::Line;
use skep_engine::view::Report;
use skep_protocol::{Entry, Key, value};
use skep_store::{Role, RunFilter, RunId, RunInfo, Status};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::{Caller, header};
use super::submit::{OWNED_MARK, Submission};
use crate::Server;
use crate::events::RUN_MARK;

const MAX_WAIT_SECONDS: u64 = 300;
const MAX_LISTED: usize = 1000;

/// A run to start. It names a swarm, and so cannot declare an agent.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
    /// May be left out if the server has one swarm.
    swarm: Option<String>,
    #[serde(default)]
    #[schema(value_type = Object)]
    inputs: Map<String, Value>,
    /// Has the default model plan the steps. For a swarm that has steps of its own, it takes the role admin.
    goal: Option<String>,
    /// The same request with the same id starts no second run.
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$")]
    id: Option<String>,
    /// A conversation to carry on. Each token but an admin's has threads of its own.
    #[schema(value_type = Option<String>)]
    thread: Option<Key>,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Wait {
    /// How many seconds to wait for the run to end, or to wait for a person, a signal, an event or a later time.
    #[param(maximum = 300)]
    wait: Option<u64>,
}

/// What `skep run --json` prints: `run`, `status`, `result`, `summary`, `error`, `cost`, `steps`, `questions`, `waits` and more.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Outcome(Report);

/// `run`, `swarm`, `status`, `started` and `updated`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Listed(RunInfo);

/// `key`, `value` and `version`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Keyed(pub(super) Entry);

impl Server {
    async fn outcome(&self, id: &RunId, Wait { wait }: Wait) -> JsonResult<Outcome> {
        let patience = Duration::from_secs(wait.unwrap_or(0).min(MAX_WAIT_SECONDS));
        Ok(Json(Outcome(self.settled(id, patience).await?.1)))
    }
}

/// Starts a run, which is durable when this answers. With `Accept: text/event-stream`, the answer is the run's stream. Role: submit.
#[utoipa::path(post, path = "/v1/runs", operation_id = "start_run", params(Wait), responses(
    (status = CREATED, body = Outcome),
    (status = OK, body = Outcome, description = "A run with this id and this request exists"),
))]
pub(super) async fn start(
    server: State,
    caller: Caller,
    Query(wait): Query<Wait>,
    headers: HeaderMap,
    Json(new): Json<NewRun>,
) -> Result<Response, Problem> {
    caller.require(&[Role::Submit])?;
    let served = server.named_or_only(new.swarm.as_deref())?;
    let id =
        new.id.map_or_else(|| Ok(RunId::fresh()), |id| id.parse()).map_err(Problem::invalid)?;
    if [RUN_MARK, OWNED_MARK].iter().any(|mark| id.as_str().starts_with(mark)) {
        return Err(Problem::invalid(
            "ids that start with `on:` or `by:` are the server's to give",
        ));
    }
    let thread = new.thread.map(|name| caller.own(name));
    let request = Submission { id: id.clone(), inputs: new.inputs.into(), goal: new.goal, thread };
    let is_new = server.submit(&caller, &served, request).await?;
    if header(&headers, "accept").is_some_and(|kinds| kinds.starts_with("text/event-stream")) {
        return super::stream::open(server.0, &caller, &id).await;
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, server.outcome(&id, wait).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    swarm: Option<String>,
    #[param(value_type = Option<String>, example = "failed")]
    status: Option<Status>,
    /// The last run of the page before.
    pub(super) before: Option<String>,
    /// Default: 100.
    #[param(maximum = 1000)]
    limit: Option<usize>,
}

impl Selection {
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(100).min(MAX_LISTED)
    }

    pub(super) async fn runs(
        &self,
        server: &Server,
        only_asking: bool,
    ) -> Result<Vec<RunInfo>, Problem> {
        let served = match &self.swarm {
            Some(handle) => vec![server.named(handle)?],
            None => server.swarms(),
        };
        let before = match &self.before {
            Some(id) => Some(server.own_run(id).await?.id),
            None => None,
        };
        let swarms = served.iter().map(|served| served.swarm().name.clone()).collect();
        let (status, limit) = (self.status, self.limit());
        let filter = RunFilter { swarms, before, status, only_asking, limit, ..Default::default() };
        let mut runs = server.store().runs(filter).await?;
        for run in &mut runs {
            if let Some(own) = served.iter().find(|served| served.swarm().name == run.swarm) {
                run.swarm.clone_from(&own.handle);
            }
        }
        Ok(runs)
    }
}

/// Lists runs, newest first. Role: read.
#[utoipa::path(get, path = "/v1/runs", operation_id = "list_runs", params(Selection), responses((status = OK, body = [Listed])))]
pub(super) async fn list(
    server: State,
    caller: Caller,
    Query(selection): Query<Selection>,
) -> JsonResult<Vec<Listed>> {
    caller.require(&[Role::Read])?;
    Ok(Json(selection.runs(&server, false).await?.into_iter().map(Listed).collect()))
}

/// Where a run stands. Role: read.
#[utoipa::path(get, path = "/v1/runs/{id}", operation_id = "show_run", params(("id" = String, Path), Wait), responses((status = OK, body = Outcome)))]
pub(super) async fn show(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
) -> JsonResult<Outcome> {
    server.outcome(&server.run_for(&caller, Role::Read, &id).await?.id, wait).await
}

/// Has a run end and undo its work. Role: admin.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", operation_id = "cancel_run", responses((status = ACCEPTED)))]
pub(super) async fn cancel(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    server.cancel(&server.run_for(&caller, Role::Admin, &id).await?.id).await?;
    Ok(StatusCode::ACCEPTED)
}

/// The keys of a run's own context. Role: read.
#[utoipa::path(get, path = "/v1/runs/{id}/context", operation_id = "run_context", params(("id" = String, Path), super::stores::Prefix), responses((status = OK, body = [Keyed])))]
pub(super) async fn context(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Query(keys): Query<super::stores::Prefix>,
) -> JsonResult<Vec<Keyed>> {
    let run = server.runs().load(&server.run_for(&caller, Role::Read, &id).await?.id).await?;
    Ok(Json(keys.of_run(&run).take(MAX_LISTED).map(Keyed).collect()))
}

/// Numbers a run's messages from 1, and keeps those after one that the client has.
struct MessageNumbering {
    count: u64,
    after: u64,
    events: Vec<Event>,
}

impl MessageNumbering {
    fn record(&mut self, run: &Run, line: &Line) {
        for message in run.trace(line) {
            self.count += 1;
            if self.count > self.after {
                let event = Event::default().id(self.count.to_string());
                self.events.push(event.data(value::json(message).to_string()));
            }
        }
    }
}

/// A run's messages as server-sent events, until an `end` event. Role: read.
#[utoipa::path(get, path = "/v1/runs/{id}/trace", operation_id = "follow_run",
    params(("id" = String, Path), ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Goes on after this event")),
    responses((status = OK, content_type = "text/event-stream")))]
pub(super) async fn trace(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Problem> {
    caller.require(&[Role::Read])?;
    let after = header(&headers, "last-event-id").map_or(Ok(0), str::parse);
    let after = after
        .map_err(|_| Code::Invalid.because("Last-Event-ID is a number that this stream gave"))?;
    let mut numbering = MessageNumbering { count: 0, after, events: Vec::new() };
    let id = server.own_run(&id).await?.id;
    let follower = server.runs().follow(&id, |run, line| numbering.record(run, line)).await?;
    let stopping = server.stopping.clone().cancelled_owned();
    let pages = stream::unfold(Some((follower, numbering)), async |state| {
        let (mut follower, mut numbering) = state?;
        while numbering.events.is_empty() && !follower.run().status().is_final() {
            follower.next(|run, line| numbering.record(run, line)).await.ok()?;
        }
        let (mut events, status) = (std::mem::take(&mut numbering.events), follower.run().status());
        if status.is_final() {
            events.push(Event::default().event("end").data(value::json(status).to_string()));
        }
        Some((events, (!status.is_final()).then_some((follower, numbering))))
    });
    Ok(Sse::new(pages.flat_map(stream::iter).map(Ok).take_until(stopping))
        .keep_alive(KeepAlive::default()))
}
