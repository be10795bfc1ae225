//! The HTTP client under a session. rmcp's own parses a JSON response itself, which would round a
//! long number, so a tool's call is posted here. All else is left to rmcp's.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use skep_protocol::value::MAX_LINE_BYTES;
use skep_protocol::{json, value};
use sse_stream::{Sse, SseStream};

use crate::Mask;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Outcome<T> = Result<T, StreamableHttpError<reqwest::Error>>;

const TOO_LONG: &str = "its answer is too long for a value of at most 16 MiB";

#[derive(Clone)]
pub(super) struct HttpTransport {
    pub(super) http: reqwest::Client,
    pub(super) mask: Arc<Mask>,
}

impl StreamableHttpClient for HttpTransport {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        let is_call = matches!(&message, ClientJsonRpcMessage::Request(sent)
            if matches!(sent.request, ClientRequest::CallToolRequest(_)));
        if !is_call {
            let mut limits = StreamableHttpResponseLimits::default();
            limits.max_sse_event_size = MAX_LINE_BYTES;
            limits.max_json_response_size = MAX_LINE_BYTES;
            let http = &self.http;
            return http
                .post_message_with_response_limits(uri, message, session, token, headers, limits)
                .await;
        }
        let mut request = (self.http.post(&*uri))
            .headers(headers.into_iter().collect())
            .header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"))
            .header(CONTENT_TYPE, JSON_MIME_TYPE)
            .body(value::json(message).to_string());
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(session) = &session {
            request = request.header(HEADER_SESSION_ID, &**session);
        }
        match request.send().await? {
            gone if gone.status() == StatusCode::NOT_FOUND && session.is_some() => {
                Err(StreamableHttpError::SessionExpired)
            }
            response => self.read(response).await,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.http.delete_session(uri, session, token, headers).await
    }

    /// A call's result may come here, after its own stream broke off.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<Events> {
        let (http, most) = (&self.http, MAX_LINE_BYTES);
        let events =
            http.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, most);
        Ok(events.await?.map_ok(keep_digits).boxed())
    }
}

impl HttpTransport {
    async fn read(&self, mut response: Response) -> Outcome<StreamableHttpPostResponse> {
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (status, session) = (response.status(), header(HEADER_SESSION_ID));
        let kind = header(CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase();
        if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && kind.starts_with(EVENT_STREAM_MIME_TYPE) {
            return Ok(StreamableHttpPostResponse::Sse(events(response), session));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_LINE_BYTES {
                return Err(StreamableHttpError::UnexpectedServerResponse(TOO_LONG.into()));
            }
        }
        // A refusal that names no request would leave the call waiting.
        let is_answer = |message: &ServerJsonRpcMessage| match message {
            ServerJsonRpcMessage::Error(refusal) => refusal.id.is_some(),
            ServerJsonRpcMessage::Response(_) => status.is_success(),
            _ => false,
        };
        match json::read(&body).ok().filter(is_answer) {
            Some(answer) => Ok(StreamableHttpPostResponse::Json(answer, session)),
            None => {
                let said = format!("HTTP {status}: {}", self.mask.excerpt(&body));
                Err(StreamableHttpError::UnexpectedServerResponse(said.into()))
            }
        }
    }
}

/// The events in a response. The stream fails if too much comes without one.
fn events(response: Response) -> Events {
    let pending = Arc::new(AtomicUsize::new(0));
    let chunks =
        stream::try_unfold((response, pending.clone()), async |(mut response, pending)| {
            let Some(chunk) = response.chunk().await.map_err(io::Error::other)? else {
                return Ok(None);
            };
            if pending.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_LINE_BYTES {
                return Err(io::Error::other(TOO_LONG));
            }
            Ok(Some((chunk, (response, pending))))
        });
    let events = SseStream::from_bytes_stream(chunks);
    events.inspect(move |_| pending.store(0, Ordering::Relaxed)).map_ok(keep_digits).boxed()
}

fn keep_digits(event: Sse) -> Sse {
    let quote = |data: String| {
        String::from_utf8_lossy(&json::quote_long_numbers(data.as_bytes())).into_owned()
    };
    Sse { data: event.data.map(quote), ..event }
}
