//! The outcome that `--json` prints.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;
use skep_models::Tokens;
use skep_protocol::{Call, Data, Taint};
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
    /// This counts the attempts of all its tasks together.
    pub attempts: u64,
    pub error: Option<String>,
}

/// Where a step or a task stands.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Succeeded,
    Skipped,
    Failed,
    Cancelled,
    /// Only while a process is running the run.
    Running,
    /// It waits for a person.
    Waiting,
    #[default]
    Pending,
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

    /// The outcome, for whoever the run is for. Its result and its summary are whole.
    pub fn report(&self) -> Report {
        let main = &self[ScopeId::MAIN];
        let status = self.status();
        let waiting = self.waiting_steps();
        let report = |id: &StepId| {
            let (status, step) = (self.standing(*id, &waiting), &self[*id]);
            let error = self.redactor().optional_text(step.error.as_ref());
            (step.def.name.clone(), StepReport { status, attempts: step.attempts, error })
        };
        let failed = main.replaced.iter().filter(|step| self[**step].error.is_some());
        let mut errors: Vec<_> =
            main.error.iter().chain(self.mishaps.iter().take(MAX_MISHAPS)).cloned().collect();
        errors.extend(self.stall.iter().map(|why| format!("it cannot go on: {why}")));
        if let more @ 1.. = self.mishaps.len().saturating_sub(MAX_MISHAPS) {
            errors.push(format!("and {more} more undos failed"));
        }
        let has_result = matches!(status, Status::Succeeded | Status::Partial);
        Report {
            run: self.id.clone(),
            status,
            result: main.result.clone().filter(|_| has_result).unwrap_or_default(),
            summary: main.summary.clone(),
            error: (!errors.is_empty()).then(|| self.redactor().text(&errors.join("\n"))),
            model_calls: main.usage.model_calls,
            tokens: self.tokens(),
            steps: failed.chain(main.steps.values()).map(report).collect(),
            questions: self.questions().collect(),
        }
    }

    /// The outcome for those who only look at the run. Its result and its summary are masked too.
    pub fn shown_report(&self) -> Report {
        let (report, redactor) = (self.report(), self.redactor());
        Report {
            result: redactor.data(&report.result),
            summary: redactor.optional_text(report.summary.as_ref()),
            ..report
        }
    }

    /// A report of this run as another agent may have it. That agent counts as external.
    pub fn for_agents(&self, mut report: Report) -> Report {
        for question in &mut report.questions {
            if let Some(taint) = &question.private {
                (question.question, question.call) = (taint.refusal("this client"), None);
            }
        }
        // The errors of steps may be private even if the result is not.
        if self.taint_within(ScopeId::MAIN).is_some() {
            for step in report.steps.values_mut() {
                step.error = None;
            }
        }
        let Some(taint) = self.privacy() else { return report };
        Report {
            result: Data::default(),
            summary: None,
            steps: IndexMap::new(),
            error: report.status.is_final().then(|| taint.refusal("this client")),
            ..report
        }
    }

    /// The open questions, oldest task first.
    pub fn questions(&self) -> impl Iterator<Item = Question> {
        self.asking.iter().filter_map(|&id| {
            let (task, job, redactor) = (&self[id], self[id].job.as_ref()?, self.redactor());
            Some(Question {
                id: QuestionId { task: id, stage: task.stage },
                task: task.address.clone(),
                question: redactor.text(job.question.as_ref()?),
                call: task.call().map(|call| Call {
                    agent: call.agent.clone(),
                    args: redactor.data(&call.args),
                    task: redactor.optional_text(call.task.as_ref()),
                    files: call.files.iter().map(|path| redactor.text(path)).collect(),
                }),
                private: task.private.clone().or_else(|| job.private_question.clone()),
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
