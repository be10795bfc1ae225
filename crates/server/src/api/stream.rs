//! What a run's agents say and call, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Path;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use skep_engine::{Happening, Transcript};
use skep_protocol::value;
use skep_store::{Role, RunId};

use super::State;
use super::error::Problem;
use super::guard::Caller;
use crate::Server;

fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).data(value::json(data).to_string())
}

/// One client's place in a run.
struct Reader {
    server: Arc<Server>,
    transcript: Transcript,
    /// Without it, the client has only started the run, and is not shown what tools were given or gave back.
    may_read: bool,
    was_waiting: bool,
}

impl Reader {
    fn shown(&self, happening: Happening) -> Option<Happening> {
        match happening {
            Happening::Prompt { .. } => None,
            _ if self.may_read => Some(happening),
            Happening::ToolResult { .. } | Happening::Steer { .. } | Happening::Note { .. } => None,
            Happening::Tool { task, call, tool, .. } => {
                Some(Happening::Tool { task, call, tool, args: Default::default() })
            }
            _ => Some(happening),
        }
    }

    /// Waits for the next events, and says whether more will follow.
    async fn next(&mut self) -> Result<(Vec<Event>, bool), Problem> {
        let happenings = self.transcript.next().await?;
        let shown = happenings.into_iter().filter_map(|happening| self.shown(happening));
        let mut events =
            Vec::from_iter(shown.map(|happening| event((&happening).into(), happening)));
        let run = self.transcript.run();
        let is_waiting = self.server.waits_beyond(run, Some(Timestamp::now())).await?;
        let begins_to_wait = !std::mem::replace(&mut self.was_waiting, is_waiting) && is_waiting;
        let has_ended = run.status().is_final();
        if has_ended || begins_to_wait {
            events.push(event(
                if has_ended { "end" } else { "waiting" },
                self.server.current_report(run).await?,
            ));
        }
        Ok((events, !has_ended))
    }
}

pub(super) async fn open(
    server: Arc<Server>,
    caller: &Caller,
    id: &RunId,
) -> Result<Response, Problem> {
    let (transcript, stopping) =
        (server.runs().transcript(id).await?, server.stopping.clone().cancelled_owned());
    let reader = Reader {
        server,
        transcript,
        may_read: caller.require(&[Role::Read]).is_ok(),
        was_waiting: false,
    };
    let pages = stream::unfold(Some(reader), async |reader| {
        let mut reader = reader?;
        let (events, goes_on) =
            reader.next().await.unwrap_or_else(|problem| (vec![event("error", problem)], false));
        Some((events, goes_on.then_some(reader)))
    });
    let first = stream::iter([event("run", serde_json::json!({ "run": id }))]);
    let events =
        first.chain(pages.flat_map(stream::iter)).map(Ok::<_, Infallible>).take_until(stopping);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// What the run's agents say and call, from its start: `run`, `delta`, `tool`, `tool_result`, `progress`, `steer`, `note`, `cost`, `question`, `waiting` and `end`. Role: read.
#[utoipa::path(get, path = "/v1/runs/{id}/stream", operation_id = "stream_run", responses((status = OK, content_type = "text/event-stream")))]
pub(super) async fn follow(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    let run = server.run_for(&caller, Role::Read, &id).await?;
    open(server.0, &caller, &run.id).await
}
