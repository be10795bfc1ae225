//! A task starts only when the limits that its run shares with others have admitted it.
//!
//! Nothing here is journaled. After a crash, a task that was waiting simply applies again.

use skep_agents::Application;

use super::{AdmissionRequest, AttemptId, Run, Subject};
use crate::journal::TaskId;

impl Run {
    /// The requests that have been made since the last call. They change nothing outside the
    /// process, so they may be carried out before the records that led to them are committed.
    pub fn take_admission_requests(&mut self) -> Vec<AdmissionRequest> {
        std::mem::take(&mut self.admission_requests)
    }

    /// The attempt that the task would make next.
    pub(super) fn next_attempt(&self, task: TaskId) -> AttemptId {
        AttemptId { task, number: self[task].attempts + 1 }
    }

    /// Whether the task has been admitted. If not, it applies, and waits.
    pub(super) fn is_admitted(&mut self, task: TaskId) -> bool {
        if let Some(is_admitted) = self.applicants.get(&task) {
            return *is_admitted;
        }
        let Some(call) = self[task].call() else { return false };
        let application = Application {
            swarm: self[self[task].scope].swarm,
            target: call.agent.clone(),
            priority: self.priority(task),
            has_files: !call.files.is_empty(),
            losses: self[task].ledger.losses,
            timeout: self.timeout(task),
        };
        self.applicants.insert(task, false);
        self.admission_requests.push(AdmissionRequest::Apply(self.next_attempt(task), application));
        false
    }

    pub(super) fn is_applicant(&self, attempt: AttemptId) -> bool {
        self.applicants.contains_key(&attempt.task) && self.next_attempt(attempt.task) == attempt
    }

    pub(super) fn on_admission(&mut self, attempt: AttemptId) {
        if !self.is_applicant(attempt) {
            return;
        }
        self.applicants.insert(attempt.task, true);
        // Tasks start in the order in which they were admitted, but none starts after a failure.
        match self.agenda.first() {
            Some(Subject::Fault(_)) => _ = self.agenda.insert(Subject::Task(attempt.task)),
            _ => self.advance_task(attempt.task),
        }
    }

    /// Gives up the task's admission, or its place in line for one.
    pub(super) fn withdraw(&mut self, task: TaskId) {
        if self.applicants.remove(&task).is_some() {
            self.admission_requests.push(AdmissionRequest::Withdraw(self.next_attempt(task)));
        }
    }
}
