//! Agents that a provider has suspended, and can bring back (19.1).

use std::rc::Rc;

use serde_json::json;
use skep_protocol::scp::methods::{AgentList, Hibernate, Hibernated, ListAgents, SetMachineWaker};
use skep_protocol::scp::{Limit, Presence, clean, is_name};
use skep_protocol::value::sha256;
use skep_protocol::{refuse, require};

use super::claim::fits_harness;
use super::registry::{LiveRegistry, Registry};
use super::{Caller, Core, Remote, Step};
use crate::model::{Endpoint, Hibernation, WakeLog};
use crate::{Result, parse};

impl Core {
    pub(super) fn hibernate(&mut self, caller: &Caller, params: Hibernate) -> Result<Step> {
        let Hibernate { endpoint, all, wake, r#ref, eta_s } = params;
        require!(is_name(&wake, 32, "-"), InvalidParams, "`wake` is a provider's name, or `none`");
        require!(
            wake == "none" || self.settings.wakers.contains(&wake),
            InvalidParams,
            "this broker has no waker for `{wake}`"
        );
        if let Some(eta) = &eta_s {
            self.check_seconds(*eta, Limit::WakeEtaMaxS, "`eta_s` is from 1")?;
        }
        if let Some(reference) = &r#ref {
            self.check_ref(reference)?;
        }
        let is_human = caller.me.id.is_human();
        let rows = match (all, &endpoint) {
            (true, Some(_)) => refuse!(InvalidParams, "give `endpoint` or `all`, not both"),
            (true, None) if !is_human => {
                refuse!(ScopeRefused, "only the human hibernates everyone")
            }
            (true, None) => {
                let mut rows = self.store.present();
                rows.retain(|row| row.is_agent() && row.is_local() && row.subagent.is_none());
                rows.retain(|row| (row.presence == Presence::Hibernated) == (wake == "none"));
                rows
            }
            (false, _) if is_human => vec![self.find_agent(caller, endpoint.as_deref())?],
            (false, _) => vec![self.own_or_named(caller, endpoint.as_deref(), "hibernate")?],
        };
        let is_held_so = |row: &Rc<Endpoint>| !all && r#ref.is_some() && row.durable == r#ref;
        require!(
            wake != "spawn" || (!all && rows.iter().all(is_held_so)),
            InvalidParams,
            "`spawn` hibernates only a durable worker, with the ref of its hold"
        );
        let (by, mut views) = (caller.me.address(), Vec::new());
        let sleep = Hibernation { eta_s, ..Hibernation::new(&wake, r#ref) };
        for row in &rows {
            if wake != "none" {
                self.put_to_sleep(row, sleep.clone(), &by);
            } else if self.clear_hibernation(row) {
                let detail = json!({ "by": by, "target": row.address() });
                self.audit("unhibernate", &[row, &caller.me], detail);
            }
            views.push(self.view(caller, &self.store.latest(row)));
        }
        let (endpoint, endpoints) = if all { (None, Some(views)) } else { (views.pop(), None) };
        let result = Hibernated { endpoint, endpoints, mirrored: false };
        Ok(Step::Remote(Remote::Mirror(result.into())))
    }

    fn put_to_sleep(&mut self, row: &Endpoint, sleep: Hibernation, by: &str) {
        let detail = json!({ "by": by, "target": row.address(), "provider": sleep.provider });
        self.audit("hibernate", &[row], detail);
        let row = self.store.edit(row, |row| {
            let same = |old: &Hibernation| {
                sleep.is_revivable()
                    && (&old.provider, &old.reference) == (&sleep.provider, &sleep.reference)
            };
            match row.hibernation.take().filter(same) {
                Some(old) => {
                    (row.hibernation, row.wakes.last) =
                        (Some(Hibernation { tickets: old.tickets, ..sleep }), None);
                }
                None => (row.hibernation, row.wakes) = (Some(sleep), WakeLog::default()),
            }
            row.durable = None;
        });
        self.announce(&row);
    }

    /// A spawn that let go of its durable worker without a word has crashed (9.5).
    pub(super) fn hibernate_if_durable(&mut self, row: &Endpoint) {
        if row.durable.is_some() {
            self.store.edit(row, |row| (row.wake, row.waker_grace, row.grace) = (None, None, None));
            self.put_to_sleep(row, Hibernation::new("spawn", row.durable.clone()), "broker");
        }
    }

    /// Hibernates a durable worker that no supervisor holds.
    pub(super) fn put_worker_to_sleep(&mut self, row: &Endpoint) {
        self.put_to_sleep(row, Hibernation::new("spawn", Some(row.id.to_string())), "broker");
    }

    /// Returns whether it was hibernated.
    fn clear_hibernation(&mut self, row: &Endpoint) -> bool {
        let slept = self.store.latest(row).hibernation.is_some();
        if slept {
            self.store.edit(row, |row| (row.hibernation, row.wakes) = (None, WakeLog::default()));
            self.announce(row);
        }
        slept
    }

    /// Ends a hibernation, because the session has come back or is gone.
    pub(super) fn end_hibernation(&mut self, row: &Endpoint, how: &str) {
        if self.clear_hibernation(row) {
            self.audit("wake_done", &[row], json!({ "target": row.address(), "how": how }));
        }
    }

    pub(super) fn machine_wake(&mut self, caller: &Caller, waker: SetMachineWaker) -> Result<Step> {
        require!(caller.me.id.is_human(), Unauthorized, "only the human sets a machine's waker");
        Ok(Step::Remote(Remote::SetWaker(waker)))
    }
}

impl LiveRegistry {
    /// The hibernated agent that a wake ticket takes back (6.4 rule 6).
    pub(super) fn by_ticket(&self, ticket: &str, harness: &str) -> Result<Rc<Endpoint>> {
        let hash = sha256(ticket);
        let is_it = |row: &Rc<Endpoint>| {
            row.hibernation.iter().any(|hibernation| hibernation.tickets.contains(&hash))
                && fits_harness(row, harness)
        };
        let Some(row) = self.store.present().into_iter().find(is_it) else {
            refuse!(Unauthorized, "this wake ticket is unknown or spent")
        };
        require!(
            !self.is_connected(&row.id),
            Unavailable,
            "{} still has a connection; try again",
            row.address()
        );
        Ok(row)
    }

    pub(super) fn agents(&self, caller: &Caller, _: ListAgents) -> Result<AgentList> {
        require!(
            caller.me.id.is_human(),
            Unauthorized,
            "only the human lists what a provider needs to know"
        );
        let facts = |row: &Rc<Endpoint>| {
            let grant = self.store.grant_of(row);
            json!({
                "id": row.id,
                "address": row.address(),
                "handle": row.handle,
                "harness": row.harness,
                "cwd": row.cwd,
                "parent": row.parent.as_ref().and_then(|id| Some(self.store.living(id)?.address())),
                "children": self.store.children(&row.id).iter().filter(|child| child.subagent.is_none() && !child.is_gone()).count(),
                "harness_session": row.harness_session,
                "state": row.state(),
                "presence": self.presence(row),
                "historic": self.is_historic(row),
                "worked_at": row.worked.max(row.mailed.unwrap_or_default()).stamp(),
                "mail_at": row.mailed.map(|at| at.stamp()),
                "connections": self.connections.count_for(&row.id),
                "hibernate": row.hibernation.as_ref().map(|hibernation| &hibernation.provider),
                "unread": self.unread_count(&row.id),
                "handed_back": grant.and_then(|grant| grant.spawn?.handback).is_some(),
            })
        };
        let agents = self.store.local_agents();
        let agents = agents.iter().filter(|row| row.subagent.is_none());
        Ok(AgentList { agents: agents.map(facts).collect() })
    }
}

impl Registry {
    pub(super) fn check_ref(&self, reference: &str) -> Result<()> {
        let fits = reference.chars().count() <= self.most(Limit::WakeRefChars)
            && !reference.contains(|c: char| c.is_control() || clean::is_control(c));
        require!(
            fits,
            InvalidParams,
            "`ref` has no control characters, and {}",
            self.cite(Limit::WakeRefChars)
        );
        parse::no_credential("ref", reference)
    }
}
