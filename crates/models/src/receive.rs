//! Takes a response in, as a stream of events or as one body, within the limits of size and silence.

use std::time::Duration;

use futures::StreamExt;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use skep_protocol::text::{self, root_cause};
use skep_protocol::{Failure, json};
use skep_swarm::Period;
use tokio::time::timeout;

use crate::error::Kind;
use crate::stray::ThinkingFilter;
use crate::wire::{Draft, Flow, Reader};
use crate::{Listener, ModelError, Notice, Wire, refusal};

/// The longest replies have 128,000 tokens, and a stream spends some 300 bytes on each.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// A response whose status is a success.
pub(crate) struct Incoming {
    response: Response,
    idle: Duration,
    bytes: usize,
}

fn silence(idle: Duration) -> String {
    format!("it sent nothing for {} (`idle`)", Period(idle))
}

impl Incoming {
    pub(crate) async fn send(request: RequestBuilder, idle: Duration) -> Result<Self, ModelError> {
        let unreachable = |why| ModelError::passing(Kind::Unreachable, why);
        let response =
            timeout(idle, request.send()).await.map_err(|_| unreachable(silence(idle)))?.map_err(
                |why| unreachable(format!("cannot reach it: {}", root_cause(&why.without_url()))),
            )?;
        let mut incoming = Self { response, idle, bytes: 0 };
        if incoming.response.status().is_success() {
            return Ok(incoming);
        }
        let body = incoming.body().await.unwrap_or_default();
        Err(refusal::of_status(incoming.response.status(), incoming.response.headers(), &body))
    }

    async fn chunk(&mut self) -> Result<Option<Vec<u8>>, ModelError> {
        let chunk = timeout(self.idle, self.response.chunk())
            .await
            .map_err(|_| ModelError::broken_off(silence(self.idle)))?
            .map_err(|why| ModelError::broken_off(root_cause(&why.without_url())))?;
        self.bytes += chunk.as_ref().map_or(0, |chunk| chunk.len());
        if self.bytes > MAX_RESPONSE_BYTES {
            return Err(Failure::lasting("its answer is longer than the limit of 64 MiB").into());
        }
        Ok(chunk.map(Into::into))
    }

    pub(crate) async fn body(&mut self) -> Result<Vec<u8>, ModelError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend(chunk);
        }
        Ok(body)
    }

    /// Some servers ignore `stream`, and send the whole reply as one body.
    pub(crate) async fn reply(
        mut self,
        wire: Wire,
        listener: &impl Listener,
    ) -> Result<Draft, ModelError> {
        let mut reader = wire.reader();
        let kind = self.response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream")) {
            let read = self.read_events(wire, &mut *reader, listener).await;
            let draft = reader.finish();
            // What had been counted by then is paid for.
            read.map_err(|error| {
                error.after(draft.as_ref().map(|draft| draft.tokens).unwrap_or_default())
            })?;
            return draft.ok_or_else(|| ModelError::broken_off("the stream was empty"));
        }
        let body = self.body().await?;
        let excerpt = || ModelError::not_a_reply(text::head(&String::from_utf8_lossy(&body), 500));
        let pieces = match json::read(&body).map_err(|_| excerpt())? {
            Value::Array(pieces) => pieces,
            whole => vec![whole],
        };
        for piece in pieces {
            take(&mut *reader, piece)?;
        }
        reader.finish().ok_or_else(excerpt)
    }

    async fn read_events(
        self,
        wire: Wire,
        reader: &mut dyn Reader,
        listener: &impl Listener,
    ) -> Result<(), ModelError> {
        let mut thinking = ThinkingFilter::default();
        let chunks = futures::stream::try_unfold(self, async |mut incoming| {
            Ok::<_, ModelError>(incoming.chunk().await?.map(|chunk| (chunk, incoming)))
        });
        let mut events = std::pin::pin!(crate::http::events(chunks));
        while let Some(event) = events.next().await {
            let event = event.map_err(|why| match &why {
                sse_stream::Error::Body(cause) if let Some(own) = cause.downcast_ref() => {
                    ModelError::clone(own)
                }
                other => ModelError::broken_off(other),
            })?;
            let piece = match event.data.as_deref().map(str::trim) {
                None | Some("") => continue,
                Some("[DONE]") => break,
                Some(data) => {
                    json::read(data).map_err(|_| ModelError::broken_off(text::head(data, 500)))?
                }
            };
            if let Some(text) = thinking.pass(wire.text_in(&piece)) {
                listener.hear(Notice::Text(text)).await;
            }
            if take(reader, piece)? == Flow::End {
                break;
            }
        }
        Ok(())
    }
}

/// Every wire has its errors in `error`.
pub(crate) fn check(piece: &Value) -> Result<(), ModelError> {
    match &piece["error"] {
        Value::Null => Ok(()),
        error => Err(refusal::of_error(error)),
    }
}

fn take(reader: &mut dyn Reader, piece: Value) -> Result<Flow, ModelError> {
    check(&piece)?;
    reader.take(piece)
}
