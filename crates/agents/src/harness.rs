//! `harness`: a coding agent, spawned on the relay below the run.
//!
//! The binary's [`HARNESS_COMMAND`] supervises it, under the keeper like any command.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_harness::{Latitude, Worker};
use skep_models::{Reply, Tokens};
use skep_protocol::scp::{as_handle, clean};
use skep_protocol::{Failure, value};
use skep_swarm::CodingAgent;
use skep_workspace::{Workspace, Worktree};

use crate::command::{entrust, exchange};
use crate::host::lock;
use crate::model::preamble;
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
    /// The same in each attempt, so that a retry finds the worktree of the one before.
    pub name: String,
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

pub(crate) struct Coder {
    agent: CodingAgent,
    /// The folders of the tasks that have not cleared their worktree away, by its name.
    untidy: Mutex<HashMap<String, PathBuf>>,
}

impl Coder {
    pub(crate) fn new(agent: CodingAgent) -> Self {
        Self { agent, untidy: Mutex::default() }
    }
}

fn worker_name(task: &Task) -> String {
    let stem = as_handle(clean::head(&task.address, 50));
    format!("{}-{}", stem.trim_end_matches('-'), &value::hash(&task.capsule.idempotency_key)[..4])
}

/// The task in words, then its arguments, then where its files are.
fn question(Task { call, capsule, .. }: &Task) -> String {
    let args = (call.task.is_none() || *call.args != json!({})).then(|| call.args.to_string());
    let files = capsule.files().map(|path| format!("Read the file {path}."));
    Vec::from_iter(call.task.clone().into_iter().chain(args).chain(files)).join("\n\n")
}

#[async_trait]
impl Performer for Coder {
    /// A task that is cancelled is killed, and cannot do this itself.
    async fn dismiss(&self) {
        let untidy = std::mem::take(&mut *lock(&self.untidy));
        let tidy = |(name, folder): (String, PathBuf)| {
            Worktree::at(&Workspace::around(&folder), &name).tidy();
        };
        if !untidy.is_empty() {
            let _ = tokio::task::spawn_blocking(move || untidy.into_iter().for_each(tidy)).await;
        }
    }

    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        let (host, call, name) = (&seat.roster.host, &task.call, format!("`{}`", seat.agent.name));
        let mut launch = host.launch(seat.agent, &self.agent.argv, seat.folder, Some(call))?;
        let latitude = if self.agent.allow_edits { Latitude::Edits } else { Latitude::Careful };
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

        let folder = self.agent.folder.as_ref().map(|it| host.environment.render(it, Some(call)));
        let folder = seat.folder.join(folder.transpose()?.unwrap_or_default());
        let missing =
            |why| Failure::lasting(format!("{name} cannot work in {}: {why}", folder.display()));
        let (asked, preamble) =
            (question(task), preamble(seat, self.agent.instructions.as_ref(), task)?);
        let assignment = Assignment {
            parent: parent.clone(),
            worker,
            title: asked.lines().next().unwrap_or_default().into(),
            task: Vec::from_iter(preamble.into_iter().chain([asked])).join("\n\n"),
            name: worker_name(task),
            folder: folder.canonicalize().map_err(missing)?,
            worktree: self.agent.worktree,
            schema: seat.agent.output_schema.as_ref().map(|schema| schema.json().clone()),
        };
        let input = serde_json::to_string(&assignment).map_err(Failure::lasting)?;
        // One task counts as one model call, with all the tokens that the harness reports.
        link.ask(Query::MayCallModel).await?;
        if assignment.worktree {
            lock(&self.untidy).insert(assignment.name.clone(), assignment.folder);
        }
        let output = exchange(host.spawn(seat, launch)?, input, &name, &seat.roster.mask).await?;
        lock(&self.untidy).remove(&assignment.name);
        let Delivery { result, tokens, notes } =
            serde_json::from_slice(&output).map_err(Failure::passing)?;
        link.ask(Query::Replied(Arc::new(Reply { tokens, ..Reply::default() }))).await?;
        if !notes.is_empty() {
            link.send(Signal::Progress(Value::from(notes.join(" ")).into())).await;
        }
        Ok(Output::new(result))
    }
}
