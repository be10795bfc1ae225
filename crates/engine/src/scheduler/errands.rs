//! What a decision needs from the store. The decision asks, is put off, and is made again when
//! the receipt has come. After a crash it simply asks again.

use std::path::PathBuf;

use skep_protocol::{Entry, Refusal, Update};
use skep_store::{Cached, Write};
use skep_swarm::Name;

use super::{Effect, Errand, ErrandId, Receipt, Run, Subject};
use crate::Program;
use crate::journal::{ScopeId, TaskId};

impl Run {
    /// The receipt for the subject's errand, if it has come. It is handed out once.
    fn errand(&mut self, subject: Subject, scope: ScopeId, errand: Errand) -> Option<Receipt> {
        match self.errands.get(&subject) {
            Some(Some(_)) => return self.errands.remove(&subject)?,
            Some(None) => return None,
            None => {}
        }
        self.errands.insert(subject, None);
        if let Subject::Step(_) = subject {
            self[scope].errands += 1;
        }
        let space = self.swarm(scope).name.clone();
        self.output.effects.push(Effect::Errand { id: ErrandId(subject), space, errand });
        None
    }

    pub(super) fn hear_receipt(&mut self, ErrandId(subject): ErrandId, receipt: Receipt) {
        if let Subject::Step(step) = subject {
            let scope = self[step].scope;
            self[scope].errands -= 1;
            self.agenda.insert(Subject::Scope(scope));
        }
        if let Some(awaited) = self.errands.get_mut(&subject) {
            *awaited = Some(receipt);
            self.agenda.insert(subject);
        }
    }

    /// Drops the errand of a subject that has moved on.
    pub(super) fn forget_errand(&mut self, subject: Subject) {
        self.errands.remove(&subject);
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
        match self.errand(subject, scope, Errand::Read(keys))? {
            Receipt::Read(entries) => {
                self.conceal_entries(&entries);
                Some(entries)
            }
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn recall(&mut self, task: TaskId, name: String) -> Option<Option<Cached>> {
        match self.errand(Subject::Task(task), self[task].scope, Errand::Recall(name))? {
            Receipt::Recall(cached) => Some(cached),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn write_shared(
        &mut self,
        task: TaskId,
        updates: Vec<Update>,
    ) -> Option<Result<(), Refusal>> {
        let errand = Errand::Write(self.shared_write(task, updates));
        match self.errand(Subject::Task(task), self[task].scope, errand)? {
            Receipt::Write(outcome) => Some(outcome),
            _ => unreachable!("a receipt is of its errand's kind"),
        }
    }

    pub(super) fn fingerprint(
        &mut self,
        task: TaskId,
        files: Vec<PathBuf>,
        program: Option<Program>,
    ) -> Option<Vec<Option<String>>> {
        match self.errand(
            Subject::Task(task),
            self[task].scope,
            Errand::Fingerprint { files, program },
        )? {
            Receipt::Fingerprint(digests) => Some(digests),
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
