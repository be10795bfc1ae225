//! A page of a step's tasks, and all about one task.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use skep_models::Tokens;
use skep_protocol::{Capsule, Constraints};

use super::{Board, Piece, Shown, Try, show};
use crate::Run;
use crate::journal::{ScopeId, StepId, TaskId};
use crate::view::Standing;

/// How many tasks, or attempts, are sent at once.
const TASKS: usize = 50;

/// Which of a step's tasks come, or come first.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Only {
    Failed,
    Running,
    Slowest,
}

#[derive(Serialize)]
pub struct Page {
    tasks: Vec<Piece>,
    total: usize,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    piece: Piece,
    address: String,
    description: Option<String>,
    idempotency_key: String,
    constraints: Constraints,
    args: Option<Shown>,
    result: Option<Shown>,
    progress: Option<Shown>,
    is_private: bool,
    tokens: Tokens,
    cost: Option<skep_models::Cost>,
    /// It has only the latest attempts.
    tries: Vec<Try>,
    sources: Vec<ValueSource>,
    /// It has only the latest requests.
    requests: Vec<Piece>,
    /// Its last attempt, if its agent is a swarm.
    child: Option<ScopeId>,
}

/// A value that a task was made from, and who made that.
#[derive(Serialize)]
struct ValueSource {
    name: String,
    by: Option<String>,
    scope: ScopeId,
    step: Option<StepId>,
    task: Option<TaskId>,
    /// A key whose history can be looked up: in `space`, or else in the run.
    key: Option<String>,
    space: Option<String>,
}

fn latest<T>(all: &[T]) -> &[T] {
    &all[all.len().saturating_sub(TASKS)..]
}

/// `name` is such as `steps.forecast`, or `context.plan@2`.
fn source(run: &Run, scope: ScopeId, name: String) -> ValueSource {
    let (kind, rest) = name.split_once('.').unwrap_or_default();
    let (key, version) = rest.rsplit_once('@').unwrap_or_default();
    let (by, step) = match kind {
        "steps" | "errors" => (Some(rest.to_owned()), run[scope].steps.get(rest).copied()),
        "context" => {
            let mut writes = run[scope].context.history.iter();
            let write = writes
                .find(|write| write.key.as_str() == key && version.parse() == Ok(write.version));
            (write.map(|write| write.by.writer.clone()), write.and_then(|write| write.by.step))
        }
        _ => (None, None),
    };
    let mut tasks = step.iter().flat_map(|step| &run[*step].tasks).copied();
    let is_author =
        |task: &TaskId| by.as_ref().is_some_and(|by| run[*task].address.ends_with(by.as_str()));
    let has_history = kind == "shared" || (kind == "context" && scope == ScopeId::MAIN);
    ValueSource {
        task: tasks.find(is_author),
        key: has_history.then(|| key.into()),
        space: (kind == "shared").then(|| run.swarm(scope).name.clone()),
        name,
        by,
        scope,
        step,
    }
}

impl Board {
    pub fn tasks(&self, run: &Run, step: u32, only: Option<Only>, skip: usize) -> Option<Page> {
        let mut tasks = run.steps.get(step as usize)?.tasks.clone();
        let stands = |task: &TaskId, standing| self.now(run.task_standing(*task)) == standing;
        match only {
            Some(Only::Failed) => tasks.retain(|task| stands(task, Standing::Failed)),
            Some(Only::Running) => tasks.retain(|task| stands(task, Standing::Running)),
            Some(Only::Slowest) => tasks.sort_by_cached_key(|task| {
                let end = run[*task].ended.unwrap_or(run.clock.last);
                Reverse(run[*task].started.map(|start| end.duration_since(start)))
            }),
            None => {}
        }
        let page = tasks.iter().skip(skip).take(TASKS).map(|task| self.task_piece(run, *task));
        Some(Page { tasks: page.collect(), total: tasks.len() })
    }

    pub fn task(&self, run: &Run, number: u32) -> Option<Detail> {
        let (id, task) = (TaskId(number), run.tasks.get(number as usize)?);
        let Capsule { task_description, constraints, refs, idempotency_key, .. } = run.capsule(id);
        let tried = |attempt: &Try| Try {
            standing: self.now(attempt.standing),
            error: run.redactor().optional_text(attempt.error.as_ref()),
            ..attempt.clone()
        };
        let tries = self.tries.get(&id).map_or(&[][..], Vec::as_slice);
        let requests = latest(&task.requests).iter().map(|request| self.task_piece(run, *request));
        Some(Detail {
            piece: self.task_piece(run, id),
            address: task.address.clone(),
            description: run.redactor().optional_text(task_description.as_ref()),
            idempotency_key,
            constraints,
            args: self.args.get(&id).and_then(|args| show(run, args)),
            result: show(run, &task.value),
            progress: self.progress.get(&id).and_then(|progress| show(run, progress)),
            is_private: task.private.is_some(),
            tokens: task.tokens,
            cost: (task.tokens.total() > 0).then_some(task.cost),
            tries: latest(tries).iter().map(tried).collect(),
            sources: refs.into_iter().map(|name| source(run, task.scope, name)).collect(),
            requests: requests.collect(),
            child: task.children.last().copied(),
        })
    }
}
