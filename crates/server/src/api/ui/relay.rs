//! What the page may ask of the relay, as the human. It can call no other method.

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use serde_json::Value;
use skep_store::Role;

use crate::Server;
use crate::api::State;
use crate::api::error::{Code, JsonResult, Problem};
use crate::api::guard::Caller;

/// Makes a request as the human, who is at a terminal if the flag is set. It may block.
pub type RelayAccess = fn(RelayRequest, bool) -> Result<Value, String>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RelayRequest {
    /// Counts what is `waiting` for the human, and the `unread` messages.
    Count,
    /// Gives the requests that await the human's reply, and a page of the held messages.
    Waiting {
        skip_holds: usize,
    },
    /// Gives the agents, who wrote to whom, and the page of the inbox that follows the delivery `after`.
    Look {
        after: u64,
    },
    Send {
        to: String,
        body: String,
    },
    Reply {
        id: String,
        body: String,
    },
    Read {
        seq: u64,
    },
    Release {
        id: String,
        redacted: bool,
    },
    Refuse {
        id: String,
        reason: String,
    },
}

impl Server {
    pub(super) async fn ask_relay(
        &self,
        caller: &Caller,
        request: RelayRequest,
    ) -> Result<Value, Problem> {
        caller.require(&[Role::Admin])?;
        let (access, is_at_terminal) = (self.settings.relay_access, caller.is_at_terminal());
        let done = tokio::task::spawn_blocking(move || access(request, is_at_terminal)).await;
        let answer = done.map_err(|why| Code::Unavailable.because(why))?;
        answer.map_err(|why| Code::Conflict.because(why))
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
    Json(request): Json<RelayRequest>,
) -> JsonResult<Value> {
    server.ask_relay(&caller, request).await.map(Json)
}
