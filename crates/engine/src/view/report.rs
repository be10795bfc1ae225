//! The outcome that `--json` prints.

use std::collections::HashSet;
use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;
use skep_models::Tokens;
use skep_protocol::{Call, Data, Taint, value};
use skep_store::{RunId, Status};

use crate::Run;
use crate::journal::{Ending, ScopeId, StepId};
use crate::scheduler::QuestionId;

/// How many failed undos an error names.
const MAX_MISHAPS: usize = 20;

/// Where a run stands, and what it came to.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    pub run: RunId,
    pub status: Status,
    pub result: Data,
    pub summary: Option<String>,
    pub error: Option<String>,
    pub model_calls: u64,
    pub tokens: Tokens,
    pub steps: IndexMap<String, StepReport>,
    pub questions: Vec<Question>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StepReport {
    pub status: Standing,
    /// Of all its tasks together.
    pub attempts: u64,
    pub error: Option<String>,
}

/// Where a step or a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Succeeded,
    Skipped,
    Failed,
    Cancelled,
    /// Only while a process is running the run.
    Running,
    /// For a person.
    Waiting,
    Pending,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&value::as_text(&value::json(self)))
    }
}

impl From<&Ending> for Standing {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Succeeded => Self::Succeeded,
            Ending::Skipped => Self::Skipped,
            Ending::Failed(_) => Self::Failed,
            Ending::Cancelled => Self::Cancelled,
        }
    }
}

/// Something that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Question {
    #[serde(skip)]
    pub id: QuestionId,
    /// The address of the task that asks.
    pub task: String,
    pub question: String,
    /// The call that a yes would allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    #[serde(skip)]
    pub private: Option<Taint>,
}

impl Run {
    pub fn tokens(&self) -> Tokens {
        self[ScopeId::MAIN].usage.tokens
    }

    pub fn report(&self) -> Report {
        let main = &self[ScopeId::MAIN];
        let status = self.status();
        let waiting = self.waiting_steps();
        let report = |id: &StepId| {
            let (status, step) = (self.standing(*id, &waiting), &self[*id]);
            (
                step.def.name.clone(),
                StepReport { status, attempts: step.attempts, error: step.error.clone() },
            )
        };
        let failed = main.replaced.iter().filter(|step| self[**step].error.is_some());
        let mut errors: Vec<_> =
            main.error.iter().chain(self.mishaps.iter().take(MAX_MISHAPS)).cloned().collect();
        if let more @ 1.. = self.mishaps.len().saturating_sub(MAX_MISHAPS) {
            errors.push(format!("and {more} more undos failed"));
        }
        Report {
            run: self.id.clone(),
            status,
            result: main
                .result
                .clone()
                .filter(|_| matches!(status, Status::Succeeded | Status::Partial))
                .unwrap_or_default(),
            summary: main.summary.clone(),
            error: (!errors.is_empty()).then(|| errors.join("\n")),
            model_calls: main.usage.model_calls,
            tokens: self.tokens(),
            steps: failed.chain(main.steps.values()).map(report).collect(),
            questions: self.questions().collect(),
        }
    }

    /// The open questions, oldest task first.
    pub fn questions(&self) -> impl Iterator<Item = Question> {
        self.asking.iter().filter_map(|&id| {
            let task = &self[id];
            Some(Question {
                id: QuestionId { task: id, stage: task.stage },
                task: task.address.clone(),
                question: task.job.as_ref()?.question.clone()?,
                call: task.call().cloned(),
                private: task.private.clone(),
            })
        })
    }

    /// The steps, of any scope, with an open question somewhere below them.
    pub(super) fn waiting_steps(&self) -> HashSet<StepId> {
        let tasks = self.asking.iter().flat_map(|task| self.ancestors(*task).chain([*task]));
        tasks.filter_map(|task| self[task].own_step()).collect()
    }

    pub(super) fn standing(&self, id: StepId, waiting: &HashSet<StepId>) -> Standing {
        match self[id].ending() {
            Some(ending) => ending.into(),
            None if waiting.contains(&id) => Standing::Waiting,
            None if self[id].live > 0 && self.status() == Status::Running => Standing::Running,
            None => Standing::Pending,
        }
    }
}
