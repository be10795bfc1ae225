//! `rules_widen`: adding to another endpoint's caps, within one's own reach (10.6).

use serde_json::json;
use skep_protocol::require;
use skep_protocol::scp::ScopeChange;
use skep_protocol::scp::methods::WidenRules;

use super::Caller;
use super::registry::Registry;
use crate::model::Endpoint;
use crate::scope::{Allowance, Dir, Entry, ListSpec, Selector, Source};
use crate::{Result, parse};

impl Registry {
    pub(super) fn rules_widen(&self, caller: &Caller, params: WidenRules) -> Result<ScopeChange> {
        let read = |list| parse::typed::<Vec<Selector>>(json!(list));
        let (inward, outward) = (read(&params.r#in)?, read(&params.out)?);
        let target = self.governed(caller, &params.endpoint)?;
        caller.require_full_powers("widen")?;
        let (me, mut change) = (&caller.me, ScopeChange::default());
        for (dir, selectors) in [(Dir::In, &inward), (Dir::Out, &outward)] {
            ListSpec::check_length(selectors)?;
            for entry in self.entries(caller, selectors, None)? {
                let (sel, shown) = (entry.sel.clone(), format!("{dir} {}", entry.sel));
                if self.is_clipped(me, &target, dir, &entry) {
                    change.clipped.push(shown);
                } else if self.widen(me, &target, dir, entry) {
                    change.added.push(shown);
                    self.mirror(caller, &target, dir, &sel, &mut change);
                }
            }
        }
        let why = if change.clipped.is_empty() {
            "no cap that you may loosen lacks these, or it is full"
        } else {
            "you cannot reach that yourself"
        };
        require!(!change.added.is_empty(), ScopeRefused, "nothing to widen: {why}");
        let detail = json!({ "by": me.address(), "added": change.added });
        self.audit("scope_widen", &[&target, me], detail);
        Ok(ScopeChange { view: self.scope_view(caller, &target), ..change })
    }

    /// Whether the entry names agents, and none that the actor could reach.
    fn is_clipped(&self, actor: &Endpoint, target: &Endpoint, dir: Dir, entry: &Entry) -> bool {
        let mut named = match &entry.sel {
            _ if actor.id.is_human() => return false,
            Selector::Endpoint(handle) => Vec::from_iter(self.store.by_handle(handle)),
            _ => self.store.local_agents(),
        };
        named.retain(|row| self.reach().matches(entry, target, row));
        !named.is_empty() && !named.iter().any(|row| self.reach().could_reach(actor, dir, row))
    }

    /// Adds an entry to each of the target's caps that the actor may loosen, and to what it
    /// inherits. Returns whether any took it.
    pub(super) fn widen(
        &self,
        actor: &Endpoint,
        target: &Endpoint,
        dir: Dir,
        entry: Entry,
    ) -> bool {
        let (target, entry) =
            (self.store.latest(target), Entry { via: Some(actor.id.clone()), ..entry });
        let mut lists = self.reach().lists(&target, dir);
        lists.retain(|list| {
            let may = matches!(list.source, Source::Inherited)
                || self.reach().may_loosen(actor, &target, &list.source);
            may && !list.entries.contains(&entry) && list.entries.len() < ListSpec::LONGEST
        });
        self.store.edit(&target, |Endpoint { scope, .. }| {
            for list in &lists {
                let allow = |group| Allowance { dir, group, entry: entry.clone() };
                match &list.source {
                    Source::Cap(id, _) => {
                        for cap in scope.caps.iter_mut().filter(|cap| cap.id == *id) {
                            cap.entries.push(entry.clone());
                        }
                    }
                    Source::Group(group) => scope.allowances.push(allow(Some(group.id.clone()))),
                    Source::Inherited => scope.allowances.push(allow(None)),
                    Source::Own | Source::Policy(_) => {}
                }
            }
        });
        !lists.is_empty()
    }

    /// Opens the other side of an `ep:` widening too, or says why it cannot.
    fn mirror(
        &self,
        caller: &Caller,
        target: &Endpoint,
        dir: Dir,
        sel: &Selector,
        change: &mut ScopeChange,
    ) {
        let Selector::Endpoint(handle) = sel else { return };
        let (reach, back) = (self.reach(), dir.opposite());
        let Some(other) =
            self.store.by_handle(handle).filter(|other| reach.admits(other, back, target).is_err())
        else {
            return;
        };
        if reach.governs(&caller.me, &other) {
            self.widen(&caller.me, &other, back, Selector::Endpoint(target.handle.clone()).into());
        }
        let other = self.store.latest(&other);
        if reach.admits(&other, back, target).is_ok() {
            change.mirrored.push(other.address());
        } else if self.sees(caller, &other) {
            let (name, is_open) =
                (|id: &_| self.naming(caller, id), reach.is_or_governs(&caller.me, &other));
            change.refused.push(reach.explain(&other, back, target, &name, is_open));
        } else {
            change.unseen.push(sel.to_string());
        }
    }
}
