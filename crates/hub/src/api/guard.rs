//! Who gets to the broker. A stranger costs a hash and a lookup in memory, and only so many a minute.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, Request};
use axum::http::header::{
    AUTHORIZATION, AsHeaderName, HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use skep_protocol::scp::{Code, Refusal};
use skep_protocol::value::{self, sha256};
use skep_relay::{Door, Rejection};

use super::Api;
use crate::switchboard::BrokerConnection;

const PER_ADDRESS: u32 = 120;
const ADDRESSES: usize = 10_000;
const MINUTE: Duration = Duration::from_secs(60);
const BODY_TIME: Duration = Duration::from_secs(30);

/// A request that is turned away, or refused.
pub(super) struct Problem {
    status: StatusCode,
    error: String,
    message: String,
    retry_after: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: impl ToString, message: impl ToString) -> Self {
        Self { status, error: error.to_string(), message: message.to_string(), retry_after: None }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let pause = self.retry_after.map(|seconds| [(RETRY_AFTER, seconds)]);
        let body = Json(json!({ "error": self.error, "message": self.message }));
        (self.status, challenge, pause, body).into_response()
    }
}

impl From<Rejection> for Problem {
    fn from(why: Rejection) -> Self {
        let (status, message) = match why {
            Rejection::Invalid => {
                (StatusCode::UNAUTHORIZED, "the hub does not take this credential here")
            }
            Rejection::Revoked => (StatusCode::UNAUTHORIZED, "the credential has been revoked"),
            Rejection::Expired => (StatusCode::UNAUTHORIZED, "the credential has expired"),
            Rejection::Busy => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the hub has as many connections as its limit `sockets`",
            ),
        };
        Self::new(status, why, message)
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { message, detail }: Refusal) -> Self {
        let status = match detail.code {
            Code::Unauthorized => StatusCode::FORBIDDEN,
            Code::NotFound | Code::MethodNotFound => StatusCode::NOT_FOUND,
            Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        let error = detail.ruling.get("error").map_or(detail.code.to_string(), value::as_text);
        Self { status, error, message, retry_after: detail.retry_after }
    }
}

/// When this minute began, and how many requests without a credential each address has made in it.
#[derive(Default)]
pub(super) struct Strangers(Mutex<(Option<Instant>, HashMap<IpAddr, u32>)>);

impl Strangers {
    pub(super) fn count(&self, request: &Parts) -> Result<(), Problem> {
        let peer = request.extensions.get::<ConnectInfo<SocketAddr>>();
        let from = peer.map(|peer| peer.ip().to_canonical());
        // One host has a whole /64.
        let from = match from.unwrap_or(Ipv6Addr::UNSPECIFIED.into()) {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64).into(),
            address => address,
        };
        let (began, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if began.is_none_or(|began| began.elapsed() >= MINUTE) {
            (*began, *counts) = (Some(Instant::now()), HashMap::new());
        }
        let count = (counts.len() < ADDRESSES).then(|| counts.entry(from).or_default());
        if let Some(count) = count.filter(|count| **count < PER_ADDRESS) {
            *count += 1;
            return Ok(());
        }
        let why = "too many requests without a valid credential";
        let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, "stranger", why);
        Err(Problem { retry_after: Some(MINUTE.as_secs()), ..problem })
    }
}

pub(super) fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// No credential is a cookie, so another site gains nothing by asking. MCP wants this all the same.
pub(super) async fn same_origin(request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let origin = header(headers, ORIGIN)
        .map(|origin| origin.split_once("://").map(|(_, authority)| authority));
    let named = [
        request.uri().authority().map(|authority| authority.as_str()),
        header(headers, HOST),
        header(headers, "x-forwarded-host"),
    ];
    if origin.is_some_and(|origin| origin.is_none() || !named.contains(&origin)) {
        let why = "a page of another origin may not call this hub";
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", why));
    }
    Ok(next.run(request).await)
}

impl Api {
    /// Decides whether a request may come in, before its body is read.
    pub(super) async fn admit(
        &self,
        request: &Parts,
        door: fn(String) -> Door,
    ) -> Result<BrokerConnection, Problem> {
        let given =
            header(&request.headers, AUTHORIZATION).and_then(|header| header.split_once(' '));
        let secret = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, secret)| secret.trim());
        let hash = secret.filter(|secret| secret.len() <= 128).map(sha256);
        let problem = match (hash.filter(|hash| self.exchange.knows(hash)), secret) {
            (Some(hash), _) => match self.exchange.open(door(hash)).await {
                Err(why) if why != Rejection::Busy => why.into(),
                opened => return Ok(opened?),
            },
            (None, Some(_)) => Rejection::Invalid.into(),
            (None, None) => {
                let why = "send `Authorization: Bearer CREDENTIAL`";
                Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", why)
            }
        };
        self.strangers.count(request).and(Err(problem))
    }
}

pub(super) async fn read(body: Body, most: usize) -> Result<Bytes, Problem> {
    let why = "a body is complete within 30 s";
    let read = tokio::time::timeout(BODY_TIME, to_bytes(body, most)).await;
    let read =
        read.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, Code::InvalidParams, why))?;
    let why = || format!("a request has at most {most} bytes");
    read.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, Code::TooLarge, why()))
}
