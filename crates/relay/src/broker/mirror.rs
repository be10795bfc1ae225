//! Rows as other machines are told of them (14.2).

use std::collections::BTreeSet;

use skep_protocol::scp::{EndpointKind, Limit, Presence};
use skep_protocol::value::sha256;

use super::Broker;
use crate::model::{CapMirror, Caps, Endpoint, EndpointId, EntryMirror, Mirror, RulesMirror};
use crate::scope::{Dir, Entry, Setter, Source};

impl Broker {
    /// Says whether a broker's login lets the hub know of the row.
    pub(super) fn is_mirrored(&self, row: &Endpoint) -> bool {
        let Some(login) = self.login() else {
            return self.is_hub() && !row.is_local() && !row.is_contact();
        };
        let names =
            |sel: &crate::scope::Selector| self.reach().matches(&sel.clone().into(), row, row);
        row.is_local()
            && row.kind != EndpointKind::System
            && !row.is_gone()
            && login.mirror.iter().any(names)
    }

    pub(super) fn mirror_of(&self, row: &Endpoint) -> Mirror {
        let name = |id: &EndpointId| Some(self.reach().living(id)?.place().name.to_owned());
        let machine = row.place().machine;
        let mut mirror = Mirror {
            address: match machine {
                Some(_) => format!("{}/{}", self.account(), row.handle),
                None => row.address(),
            },
            kind: row.kind,
            harness: row.harness.clone(),
            model: row.model.clone(),
            cwd: row.cwd.clone(),
            labels: row.labels.clone(),
            status: row.status.clone(),
            presence: self.presence(row),
            last_seen: Some(row.seen.stamp()),
            machine: machine.map(Into::into),
            id: machine.map(|_| row.id.to_string()),
            ..Mirror::default()
        };
        if row.is_agent() {
            let (rules, caps) = self.reach_of(row);
            let holder = sha256(&format!("{} {}", row.id, row.spawned.unwrap_or_default().0));
            let own = || Some(format!("{}.{}", &holder[..32], row.life));
            mirror = Mirror {
                title: row.title.clone(),
                wake: self.wake_of(row),
                active_at: Some(row.active().stamp()),
                tree: name(&row.tree),
                parent_ep: row.parent.as_ref().and_then(name),
                parent_addr: row.above.clone(),
                depth: row.known_depth(),
                rules: Some(rules),
                caps: Some(caps),
                incarnation: row
                    .mirrored
                    .as_ref()
                    .map_or_else(own, |mirrored| mirrored.incarnation.clone()),
                ..mirror
            };
        }
        if let Some(login) = self.login() {
            mirror
                .labels
                .entry("machine".into())
                .and_modify(|label| label.clone_from(&login.machine));
            if login.redact {
                (mirror.cwd, mirror.title) = (None, None);
                if let Some(status) = &mut mirror.status {
                    status.note = None;
                }
            }
        }
        mirror
    }

    /// Groups, the policy and what it inherits are folded into its caps.
    fn reach_of(&self, row: &Endpoint) -> (Option<RulesMirror>, Option<Caps>) {
        let who = |id: &EndpointId| match self.reach().living(id) {
            _ if id.is_human() => "human".to_owned(),
            found => format!(
                "ep:{}",
                found.as_ref().filter(|row| row.is_agent()).map_or("_gone", |row| row.place().name)
            ),
        };
        let entry = |entry: Entry| EntryMirror {
            via: entry.via.as_ref().map(who),
            base: entry.base,
            sel: entry.sel,
        };
        let mut caps = Vec::new();
        for dir in Dir::BOTH {
            for list in self.reach().lists(row, dir) {
                let (id, by) = match &list.source {
                    Source::Own => continue,
                    Source::Cap(id, Setter::Endpoint(by)) => (id.clone(), who(by)),
                    Source::Cap(id, Setter::Policy) | Source::Policy(id) => {
                        (id.clone(), "policy".into())
                    }
                    Source::Group(group) if list.source.is_trusted() => {
                        (format!("group:{}", group.name), "human".into())
                    }
                    Source::Group(group) => (format!("group:{}", group.name), "inherited".into()),
                    Source::Inherited => (format!("inherited:{dir}"), "inherited".into()),
                };
                caps.push(CapMirror {
                    id,
                    dir,
                    by,
                    sels: list.entries.into_iter().map(entry).collect(),
                });
            }
        }
        let own = |dir| {
            row.scope.rules[dir]
                .as_ref()
                .map(|list| list.iter().map(|entry| entry.sel.clone()).collect())
        };
        let rules = (!row.scope.rules.is_empty())
            .then(|| RulesMirror { r#in: own(Dir::In), out: own(Dir::Out) });
        (rules, (!caps.is_empty()).then_some(Caps { caps }))
    }

    /// What is news about the rows that were written, and those in `also`. It counts as told.
    pub(super) fn fresh_mirrors(&mut self, mut also: BTreeSet<EndpointId>) -> Vec<Mirror> {
        let changes = self.store.take_changes();
        also.extend(changes.rows);
        also.extend(self.mirrors.keys().filter(|_| changes.reshapes).cloned());
        // Those that have gone come first, since another may have taken the handle.
        let (mut gone, mut fresh) = (Vec::new(), Vec::new());
        for id in also {
            let Some(row) = self.store.endpoint(&id).filter(|row| self.is_mirrored(row)) else {
                gone.extend(self.mirrors.remove(&id).map(|last| Mirror {
                    presence: Presence::Offline,
                    wake: None,
                    ..last
                }));
                continue;
            };
            let (mirror, last) = (self.mirror_of(&row), self.mirrors.get(&id));
            if last.is_none_or(|last| mirror.is_news(last)) {
                let was = last
                    .filter(|last| last.address != mirror.address)
                    .map(|told| told.name().into());
                fresh.push(Mirror { was, ..mirror.clone() });
                self.mirrors.insert(id, mirror);
            }
        }
        [gone, fresh].concat()
    }

    /// The rows that a full mirror has: the human, and whoever `skep list` could show.
    pub(super) fn worth_mirroring(&self) -> BTreeSet<EndpointId> {
        let recent = self.store.agents(self.ago(Limit::ListOfflineWithinS)).into_iter();
        recent
            .chain([self.human()])
            .filter(|row| self.is_mirrored(row))
            .map(|row| row.id.clone())
            .collect()
    }
}
