//! What the broker does by itself: checking who is still there, and forgetting (5.1, 6.4, 7.11).

use serde_json::json;
use skep_protocol::scp::Limit;

use super::{Broker, Effect, Role};
use crate::model::EndpointId;

const CHECK_SECONDS: u64 = 10;
/// How long a connection may go without a `hello` that succeeds.
const HELLO_SECONDS: u64 = 30;
const SWEEP_SECONDS: u64 = 600;

impl Broker {
    pub(super) fn do_housekeeping(&mut self) {
        if self.next_check <= self.now {
            self.next_check = self.now.plus(CHECK_SECONDS);
            self.check();
        }
        if self.next_sweep <= self.now {
            let more = self.sweep();
            self.next_sweep = self.now.plus(if more { 1 } else { SWEEP_SECONDS });
        }
    }

    fn check(&mut self) {
        let strangers = self.connections.iter().filter(|(_, connection)| {
            connection.binding.is_none() && connection.opened.plus(HELLO_SECONDS) <= self.now
        });
        self.effects.extend(strangers.map(|(id, _)| Effect::Close(*id)));
        for row in self.store.present() {
            let row = self.refresh(&row);
            match row.hibernation.as_ref().map(|sleep| sleep.stirred) {
                Some(Some(at)) if !self.within(at, Limit::RestartGraceS) => {
                    self.end_hibernation(&row, "session_start");
                }
                Some(None) => self.wake_if_due(&row),
                _ => {}
            }
        }
        match self.settings.role {
            Role::Alone => {}
            Role::Linked(_) => self.send_parcels(),
            Role::Hub(_) => self.check_hub(),
        }
        self.report_lost_spawns();
        self.expire_holds();
        for request in self.store.overdue(self.now) {
            self.give_up_reply(request, "the request has expired");
        }
    }

    /// Returns whether more may be left to do.
    fn sweep(&mut self) -> bool {
        if self.is_hub() {
            self.sweep_hub();
        }
        for row in self
            .store
            .busy_but_offline(self.ago(Limit::HandleBoundS))
            .into_iter()
            .filter(|row| row.mirrored.is_none())
        {
            self.set_status(&row, None);
        }
        for group in self.store.groups().iter().filter(|group| !group.pinned) {
            let is_alive = |root: &EndpointId| {
                let is_present = self.store.present().iter().any(|row| row.tree == *root);
                let is_recent = self
                    .store
                    .tree_activity(root)
                    .is_some_and(|at| self.within(at, Limit::GroupIdleS));
                self.reach().living(root).is_some() && (is_recent || is_present)
            };
            // The tree's root may have been linked under another since.
            let root = group
                .tree
                .as_ref()
                .map(|id| self.reach().living(id).map_or(id.clone(), |row| row.tree.clone()));
            if root.as_ref().is_some_and(|root| !is_alive(root)) {
                self.drop_group(group);
                self.audit(
                    "scope_group",
                    &[],
                    None,
                    json!({ "action": "drop", "group": group.name }),
                );
            }
        }
        for row in self.store.stale(self.ago(Limit::HandleBoundS)) {
            if row.is_local() { self.retire(&row) } else { self.store.delete_endpoint(&row.id) }
        }
        let (before, most) =
            (self.ago(Limit::EndpointRetireS), self.limit(Limit::EndpointRetireMax));
        for row in self
            .store
            .unneeded(before, self.now, most)
            .iter()
            .filter(|grant| !self.runs(grant.process.as_ref()))
        {
            self.store.delete_endpoint(&row.id);
        }
        self.store.purge(self.now, self.ago(Limit::PurgeAfterS), self.ago(Limit::AuditKeepS))
    }
}
