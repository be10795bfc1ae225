//! `harness`: a coding agent, spawned on the relay below the run.
//!
//! The binary's [`HARNESS_COMMAND`] supervises it, under the keeper like any command.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_harness::{Latitude, Worker};
use skep_models::{Reply, Tokens};
use skep_protocol::Failure;
use skep_swarm::CodingAgent;

use crate::command::{entrust, exchange};
use crate::model::{preamble, question};
use crate::roster::{Performer, Seat};
use crate::{Link, Output, Query, Signal, Task};

/// The hidden command that takes an [`Assignment`], and prints a [`Delivery`].
pub const HARNESS_COMMAND: &str = "harness-task";

/// The run, as the parent of its coding agents.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    /// Resumes its endpoint.
    pub token: String,
    /// Whether an agent that may be in a sandbox asked for the run.
    pub is_guarded: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub parent: Parent,
    pub worker: Worker,
    pub task: String,
    /// The first line of what it is asked, without its instructions.
    pub title: String,
    pub address: String,
    /// The same in each attempt.
    pub key: String,
    pub folder: PathBuf,
    pub worktree: bool,
    pub schema: Option<Value>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Delivery {
    pub result: Value,
    pub tokens: Tokens,
    /// What it was denied, and where its work is.
    pub notes: Vec<String>,
}

#[async_trait]
impl Performer for CodingAgent {
    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        let (host, call, name) = (&seat.roster.host, &task.call, format!("`{}`", seat.agent.name));
        let mut launch = host.launch(seat.agent, &self.argv, seat.folder, Some(call))?;
        let latitude = if self.allow_edits { Latitude::Edits } else { Latitude::Careful };
        let read = Worker::read(&launch.argv, false, latitude).zip(host.parent.get());
        let ((worker, _), parent) =
            read.ok_or_else(|| Failure::lasting("the run is not on the relay"))?;
        for (name, value) in
            host.environment.for_harness(worker.harness().map_err(Failure::lasting)?)
        {
            launch.env.entry(name).or_insert(value);
        }
        launch.argv = vec![host.binary.display().to_string(), HARNESS_COMMAND.into()];
        let _grant = entrust(host, &mut launch, task, link)?;

        let folder = self.folder.as_ref().map(|it| host.environment.render(it, Some(call)));
        let folder = seat.folder.join(folder.transpose()?.unwrap_or_default());
        let missing =
            |why| Failure::lasting(format!("{name} cannot work in {}: {why}", folder.display()));
        let (asked, preamble) = (question(call), preamble(seat, self.instructions.as_ref(), call)?);
        let assignment = Assignment {
            parent: parent.clone(),
            worker,
            title: asked.lines().next().unwrap_or_default().into(),
            task: Vec::from_iter(preamble.into_iter().chain([asked])).join("\n\n"),
            address: task.address.clone(),
            key: task.capsule.idempotency_key.clone(),
            folder: folder.canonicalize().map_err(missing)?,
            worktree: self.worktree,
            schema: seat.agent.output_schema.as_ref().map(|schema| schema.json().clone()),
        };
        let input = serde_json::to_string(&assignment).map_err(Failure::lasting)?;
        // One task counts as one model call, with all the tokens that the harness reports.
        link.ask(Query::MayCallModel).await?;
        let output = exchange(host.spawn(seat, launch)?, input, &name, &seat.roster.mask).await?;
        let Delivery { result, tokens, notes } =
            serde_json::from_slice(&output).map_err(Failure::passing)?;
        link.ask(Query::Replied(Arc::new(Reply { tokens, ..Reply::default() }))).await?;
        if !notes.is_empty() {
            link.send(Signal::Progress(Value::from(notes.join(" ")).into())).await;
        }
        Ok(Output::new(result))
    }
}
