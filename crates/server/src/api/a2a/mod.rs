//! `/a2a/SWARM`: each swarm as an agent of A2A 1.0, over JSON-RPC. A task is a run.

mod translate;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a::{
    A2AError, GetTaskRequest, JsonRpcId, JsonRpcRequest, JsonRpcResponse, SendMessageRequest,
    SendMessageResponse, StreamResponse, Task, methods,
};
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_protocol::value;
use skep_store::{Role, RunId};

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::{Caller, RequestOrigin, header};
use crate::{Served, Server};

/// How long a request to cancel waits for the run's undos.
const CANCELLING: Duration = Duration::from_secs(10);

pub(super) async fn card(
    server: State,
    caller: Caller,
    Extension(RequestOrigin(origin)): Extension<RequestOrigin>,
    Path(swarm): Path<String>,
) -> JsonResult<Value> {
    caller.require(&[Role::Submit, Role::Read])?;
    Ok(Json(translate::card(&*server.named(&swarm)?, &origin)))
}

pub(super) async fn call(
    server: State,
    caller: Caller,
    Path(swarm): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    caller.require(&[Role::Submit, Role::Read])?;
    let agent = SwarmAgent { served: server.named(&swarm)?, server: server.0, caller };
    let request =
        serde_json::from_slice::<JsonRpcRequest>(&body).map_err(|why| match why.is_data() {
            true => A2AError::invalid_request(why.to_string()),
            false => A2AError::parse_error(why.to_string()),
        });
    let id = request.as_ref().map_or(JsonRpcId::Null, |request| request.id.clone());
    // The specification has a request without the header mean 0.3.
    let version = header(&headers, a2a::SVC_PARAM_VERSION).unwrap_or("0.3");
    let answer = match request {
        Ok(request) if version.split('.').next() == Some("1") => agent.answer(request).await,
        Ok(_) => Err(A2AError::version_not_supported(&format!("{version}; send A2A-Version: 1.0"))),
        Err(why) => Err(why),
    };
    Ok(answer.unwrap_or_else(|why| Json(JsonRpcResponse::error(id, why.into())).into_response()))
}

impl From<Problem> for A2AError {
    fn from(Problem { code, message }: Problem) -> Self {
        let code = match code {
            Code::NotFound => a2a::error_code::TASK_NOT_FOUND,
            Code::Busy | Code::Unavailable => a2a::error_code::INTERNAL_ERROR,
            Code::Forbidden | Code::Unauthorized => a2a::error_code::INVALID_REQUEST,
            Code::Invalid | Code::Conflict | Code::TooLarge => a2a::error_code::INVALID_PARAMS,
        };
        Self::new(code, message)
    }
}

fn read<T: DeserializeOwned>(params: Option<Value>) -> Result<T, A2AError> {
    serde_json::from_value(params.unwrap_or_default()).map_err(translate::invalid)
}

/// One swarm, for one caller.
struct SwarmAgent {
    server: Arc<Server>,
    served: Arc<Served>,
    caller: Caller,
}

impl SwarmAgent {
    async fn answer(
        self,
        JsonRpcRequest { id, method, params, .. }: JsonRpcRequest,
    ) -> Result<Response, A2AError> {
        let result = match method.as_str() {
            methods::SEND_MESSAGE => {
                let SendMessageRequest { message, configuration, .. } = read(params)?;
                let is_hasty = configuration.and_then(|wish| wish.return_immediately) == Some(true);
                let patience = if is_hasty { Duration::ZERO } else { Duration::MAX };
                let run = self.take(message).await?;
                value::json(SendMessageResponse::Task(self.task(&run, patience).await?))
            }
            methods::SEND_STREAMING_MESSAGE => {
                let run = self.take(read::<SendMessageRequest>(params)?.message).await?;
                let first = self.task(&run, Duration::ZERO).await?;
                return Ok(self.stream(id, run, first));
            }
            methods::SUBSCRIBE_TO_TASK => {
                let run = self.named(params).await?;
                let first = self.task(&run, Duration::ZERO).await?;
                if first.status.state.is_terminal() {
                    return Err(A2AError::unsupported_operation("the task has ended; use GetTask"));
                }
                return Ok(self.stream(id, run, first));
            }
            methods::GET_TASK => {
                value::json(self.task(&self.named(params).await?, Duration::ZERO).await?)
            }
            methods::CANCEL_TASK => value::json(self.cancel(&self.named(params).await?).await?),
            methods::LIST_TASKS => {
                return Err(A2AError::unsupported_operation("GET /v1/runs lists the runs"));
            }
            methods::GET_EXTENDED_AGENT_CARD => {
                return Err(A2AError::unsupported_operation("there is one card"));
            }
            other if methods::is_valid(other) => {
                return Err(A2AError::push_notification_not_supported());
            }
            other => return Err(A2AError::method_not_found(other)),
        };
        Ok(Json(JsonRpcResponse::success(id, result)).into_response())
    }

    async fn named(&self, params: Option<Value>) -> Result<RunId, A2AError> {
        Ok(self.server.visible_run(&self.caller, &read::<GetTaskRequest>(params)?.id).await?)
    }

    async fn task(&self, id: &RunId, patience: Duration) -> Result<Task, A2AError> {
        let (run, report) = self.server.settled(id, patience).await?;
        Ok(translate::task(&run, report))
    }

    /// A message starts a run, or answers the question of the task that it names.
    async fn take(&self, message: a2a::Message) -> Result<RunId, A2AError> {
        let Some(task) = &message.task_id else {
            let request = translate::submission(&self.served, &self.caller, message)?;
            let id = request.id.clone();
            self.server.submit(&self.caller, &self.served, request).await?;
            return Ok(id);
        };
        let id = self.server.visible_run(&self.caller, task).await?;
        // A message that comes again must not answer the question after the one that it was for.
        let (store, space) = (self.server.store(), &self.served.swarm().name);
        let name = format!("a2a/{}", value::digest((&id, &message.message_id)));
        if store.recall(space, &name).await.map_err(Problem::from)?.is_some() {
            return Ok(id);
        }
        if self.task(&id, Duration::ZERO).await?.status.state.is_terminal() {
            let why = "the task has ended, and takes no message";
            return Err(A2AError::unsupported_operation(why));
        }
        self.caller.require(&[Role::Approve])?;
        self.server.answer(&self.caller, &id, translate::reply(&message)?).await?;
        store.keep(space, &name, Default::default(), None).await.map_err(Problem::from)?;
        Ok(id)
    }

    async fn cancel(&self, id: &RunId) -> Result<Task, A2AError> {
        if !self.caller.owns(id) {
            self.caller.require(&[Role::Admin])?;
        }
        self.server.cancel(id).await.map_err(|problem| match problem.code {
            Code::Conflict => A2AError::task_not_cancelable(id.as_str()),
            _ => problem.into(),
        })?;
        let ending = async {
            let mut follower = self.server.runs().follow(id, |_, _| {}).await?;
            while !follower.run().status().is_final() {
                follower.next(|_, _| {}).await?;
            }
            Ok::<_, Problem>(())
        };
        tokio::time::timeout(CANCELLING, ending).await.unwrap_or(Ok(()))?;
        self.task(id, Duration::ZERO).await
    }

    /// The task as it is, and then what it comes to.
    fn stream(self, id: JsonRpcId, run: RunId, first: Task) -> Response {
        let is_over = first.status.state.is_terminal();
        let rest = async move {
            match self.task(&run, Duration::MAX).await {
                Ok(_) if is_over => Vec::new(),
                Ok(last) => translate::updates(last).into_iter().map(Ok).collect(),
                Err(why) => vec![Err(why)],
            }
        };
        let event = move |item: Result<StreamResponse, A2AError>| {
            let response = match item {
                Ok(update) => JsonRpcResponse::success(id.clone(), value::json(update)),
                Err(why) => JsonRpcResponse::error(id.clone(), why.into()),
            };
            Ok::<_, Infallible>(Event::default().data(value::json(response).to_string()))
        };
        let items = stream::iter([Ok(StreamResponse::Task(first))])
            .chain(stream::once(rest).flat_map(stream::iter));
        Sse::new(items.map(event)).keep_alive(KeepAlive::default()).into_response()
    }
}
