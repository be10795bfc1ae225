//! What a decision needs from the store. The decision asks, is put off, and is made again when
//! the receipt has come. After a crash it simply asks again.

use std::path::PathBuf;

use skep_protocol::{Entry, Refusal, Update};
use skep_store::{AwaitedEvent, Cached, EventWait, Write};
use skep_swarm::Name;

use super::{Effect, IoRequest, IoRequestId, IoResult, Run, Subject};
use crate::Program;
use crate::journal::{ScopeId, TaskId};

impl Run {
    /// The receipt for the subject's errand, if it has come. It is handed out once.
    fn io_request(
        &mut self,
        subject: Subject,
        scope: ScopeId,
        io_request: IoRequest,
    ) -> Option<IoResult> {
        match self.io_requests.get(&subject) {
            Some(Some(_)) => return self.io_requests.remove(&subject)?,
            Some(None) => return None,
            None => {}
        }
        self.io_requests.insert(subject, None);
        if let Subject::Step(_) = subject {
            self[scope].io_requests += 1;
        }
        let space = self.swarm(scope).name.clone();
        self.output.effects.push(Effect::IoRequest { id: IoRequestId(subject), space, io_request });
        None
    }

    pub(super) fn on_io_result(&mut self, IoRequestId(subject): IoRequestId, io_result: IoResult) {
        if let Subject::Step(step) = subject {
            let scope = self[step].scope;
            self[scope].io_requests -= 1;
            self.agenda.insert(Subject::Scope(scope));
        }
        if let Some(awaited) = self.io_requests.get_mut(&subject) {
            *awaited = Some(io_result);
            self.agenda.insert(subject);
        }
    }

    /// Drops the errand of a subject that has moved on.
    pub(super) fn forget_errand(&mut self, subject: Subject) {
        self.io_requests.remove(&subject);
    }

    /// The current values of the shared keys among `names`.
    pub(super) fn read_shared<'a>(
        &mut self,
        subject: Subject,
        scope: ScopeId,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Option<Vec<Entry>> {
        let shared =
            |name: &Name| if let Name::Shared(key) = name { Some(key.clone()) } else { None };
        let keys: Vec<_> = names.into_iter().filter_map(shared).collect();
        if keys.is_empty() {
            return Some(Vec::new());
        }
        match self.io_request(subject, scope, IoRequest::Read(keys))? {
            IoResult::Read(entries) => {
                self.conceal_entries(&entries);
                Some(entries)
            }
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn recall(&mut self, task: TaskId, name: String) -> Option<Option<Cached>> {
        match self.io_request(Subject::Task(task), self[task].scope, IoRequest::Recall(name))? {
            IoResult::Recall(cached) => Some(cached),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn await_event(
        &mut self,
        task: TaskId,
        wait: EventWait,
    ) -> Option<Option<AwaitedEvent>> {
        match self.io_request(Subject::Task(task), self[task].scope, IoRequest::AwaitEvent(wait))? {
            IoResult::AwaitEvent(event) => Some(event),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn write_shared(
        &mut self,
        task: TaskId,
        updates: Vec<Update>,
    ) -> Option<Result<(), Refusal>> {
        let io_request = IoRequest::Write(self.shared_write(task, updates));
        match self.io_request(Subject::Task(task), self[task].scope, io_request)? {
            IoResult::Write(outcome) => Some(outcome),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn fingerprint(
        &mut self,
        task: TaskId,
        files: Vec<PathBuf>,
        program: Option<Program>,
    ) -> Option<Vec<Option<String>>> {
        match self.io_request(
            Subject::Task(task),
            self[task].scope,
            IoRequest::Fingerprint { files, program },
        )? {
            IoResult::Fingerprint(digests) => Some(digests),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    /// The task's updates, with all that the shared space's history says of their writer.
    pub(super) fn shared_write(&mut self, task: TaskId, updates: Vec<Update>) -> Write {
        Write {
            is_redacted: updates.iter().any(|update| self.is_redacted_write(task, update)),
            updates,
            writer: format!("{}/{}", self.id, self[task].address),
            private: self[task].private.clone(),
            hops: self.opening.hops + 1,
            lease: None,
        }
    }
}
