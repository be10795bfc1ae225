//! What happens to a row that a claim has chosen: made, joined, or begun anew (6.4, 6.10).

use std::rc::Rc;

use serde_json::json;
use skep_protocol::require;
use skep_protocol::scp::Limit;

use super::claim::{Claimant, is_generic};
use super::{Broker, Effect};
use crate::Result;
use crate::model::{Endpoint, EndpointId, Grant, SessionCounts, WakeLog};
use crate::scope::Setter;

/// How a claim comes by its row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Entry {
    New,
    /// Its holder stays the same.
    Join,
    /// The same session goes on in another harness instance.
    Resume,
    /// Found by its handle.
    Takeover,
}

impl Broker {
    pub(super) fn create(
        &mut self,
        handle: String,
        claimant: &Claimant<'_>,
    ) -> Result<Rc<Endpoint>> {
        let id = EndpointId::new(self.new_id("ep"));
        let now = self.now;
        let mut row = Endpoint {
            tree: id.clone(),
            id,
            handle,
            created: now,
            seen: now,
            ..Endpoint::default()
        };
        hold(&mut row, claimant, Entry::New);
        let row = self.store.add_endpoint(row);
        if let Some(parent) = &claimant.parent {
            self.graft(&row, Some(parent))?;
        }
        let row = self.settle_in(&row, claimant, true)?;
        self.audit("claim", &[&row], None, json!({ "harness": claimant.harness, "created": true }));
        Ok(row)
    }

    pub(super) fn enter(
        &mut self,
        row: &Endpoint,
        claimant: &Claimant<'_>,
        entry: Entry,
    ) -> Result<(Rc<Endpoint>, Entry)> {
        let row = self.store.latest(row);
        let changes_hands = !row.is_held_by(claimant.claim.process.as_ref());
        let reborn = entry == Entry::Takeover
            && (claimant.grant.is_some() || !self.carries_on(&row, claimant));
        if reborn {
            self.reincarnate(&row, claimant.grant.as_ref());
        }
        if reborn || (changes_hands && entry != Entry::Join) {
            self.disconnect(&row.id, |_| true);
            self.store.edit(&row, |row| (row.token, row.grace) = (None, None));
            let detail = json!({ "harness": claimant.harness, "resumed": entry == Entry::Resume });
            self.audit("claim", &[&row], None, detail);
        }
        let row = self.store.edit(&row, |row| hold(row, claimant, entry));
        // A grant places a row that only its hooks had registered, as it would a new one (rule 1).
        let is_unplaced = || {
            let is_plain =
                row.parent.is_none() && !row.named && row.token.is_none() && row.grant.is_none();
            is_plain && self.store.children(&row.id).is_empty()
        };
        let places = claimant.grant.is_some() && (reborn || is_unplaced());
        if places {
            self.store.edit(&row, |row| (row.linked, row.above) = (false, None));
            self.graft(&row, claimant.parent.as_deref())?;
        }
        if !claimant.is_hook() {
            self.end_hibernation(&row, "claim");
        }
        Ok((self.settle_in(&row, claimant, places)?, entry))
    }

    fn settle_in(
        &mut self,
        row: &Endpoint,
        claimant: &Claimant<'_>,
        placed: bool,
    ) -> Result<Rc<Endpoint>> {
        let capped = claimant.grant.as_ref().is_some_and(|grant| !grant.caps.is_empty());
        if let Some(grant) = &claimant.grant {
            self.spend(row, grant.clone(), placed)?;
        }
        if placed && !capped && claimant.parent.is_some() {
            self.apply_child_default(row);
        }
        let now = self.now.whole_second();
        Ok(self.store.edit(row, |row| row.worked = row.worked.max(now)))
    }

    /// Whether the claim comes from the row's own harness instance, or from the one it runs under.
    fn carries_on(&self, row: &Endpoint, claimant: &Claimant<'_>) -> bool {
        let claim = claimant.claim;
        let parent = row.parent.as_ref().and_then(|parent| self.store.endpoint(parent));
        let anchor = row.process.as_ref().or_else(|| parent.as_ref()?.process.as_ref());
        let mut keys = claim.process.iter().chain(&claim.lineage);
        row.is_held_by(claim.process.as_ref())
            || anchor.is_some_and(|anchor| keys.any(|key| key.matches(anchor)))
    }

    /// The new holder gets none of the reach that the earlier one was given (6.10).
    fn reincarnate(&mut self, row: &Endpoint, grant: Option<&Grant>) {
        for mut spent in self.store.grants_naming(&row.id) {
            spent.revoked |= spent.spender.as_ref() == Some(&row.id);
            self.store.put_grant(&spent);
        }
        let heir = grant
            .map(|grant| grant.issuer.clone())
            .filter(|issuer| self.reach().is_above(issuer, row));
        for mut group in self.store.groups().into_iter().filter(|group| group.owner == row.id) {
            group.owner = heir.clone().unwrap_or_else(EndpointId::human);
            self.store.put_group(&group);
        }
        self.end_hibernation(row, "reset");
        self.store.trim_turns(&row.id, 0);
        let dropped = grant.map(|_| self.store.drop_deliveries(&row.id));
        let now = self.now;
        self.store.edit(row, |row| {
            row.scope.drop_widenings(|_| true);
            (row.scope.groups, row.scope.admin_of, row.scope.freed) = Default::default();
            (row.life, row.reset, row.peek, row.grant) = (row.life + 1, Some(now), false, None);
            (row.wake, row.durable, row.wakes) = (None, None, WakeLog::default());
            (row.harness_session, row.transcript, row.received) = (None, None, None);
            (row.counts, row.hook_ended) = (SessionCounts::default(), None);
            if grant.is_some() {
                row.scope.rules = Default::default();
                row.scope.caps.retain(|cap| cap.by == Setter::Endpoint(EndpointId::human()));
                (row.status, row.title, row.inferred, row.named) = (None, None, None, false);
            }
        });
        self.audit("scope_reset", &[row], None, json!({ "dropped": dropped }));
    }

    /// Moves an agent, with all below it, under a parent or to the top.
    pub(super) fn graft(&mut self, row: &Endpoint, parent: Option<&Endpoint>) -> Result<()> {
        let parent = parent.map(|parent| self.store.latest(parent));
        if let Some(parent) = &parent {
            let cycles = parent.id == row.id || self.reach().is_above(&row.id, parent);
            require!(
                !cycles,
                ScopeRefused,
                "{} cannot sit under itself or its own descendant",
                row.address()
            );
        }
        let moved = self
            .store
            .edit(row, |row| row.parent = parent.as_ref().map(|parent| parent.id.clone()));
        let (tree, depth) =
            parent.map_or((row.id.clone(), 0), |parent| (parent.tree.clone(), parent.depth + 1));
        let mut rest = vec![(moved, depth)];
        while let Some((next, depth)) = rest.pop() {
            require!(
                depth <= self.limit(Limit::DepthMax),
                ScopeRefused,
                "the tree would be too deep: {}",
                self.cite(Limit::DepthMax)
            );
            self.store.edit(&next, |row| (row.tree, row.depth) = (tree.clone(), depth));
            rest.extend(self.store.children(&next.id).into_iter().map(|child| (child, depth + 1)));
        }
        Ok(())
    }

    /// Takes a row out of use, and frees its handle.
    pub(super) fn retire(&mut self, row: &Endpoint) {
        self.end_hibernation(row, "retired");
        let row = self.store.edit(row, |row| {
            row.handle = format!("_gone_{}", row.id);
            (row.session, row.process, row.token, row.harness_session) = (None, None, None, None);
            (row.wake, row.durable, row.hooked, row.grace) = (None, None, None, None);
            (row.scope.groups, row.scope.admin_of) = Default::default();
        });
        self.refresh(&row);
    }

    /// Has the endpoint's connections that `chosen` picks closed.
    pub(super) fn disconnect(
        &mut self,
        endpoint: &EndpointId,
        chosen: impl Fn(&super::ConnectionId) -> bool,
    ) {
        let bound = self
            .connections
            .iter()
            .filter(|(id, connection)| connection.is_bound_to(endpoint) && chosen(id));
        self.effects.extend(bound.map(|(id, _)| Effect::Close(*id)));
    }
}

/// Records the claimant as the row's holder.
fn hold(row: &mut Endpoint, claimant: &Claimant<'_>, entry: Entry) {
    let claim = claimant.claim;
    if row.harness.is_none() || !is_generic(claimant.harness) {
        row.harness = Some(claimant.harness.into());
    }
    for (field, given) in [
        (&mut row.model, &claim.model),
        (&mut row.cwd, &claim.cwd),
        (&mut row.parent_label, &claim.parent),
        (&mut row.session, &claim.session),
        (&mut row.harness_session, &claim.harness_session),
    ] {
        *field = given.clone().or(field.take());
    }
    // Selectors match on labels, so a worker keeps those that its grant gave it.
    if let Some(labels) =
        claim.labels.clone().filter(|_| row.grant.is_none() && claim.ticket.is_none())
    {
        row.labels = labels;
    }
    // A bare key must not replace the full one that it matches.
    let is_vaguer =
        row.is_held_by(claim.process.as_ref()) && !claim.process.iter().all(|key| key.is_full());
    if !is_vaguer && (entry != Entry::Join || claim.process.is_some()) {
        row.hook_ended = row.hook_ended.filter(|_| row.process == claim.process);
        row.process.clone_from(&claim.process);
    }
    row.left = false;
}
