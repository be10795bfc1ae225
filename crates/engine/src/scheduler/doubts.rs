//! Calls that may have had their effect, though they left no result. A fork makes such a call again
//! with the same idempotency key, as a retry does, so that its service can tell that it is the same.

use skep_protocol::value;
use skep_swarm::AgentKind;

use super::Run;
use crate::inheritance::DoubtfulCall;
use crate::journal::TaskId;

impl Run {
    /// The digest of the call that a step's task has made, unless it has gone on to a fallback.
    fn started_call(&self, id: TaskId) -> Option<Box<str>> {
        // The key names the conversation of a coding agent or an A2A agent, which starts anew.
        let converses = match &self.agent(id)?.kind {
            AgentKind::Bridge(bridge) => matches!(**bridge, skep_swarm::bridge::Bridge::A2a { .. }),
            kind => matches!(kind, AgentKind::Harness(_)),
        };
        let has_begun = self[id].attempts > 0 || self[id].inherited_key.is_some();
        let call = self[id].call().filter(|_| has_begun && !converses && self[id].stage == 0)?;
        Some(value::digest(call).into())
    }

    pub(super) fn note_doubt(&mut self, id: TaskId, is_in_doubt: bool) {
        if self[id].stage == 0 {
            self[id].doubtful_call = is_in_doubt.then(|| self.started_call(id)).flatten();
        }
    }

    pub(crate) fn doubtful_call(&self, id: TaskId) -> Option<DoubtfulCall> {
        let under_way = || self[id].ended.is_none().then(|| self.started_call(id)).flatten();
        let digest = self[id].doubtful_call.clone().or_else(under_way)?;
        Some(DoubtfulCall { digest, idempotency_key: self.idempotency_key(id).into() })
    }

    pub(super) fn inherit_key(&mut self, id: TaskId) {
        if let Some(earlier) = self.inherited_task(id).and_then(|old| old.doubtful_call.as_ref())
            && self[id].call().is_some_and(|call| *value::digest(call) == *earlier.digest)
        {
            self[id].inherited_key = Some(earlier.idempotency_key.clone());
        }
    }
}
