//! `/v1/workers`: where remote workers join.

use std::future::ready;
use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use futures::{SinkExt, StreamExt, stream};
use serde::Serialize;
use skep_agents::{Applicant, Joined, Post, Wire};
use skep_protocol::fabric::Manifest;
use skep_protocol::value::MAX_LINE_BYTES;
use skep_protocol::{Refusal, text};
use skep_store::Role;
use skep_swarm::{Agent, AgentKind};
use tokio::time::sleep;
use tokio_tungstenite::tungstenite;
use utoipa::ToSchema;

use super::State;
use super::error::{Code, JsonResult, Problem};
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

/// The remote workers that have joined, at any node. Role: read.
#[utoipa::path(get, path = "/v1/workers", operation_id = "list_workers", responses((status = OK, body = [Worker])))]
pub(super) async fn list(server: State, caller: Caller) -> JsonResult<Vec<Worker>> {
    caller.require(&[Role::Read])?;
    Ok(Json(server.host().fabric.workers().into_iter().map(Worker).collect()))
}

/// A WebSocket with one message of stable-context/1 in each frame. Role: worker.
#[utoipa::path(get, path = "/v1/workers/connect", operation_id = "join", responses((status = SWITCHING_PROTOCOLS)))]
pub(super) async fn connect(
    server: State,
    caller: Caller,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    caller.require(&[Role::Worker])?;
    if !server.serves() {
        return Err(Code::Forbidden.because("this is `skep ui`; workers join `skep serve`"));
    }
    if server.workers.len() >= MAX_WORKERS {
        return Err(Code::Busy.because(format!("a server has up to {MAX_WORKERS} workers")));
    }
    let place = server.workers.token();
    let upgrade = upgrade.max_message_size(MAX_LINE_BYTES).max_frame_size(MAX_LINE_BYTES);
    Ok(upgrade.read_buffer_size(READ_BUFFER).on_upgrade(async move |socket| {
        if let Err(why) = server.employ(&caller, wire(socket)).await {
            tracing::warn!("{}", text::one_line(&format!("a worker was refused: {why}"), 500));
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
            Err(why) => Some(Err(match why.into_inner().downcast_ref() {
                Some(tungstenite::Error::Capacity(_)) => {
                    "sent a frame too long for a value of at most 16 MiB"
                }
                _ => "lost its connection",
            })),
        })
    };
    Wire {
        incoming: Box::pin(incoming.filter_map(line)),
        outgoing: Box::pin(outgoing.sink_map_err(io::Error::other).with(frame)),
    }
}

impl Server {
    /// A worker declares nothing: it only fills what a swarm has declared and its token names.
    /// An agent that an edit has removed counts for as long as runs of the older file go on.
    fn posts(&self, caller: &Caller, worker: &Manifest) -> Vec<Post> {
        let mut posts = Vec::<Post>::new();
        for served in [self.swarms(), self.swarms.retired(), self.dispatcher.older()].concat() {
            for post in served.roster.posts(worker, |agent| caller.may_fill(agent)) {
                if !posts.iter().any(|known| known.is_same_agent(&post)) {
                    posts.push(post);
                }
            }
        }
        posts
    }

    /// Says what the agents that the token is for ask of a worker.
    fn mismatch(&self, caller: &Caller) -> Refusal {
        let swarms = self.swarms();
        let agents = swarms.iter().flat_map(|served| served.bundle().agents());
        let need = |Agent { name, kind, .. }: &Agent| match kind {
            AgentKind::Remote { tags, .. } if caller.may_fill(name) => Some(match tags[..] {
                [] => format!("`{name}` takes workers of that name"),
                _ => format!("`{name}` takes those with the tags {}", tags.join(", ")),
            }),
            _ => None,
        };
        let needs = Vec::from_iter(agents.filter_map(need).take(10)).join("; ");
        let needs = if needs.is_empty() { "this server has none" } else { &needs };
        let why = format!("it fits no `remote` agent that the token `{}` is for", caller.name);
        skep_protocol::Code::Forbidden.because(format!("{why}: {needs}"))
    }

    async fn employ(&self, caller: &Caller, wire: Wire) -> Result<(), Refusal> {
        let applicant = Applicant::hear(wire).await?;
        let manifest = applicant.manifest.clone();
        let posts = self.posts(caller, &manifest);
        if posts.is_empty() {
            let refusal = self.mismatch(caller);
            applicant.refuse(refusal.clone()).await;
            return Err(refusal);
        }
        let recheck = async |()| {
            sleep(RECHECK).await;
            let (has_lapsed, posts) =
                (caller.has_lapsed(self).await, self.posts(caller, &manifest));
            (!has_lapsed && !posts.is_empty()).then_some((posts, ()))
        };
        let changes = stream::unfold((), recheck).take_until(self.stopping.cancelled());
        applicant.employ(&self.host().fabric, &caller.name, posts, changes).await;
        Ok(())
    }
}
