//! How a request is refused: always as `{code, message}`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use skep_agents::lock;
use skep_protocol::{Failure, Refusal};
use utoipa::ToSchema;

const SPELL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    TooLarge,
    /// Try again after `Retry-After`.
    Busy,
    /// The store, or a service behind the server, has failed.
    Unavailable,
}

#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    pub(super) code: Code,
    pub(super) message: String,
}

pub(super) type JsonResult<T> = Result<Json<T>, Problem>;

impl Code {
    pub(super) fn because(self, message: impl ToString) -> Problem {
        Problem { code: self, message: message.to_string() }
    }
}

impl Problem {
    pub(super) fn invalid(why: impl ToString) -> Self {
        Code::Invalid.because(why)
    }

    /// Says that there is no `what` called `name`, and offers the nearest of the `known` names.
    pub(super) fn unknown(what: &str, name: &str, known: impl Iterator<Item: AsRef<str>>) -> Self {
        Code::NotFound.because(skep_swarm::unknown(what, name, known))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        match self.code {
            Code::Invalid => (StatusCode::UNPROCESSABLE_ENTITY, Json(self)).into_response(),
            Code::Unauthorized => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], Json(self))
                    .into_response()
            }
            Code::Forbidden => (StatusCode::FORBIDDEN, Json(self)).into_response(),
            Code::NotFound => (StatusCode::NOT_FOUND, Json(self)).into_response(),
            Code::Conflict => (StatusCode::CONFLICT, Json(self)).into_response(),
            Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Json(self)).into_response(),
            Code::Busy => {
                (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], Json(self)).into_response()
            }
            Code::Unavailable => {
                let outage = Extension(Outage(self.message.clone()));
                (StatusCode::SERVICE_UNAVAILABLE, outage, Json(self)).into_response()
            }
        }
    }
}

/// Marks a response whose cause the operator has to know of.
#[derive(Clone)]
struct Outage(String);

/// Logs why requests fail for no fault of their own, once for each spell of one cause.
#[derive(Clone, Default)]
pub(super) struct OutageLog(Arc<Mutex<Option<(String, Instant)>>>);

impl OutageLog {
    pub(super) async fn note(State(this): State<Self>, response: Response) -> Response {
        if let Some(Outage(cause)) = response.extensions().get() {
            let mut latest = lock(&this.0);
            let is_recent = |(said, at): &(String, Instant)| said == cause && at.elapsed() < SPELL;
            if !latest.as_ref().is_some_and(is_recent) {
                tracing::error!("a request has failed: {cause}");
                *latest = Some((cause.clone(), Instant::now()));
            }
        }
        response
    }
}

/// Puts axum's own refusals, which are plain text, in the same form.
pub(super) async fn as_problem(mut response: Response) -> Response {
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if !response.status().is_client_error() || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let said = axum::body::to_bytes(body, 64 << 10).await.unwrap_or_default();
    let problem = match head.status {
        StatusCode::NOT_FOUND => {
            Code::NotFound.because("there is no such route; /v1/openapi.json lists them")
        }
        StatusCode::METHOD_NOT_ALLOWED => Problem::invalid("this route does not take that method"),
        StatusCode::PAYLOAD_TOO_LARGE => Code::TooLarge.because("a request is at most 16 MiB"),
        _ => Code::Invalid.because(String::from_utf8_lossy(&said)),
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head, Json(problem)).into_response()
}

pub(super) fn no_such_run(id: &str) -> Problem {
    Code::NotFound.because(format!("there is no run `{id}`"))
}

impl From<skep_store::Error> for Problem {
    fn from(error: skep_store::Error) -> Self {
        match &error {
            skep_store::Error::NoSuchRun(id) => no_such_run(id.as_str()),
            skep_store::Error::QueueFull { .. } => Code::Busy.because(error),
            skep_store::Error::OtherData { .. } => Code::Conflict.because(error),
            _ => Code::Unavailable.because(error),
        }
    }
}

impl From<skep_engine::Error> for Problem {
    fn from(error: skep_engine::Error) -> Self {
        match error {
            skep_engine::Error::Store(error) => error.into(),
            skep_engine::Error::AlreadyAnswered | skep_engine::Error::Unset { .. } => {
                Code::Conflict.because(error)
            }
            skep_engine::Error::Refused(refusal) => refusal.into(),
            skep_engine::Error::Fork(_) | skep_engine::Error::Unpriced(_) => {
                Code::Invalid.because(error)
            }
            _ => Code::Unavailable.because(error),
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        if failure.retryable { Code::Unavailable } else { Code::Invalid }.because(failure)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            skep_protocol::Code::Conflict => Code::Conflict,
            skep_protocol::Code::TooLarge => Code::TooLarge,

            _ => Code::Invalid,
        }
        .because(refusal)
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        match problem.code {
            Code::Conflict => skep_protocol::Code::Conflict,
            Code::Busy => skep_protocol::Code::Busy,
            Code::TooLarge => skep_protocol::Code::TooLarge,
            Code::Unavailable => skep_protocol::Code::Failed,
            _ => skep_protocol::Code::Invalid,
        }
        .because(problem.message)
    }
}
