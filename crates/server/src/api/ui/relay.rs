//! The human's desk on the relay. The page can ask for these errands, and for no other method.

use axum::extract::Query;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::Value;
use skep_store::Role;

use super::Answer;
use crate::Server;
use crate::api::State;
use crate::api::error::{Code, Problem};
use crate::api::guard::Caller;

/// Runs an errand as the human, who is at a terminal if the flag is set. It may block.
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
    pub(super) async fn at_desk(
        &self,
        caller: &Caller,
        relay_request: RelayRequest,
    ) -> Result<Value, Problem> {
        caller.require(&[Role::Admin])?;
        let (relay_access, is_at_terminal) = (self.settings.relay_access, caller.is_at_terminal());
        let done =
            tokio::task::spawn_blocking(move || relay_access(relay_request, is_at_terminal)).await;
        done.map_err(|why| Code::Unavailable.because(why))?
            .map_err(|why| Code::Conflict.because(why))
    }
}

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    after: u64,
}

pub(super) async fn look(
    server: State,
    caller: Extension<Caller>,
    Query(Paging { after }): Query<Paging>,
) -> Answer<Value> {
    server.at_desk(&caller, RelayRequest::Look { after }).await.map(Json)
}

pub(super) async fn act(
    server: State,
    caller: Extension<Caller>,
    Json(relay_request): Json<RelayRequest>,
) -> Answer<Value> {
    server.at_desk(&caller, relay_request).await.map(Json)
}
