//! `/v1/workers`: where remote workers join.

use std::future::ready;
use std::io;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use axum::{Extension, Json};
use futures::{SinkExt, StreamExt, stream};
use serde::Serialize;
use skep_agents::{Applicant, Joined, Post, Wire};
use skep_protocol::fabric::Manifest;
use skep_protocol::value::MAX_LINE_BYTES;
use skep_protocol::{Refusal, text};
use skep_store::Role;
use tokio::time::sleep;
use utoipa::ToSchema;

use super::State;
use super::error::{Code, Problem};
use super::guard::Caller;
use crate::Server;

const MAX_WORKERS: usize = 1000;
/// How often a worker's token and its agents' declarations are looked at again.
const RECHECK: Duration = Duration::from_secs(1);
/// The library clears this much for every read, and its own default is 128 KiB.
const READ_BUFFER: usize = 16 << 10;

/// `id`, `tags`, `serves`, `running` and `concurrency`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Worker(Joined);

/// The remote workers that have joined. Role: read.
#[utoipa::path(get, path = "/v1/workers", operation_id = "list_workers", responses((status = OK, body = [Worker])))]
pub(super) async fn list(
    server: State,
    caller: Extension<Caller>,
) -> Result<Json<Vec<Worker>>, Problem> {
    caller.require(&[Role::Read])?;
    Ok(Json(server.dispatcher.host.fabric.workers().into_iter().map(Worker).collect()))
}

/// A WebSocket with one message of stable-context/1 in each frame. Role: worker.
#[utoipa::path(get, path = "/v1/workers/connect", operation_id = "join", responses((status = SWITCHING_PROTOCOLS)))]
pub(super) async fn connect(
    server: State,
    caller: Extension<Caller>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    caller.require(&[Role::Worker])?;
    if server.workers.len() >= MAX_WORKERS {
        return Err(Code::Busy.because(format!("a server has up to {MAX_WORKERS} workers")));
    }
    let place = server.workers.token();
    let upgrade = upgrade.max_message_size(MAX_LINE_BYTES).max_frame_size(MAX_LINE_BYTES);
    Ok(upgrade.read_buffer_size(READ_BUFFER).on_upgrade(async move |socket| {
        if let Err(why) = server.employ(&caller, wire(socket)).await {
            server.log(&text::one_line(&why, 500));
        }
        drop(place);
    }))
}

fn wire(socket: WebSocket) -> Wire {
    let (outgoing, incoming) = socket.split();
    let frame = |line: Bytes| ready(line.try_into().map(Message::Text).map_err(io::Error::other));
    let line = |frame: Result<Message, axum::Error>| {
        ready(match frame {
            Ok(data @ (Message::Text(_) | Message::Binary(_))) => Some(Ok(data.into_data())),
            Ok(_) => None,
            Err(_) => {
                Some(Err("lost its connection, or sent a frame too long for a value of 16 MiB"))
            }
        })
    };
    Wire {
        incoming: Box::pin(incoming.filter_map(line)),
        outgoing: Box::pin(outgoing.sink_map_err(io::Error::other).with(frame)),
    }
}

impl Server {
    /// A worker declares nothing: it only fills what a swarm has declared and its token names.
    fn posts(&self, caller: &Caller, worker: &Manifest) -> Result<Vec<Post>, Refusal> {
        let swarms = self.swarms();
        let posts =
            swarms.iter().flat_map(|it| it.roster.posts(worker, |agent| caller.may_fill(agent)));
        Some(Vec::from_iter(posts)).filter(|posts| !posts.is_empty()).ok_or_else(|| {
            skep_protocol::Code::Forbidden.because(format!(
                "no `remote` agent that the token `{}` is for has the name `{}`, or asks for this \
                 worker's tags",
                caller.name, worker.name
            ))
        })
    }

    async fn employ(&self, caller: &Caller, wire: Wire) -> Result<(), String> {
        let refused = |why: &Refusal| format!("a worker was refused: {why}");
        let applicant = Applicant::hear(wire).await.map_err(|why| refused(&why))?;
        let manifest = applicant.manifest.clone();
        let posts = match self.posts(caller, &manifest) {
            Ok(posts) => posts,
            Err(refusal) => {
                applicant.refuse(refusal.clone()).await;
                return Err(refused(&refusal));
            }
        };
        let recheck = async |()| {
            sleep(RECHECK).await;
            let is_valid = !caller.has_lapsed(self).await;
            Some((self.posts(caller, &manifest).ok().filter(|_| is_valid)?, ()))
        };
        let changes = stream::unfold((), recheck).take_until(self.stopping.cancelled());
        self.log(&format!("a worker `{}` has joined", text::one_line(manifest.name.as_str(), 100)));
        let ending = applicant.employ(&self.dispatcher.host.fabric, posts, changes).await;
        ending.map_err(|failure| failure.message)
    }
}
