//! Tells a run's page when there is something new to load.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use skep_store::{Role, Topic};
use tokio::time::{Instant, sleep_until};

use crate::api::State;
use crate::api::error::JsonResult;
use crate::api::guard::Caller;

/// The page gives up on a request after 20 s.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
pub(super) struct Seen {
    seen: Option<String>,
}

/// Gives a text that changes whenever the run's page would. It waits while that is the one `seen`.
pub(super) async fn next(
    server: State,
    caller: Caller,
    Path(id): Path<String>,
    Query(Seen { seen }): Query<Seen>,
) -> JsonResult<String> {
    let (id, store) = (server.run_for(&caller, Role::Read, &id).await?.id, server.store());
    let (mut changes, deadline) = (server.runs().changes(&id), Instant::now() + LONGEST_WAIT);
    // An answer closes its question on the page, even if no process is there to journal it.
    let mut notes = store.watch(Topic::Notes(id.clone()));
    loop {
        let info = store.run(&id).await?;
        let lines = server.watch(&info, |_, board| board.lines).await?;
        let (noted, has_owner) = (store.notes(&id, 0).await?.len(), server.has_owner(&info).await?);
        let revision = format!("{lines}.{noted}.{}.{has_owner}", info.status);
        if seen.as_ref() != Some(&revision) {
            return Ok(Json(revision));
        }
        tokio::select! {
            () = changes.changed() => {}
            () = notes.changed() => {}
            () = sleep_until(deadline) => return Ok(Json(revision)),
            () = server.stopping.cancelled() => return Ok(Json(revision)),
        }
    }
}
