//! Spending a grant (9.1).

use std::rc::Rc;

use serde_json::json;
use skep_protocol::scp::Role;
use skep_protocol::{refuse, require};

use super::Core;
use super::claim::Claimant;
use super::registry::{LiveRegistry, Registry};
use crate::Result;
use crate::model::{Endpoint, Grant};

/// What a claim's grant comes to.
pub(crate) enum Redeemed {
    Nothing,
    /// It is unspent, and places under this parent.
    Fresh(Box<Grant>, Option<Rc<Endpoint>>),
    /// The claim comes from its spender.
    Again(Rc<Endpoint>),
}

impl Core {
    /// Gives a row what the grant holds. `placed` is whether the grant has just put it in its place.
    pub(super) fn spend(&mut self, row: &Endpoint, mut grant: Grant, placed: bool) -> Result<()> {
        let (prompt, now) = (grant.prompt.take(), self.now);
        grant.spender = Some(row.id.clone());
        self.store.put_grant(&grant);
        let row = self.store.edit(row, |row| {
            row.grant = Some(grant.id.clone());
            row.spawned = if placed { Some(now) } else { row.spawned };
            row.labels.extend(grant.labels.clone());
            row.peek |= grant.peek;
            for cap in &grant.caps {
                row.scope.caps.retain(|old| (&old.by, old.dir) != (&cap.by, cap.dir));
                row.scope.caps.push(cap.clone());
            }
            if grant.title.is_some() && (row.title.is_none() || row.inferred.is_some()) {
                (row.title, row.inferred) = (grant.title.clone(), None);
            }
        });
        self.check_labels(&row.labels)?;
        let issuer = self.store.living(&grant.issuer);
        if let Some(remote) =
            issuer.as_ref().filter(|issuer| !issuer.is_local() && issuer.is_agent())
        {
            self.store.edit(&row, |row| row.above = Some(remote.handle.clone()));
        }
        for group in grant.groups.iter().filter_map(|id| self.store.group(id)) {
            let widens = |issuer: &&Endpoint| grant.allows && self.reach().governs(issuer, &row);
            self.enrol(&row, &group, issuer.as_deref().filter(widens));
        }
        if let Some(prompt) = &prompt {
            self.record_turn(&row, Role::User, prompt);
        }
        if let Some(spawn) = &grant.spawn {
            self.move_mail(&spawn.mailbox, &row);
        }
        let about: Vec<&Endpoint> = [&*row].into_iter().chain(issuer.as_deref()).collect();
        let detail =
            json!({ "by": issuer.as_ref().map(|issuer| issuer.address()), "placed": placed });
        self.audit("scope_place", &about, detail);
        Ok(())
    }
}

impl LiveRegistry {
    /// `joined` is the endpoint that the claim's session key names.
    pub(super) fn redeem(
        &self,
        claimant: &Claimant<'_>,
        joined: Option<&Endpoint>,
    ) -> Result<Redeemed> {
        let claim = claimant.claim;
        let grant = match &claim.grant {
            Some(token) => self.store.grant_by_token(token),
            None => match self.bound_grant(claimant).filter(|_| joined.is_none() && !claim.exact) {
                None => return Ok(Redeemed::Nothing),
                bound => bound,
            },
        };

        let valid = grant.as_ref().filter(|grant| !grant.revoked);
        let spender = valid.and_then(|grant| self.store.living(grant.spender.as_ref()?));
        let parent = grant.as_ref().and_then(|grant| self.store.living(grant.under.as_ref()?));
        let stale = match (grant, spender) {
            (None, _) => "it is not valid",
            (Some(grant), Some(spender)) if self.is_spender(&spender, &grant, claimant, joined) => {
                return Ok(Redeemed::Again(spender));
            }
            (Some(grant), _) if !grant.is_open(self.now) => "it is spent, revoked or expired",
            (Some(grant), _)
                if self.store.living(&grant.issuer).is_none()
                    || grant.under.is_some() != parent.is_some() =>
            {
                "its issuer or parent is gone"
            }
            (Some(grant), _) => {
                self.check_fit(&grant, parent.as_deref(), claimant, joined)?;
                return Ok(Redeemed::Fresh(grant.into(), parent));
            }
        };
        match (joined, &claimant.parent) {
            (Some(_), _) => {}
            (None, Some(parent)) => {
                self.audit("scope_grant_ignored", &[parent], json!({ "reason": stale }));
            }
            (None, None) => refuse!(Unauthorized, "grant refused: {stale}"),
        }
        Ok(Redeemed::Nothing)
    }

    /// A program that merely inherited the variable from a running worker is not that worker.
    fn is_spender(
        &self,
        spender: &Endpoint,
        grant: &Grant,
        claimant: &Claimant<'_>,
        joined: Option<&Endpoint>,
    ) -> bool {
        let claim = claimant.claim;
        let from_above = match &claimant.parent {
            Some(above) => self.reach().is_above(&above.id, spender),
            None if claim.lineage.is_empty() => {
                spender.harness.as_deref() == Some(claimant.harness) && spender.cwd == claim.cwd
            }
            None => false,
        };
        let from_spawn = grant.process.as_ref().is_some_and(|spawn| claim.lineage.contains(spawn));
        let is_over =
            spender.process.is_none() || self.has_ended(spender) || self.is_vacant(spender);
        joined.is_some_and(|row| row.id == spender.id)
            || claim.process.as_ref().is_some_and(|own| {
                spender.is_held_by(Some(own)) || grant.process.as_ref() == Some(own)
            })
            || ((from_above || from_spawn) && (is_over || claimant.borrows(spender)))
    }
}

impl Registry {
    /// The grant that is bound to a process between the claimant and the nearest agent above it.
    fn bound_grant(&self, claimant: &Claimant<'_>) -> Option<Grant> {
        let claim = claimant.claim;
        for key in claim.lineage.iter().filter(|key| claim.process.as_ref() != Some(key)) {
            let bound =
                self.store.grants_bound_to(key).into_iter().find(|grant| grant.is_open(self.now));
            if bound.is_some()
                || claimant.parent.iter().any(|row| row.process.as_ref() == Some(key))
            {
                return bound;
            }
        }
        None
    }

    fn check_fit(
        &self,
        grant: &Grant,
        parent: Option<&Endpoint>,
        claimant: &Claimant<'_>,
        joined: Option<&Endpoint>,
    ) -> Result<()> {
        let claim = claimant.claim;
        let misnamed = claim.grant.is_some()
            && grant.name.is_some()
            && claim.handle.is_some()
            && grant.name != claim.handle;
        require!(!misnamed, Unauthorized, "grant refused: it is for another name");
        let own = joined.map(|row| &row.id);
        require!(
            own.is_none() || own != grant.under.as_ref(),
            Unauthorized,
            "grant refused: it places under the claimant itself"
        );
        let escapes = |above: &Rc<Endpoint>| {
            Some(&above.id) != own
                && parent.is_none_or(|parent| self.reach().is_above(&parent.id, above))
        };
        require!(
            !claimant.parent.iter().any(escapes),
            Unauthorized,
            "grant refused: it places above the claimant's lineage"
        );
        Ok(())
    }
}
