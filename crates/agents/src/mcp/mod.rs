//! `mcp`: any MCP server, on stdio or HTTP. rmcp's types stay inside this module.

mod access;
mod connect;
mod elicitation;
mod http;
mod known;
mod listed;
mod listener;
mod logins;
mod session;
mod sign_in;
mod sse;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skep_protocol::{Failure, Target, value};
use skep_swarm::{Period, Server};
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(crate) use self::listed::listed_secrets;
use self::session::{CallFailure, CallReply, PROBE, ServerSession, ToolCall};
pub use self::sign_in::{RemoteServer, SignIn};
use crate::offer::select;
use crate::performer::{Declaration, Performer, Reservation, TaskContext};
use crate::turns::{HeldTurn, Sharing};
use crate::{Application, Link, Offer, Output};

/// This key of a call's `_meta` has the capsule, and how to reach the context.
const TASK_META: &str = "skep/task";
/// This key of a result's `_meta` has the writes that commit with it.
const WRITES_META: &str = "skep/writes";

/// This field of a structured result has the images and the like that came beside it.
const ATTACHMENTS: &str = "_attachments";
/// In a swarm of up to so many agents, a server that has listed its tools stays for its calls.
const KEPT_RUNNING: usize = 12;

#[derive(Clone)]
pub(crate) struct Mcp {
    server: Arc<Server>,
    /// The session that new calls use. An older one lives until its own calls are over.
    current: Arc<Mutex<Option<Arc<ServerSession>>>>,
}

impl Mcp {
    pub(crate) fn new(server: Server) -> Self {
        Self { server: server.into(), current: Arc::default() }
    }

    async fn close_if_idle(&self) {
        let idle = self.current.lock().await.take_if(|session| Arc::strong_count(session) == 1);
        if let Some(session) = idle.and_then(Arc::into_inner) {
            session.close().await;
        }
    }

    async fn session(&self, declaration: Declaration<'_>) -> Result<Arc<ServerSession>, Failure> {
        let mut current = self.current.lock().await;
        if let Some(session) = &*current
            && session.is_sound().await
        {
            if session.has_other_tools() {
                known::keep(&self.server, declaration, &session.tools().await?).await?;
            }
            return Ok(session.clone());
        }
        *current = None;
        let session = connect::open(&self.server, declaration).await?;
        known::keep(&self.server, declaration, &session.tools().await?).await?;
        Ok(current.insert(session.into()).clone())
    }

    /// A session whose list of tools has the target.
    async fn session_with(
        &self,
        declaration: Declaration<'_>,
        target: &Target,
    ) -> Result<Arc<ServerSession>, Failure> {
        let session = self.session(declaration).await?;
        if session.tools().await?.iter().all(|tool| tool.target != *target) {
            // The list may have changed since it was read.
            session.forget_tools().await;
            select(&session.tools().await?, target)?;
        }
        Ok(session)
    }

    async fn call(
        &self,
        context: TaskContext<'_>,
        mut turn: Option<HeldTurn>,
    ) -> Result<Output, Failure> {
        let TaskContext { declaration, task, link } = context;
        let target = &task.call.agent;
        let (Some(tool), Some(args)) = (&target.tool, task.call.args.as_object()) else {
            let found = value::kind(&task.call.args);
            let why = format!(
                "an MCP call is `server.tool` with an object as `args`, not `{target}` with {found}"
            );
            return Err(Failure::lasting(why));
        };
        let grant = declaration.host.grant(link)?;
        let about = json!({
            "run": task.run,
            "step": task.step,
            "task": task.address,
            "attempt": task.attempt,
            "capsule": task.capsule,
            "address": grant.address,
            "token": grant.token,
        });
        let mut params = json!({ "name": tool, "arguments": args, "_meta": { TASK_META: about } });
        // The task's timeout bounds a server that never has its result.
        loop {
            // The server may have been replaced while the task waited for its turn.
            let session = self.session_with(declaration, target).await?;
            let call =
                ToolCall { params: params.clone(), run: task.run.clone(), link: link.clone() };
            let takes_turns = turn.is_some();
            let reply = match turn.take() {
                Some(turn) => turn.call(session, call).await,
                None => session.call(call).await,
            };
            match reply {
                Ok(CallReply::Result(result)) => return output(target, result),
                // Others have their turns while a person is asked.
                Ok(CallReply::NeedsInput(wanted)) => {
                    elicitation::supply(&target.agent, wanted, &mut params, link).await?;
                }
                Err(CallFailure::Own(failure)) => return Err(failure),
                Err(CallFailure::SharedLoss(why)) => return link.lose(why).await,
            }
            if takes_turns {
                turn = link
                    .off_the_clock(take_turn(self.session_with(declaration, target).await?, tool))
                    .await?;
            }
        }
    }
}

/// Waits for a tool's turn, if its server's calls take turns.
async fn take_turn(session: Arc<ServerSession>, tool: &str) -> Result<Option<HeldTurn>, Failure> {
    let Some(turn) = session.turn() else { return Ok(None) };
    let sharing = if session.is_read_only(tool) { Sharing::WithReaders } else { Sharing::Alone };
    drop(session);
    turn.take(sharing).await.map(Some)
}

struct ReservedTurn(Mcp, HeldTurn);

#[async_trait]
impl Reservation for ReservedTurn {
    async fn perform(self: Box<Self>, context: TaskContext<'_>) -> Option<Result<Output, Failure>> {
        let Self(server, turn) = *self;
        Some(server.call(context, Some(turn)).await)
    }
}

#[async_trait]
impl Performer for Mcp {
    /// Only the server can say whether a tool just reads, so it is started first.
    async fn reserve(
        &self,
        declaration: Declaration<'_>,
        application: &Application,
        _: &Link,
    ) -> Result<Option<Box<dyn Reservation>>, Failure> {
        let Application { target, timeout: patience, .. } = application;
        let may_take_turns =
            !declaration.agent.declares_concurrency && !matches!(*self.server, Server::Http { .. });
        let Some(tool) = target.tool.as_ref().filter(|_| may_take_turns) else { return Ok(None) };
        let patience = patience.unwrap_or(Duration::MAX);
        let late = || {
            format!("`{target}` timed out after {}, as its server was starting", Period(patience))
        };
        let session = timeout(patience, self.session_with(declaration, target)).await;
        let session = session.map_err(|_| Failure::passing(late()))??;
        let turn = take_turn(session, tool).await?;
        Ok(turn.map(|turn| Box::new(ReservedTurn(self.clone(), turn)) as _))
    }

    async fn perform(&self, context: TaskContext<'_>) -> Result<Output, Failure> {
        self.call(context, None).await
    }

    async fn tools(&self, declaration: Declaration<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        let running = self.current.lock().await.is_some();
        if !running && let Some(tools) = known::recall(&self.server, declaration).await? {
            return Ok(Some(tools));
        }
        let tools = self.session(declaration).await?.tools().await?;
        // Of so many servers, most will not be called, and together they could fill the memory.
        if !running && declaration.swarm.agents.len() > KEPT_RUNNING {
            self.close_if_idle().await;
        }
        Ok(Some(tools))
    }

    async fn dismiss(&self) {
        // A call that was given up may be in the middle of a write.
        let turn = self.current.lock().await.as_ref().and_then(|session| session.turn());
        if let Some(turn) = turn {
            let _ = timeout(PROBE, turn.here.read()).await;
        }
        self.close_if_idle().await;
    }
}

/// A tool's structured content, else its text, else (with an image, say) its list of content.
fn output(target: &Target, mut result: Value) -> Result<Output, Failure> {
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts: Option<Vec<_>> = blocks.map(|block| block["text"].as_str()).collect();
    let content = match texts {
        Some(texts) => texts.join("\n").into(),
        None => result["content"].take(),
    };
    let mut structured = result["structuredContent"].take();
    if let (Value::Object(fields), Value::Array(blocks)) = (&mut structured, &content) {
        let listed = fields.get("content").and_then(Value::as_array);
        let is_apart = |block: &&Value| {
            block["type"] != "text" && listed.is_none_or(|listed| !listed.contains(block))
        };
        let apart = Vec::from_iter(blocks.iter().filter(is_apart).cloned());
        fields.extend((!apart.is_empty()).then(|| (ATTACHMENTS.into(), apart.into())));
    }
    if result["isError"] == true {
        let why = if content == "" { structured } else { content };
        return Err(Failure::passing(format!("`{target}` failed: {}", value::as_text(&why))));
    }
    let writes: Option<_> = serde_json::from_value(result["_meta"][WRITES_META].take())
        .map_err(|why| Failure::lasting(format!("`{target}` returned bad {WRITES_META}: {why}")))?;
    let value = if structured.is_null() { content } else { structured };
    Ok(Output { writes: writes.unwrap_or_default(), ..Output::new(value) })
}
