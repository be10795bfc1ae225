//! Whom a message goes to, in which thread, and at which hop (7.3 checks 12 to 15, 7.4, 7.5, 12.1).

use std::rc::Rc;

use serde_json::json;
use skep_protocol::scp::{Limit, MessageKind, Presence, clean};
use skep_protocol::{refuse, require};

use super::Broker;
use super::address::no_endpoint;
use super::caller::Caller;
use crate::model::{Contact, Draft, Endpoint, EndpointId, GroupId, Message, MessageId};
use crate::scope::Dir;
use crate::{Result, parse};

/// The stretch of a message's way that begins here.
#[derive(Default)]
pub(super) enum Leg {
    /// Into inboxes, or a hub's queues, within the account.
    #[default]
    Home,
    /// The message goes from a broker to its hub.
    Bridge,
    /// It goes from a hub to a contact's.
    Egress(Contact),
    /// It comes from a contact's hub into a queue.
    Ingress(Contact),
}

#[derive(Default)]
pub(super) struct Route {
    pub(super) leg: Leg,
    pub(super) recipients: Vec<Rc<Endpoint>>,
    /// Those of them that stand in for a spawn that has not joined.
    starting: Vec<EndpointId>,
    /// The groups that it fans out to, by name.
    pub(super) groups: Vec<String>,
    pub(super) parent: Option<Message>,
    /// `None` starts a thread with a new id.
    pub(super) thread: Option<String>,
    pub(super) hop: u64,
}

impl Route {
    pub(super) fn is_starting(&self, recipient: &Endpoint) -> bool {
        self.starting.contains(&recipient.id)
    }
}

impl Broker {
    pub(super) fn route(&mut self, caller: &Caller, draft: &Draft) -> Result<Route> {
        let me = &caller.me;
        let parent = draft.reply_to.as_ref().and_then(|id| self.store.message(id));
        let parent = parent.filter(|message| self.store.in_thread(&me.id, &message.thread));
        require!(
            parent.is_some() == draft.reply_to.is_some(),
            NotFound,
            "`reply_to` names no message in a thread of yours"
        );
        let mut route = Route { leg: self.leg(me, draft)?, ..Route::default() };
        for target in &draft.to {
            let found = self.expand(
                caller,
                target,
                parent.as_ref().filter(|_| draft.kind == MessageKind::Reply),
                &mut route,
            )?;
            let is_new = |recipient: &Rc<Endpoint>| {
                route.recipients.iter().all(|known| known.id != recipient.id)
            };
            route.recipients.extend(Vec::from_iter(found.into_iter().filter(is_new)));
        }
        for to in route.recipients.iter().filter(|recipient| {
            draft.live && !route.is_starting(recipient) && !recipient.is_contact()
        }) {
            require!(self.is_live(to), NotLive, "no live session holds {}", to.address());
        }
        require!(
            route.recipients.len() <= self.most(Limit::FanOutTotal),
            TooLarge,
            "too many recipients: {}",
            self.cite(Limit::FanOutTotal)
        );
        route.thread = match (&parent, &draft.thread) {
            (Some(parent), _) => Some(parent.thread.clone()),
            (None, name) => {
                name.as_ref().map(|name| self.thread_named(caller, name)).transpose()?
            }
        };
        let follows = parent.as_ref().map_or(0, |parent| parent.hop + 1);
        let follows = follows.max(draft.cross_account.as_ref().map_or(0, |origin| origin.hop));
        route.hop = if caller.is_tty() { 0 } else { follows.max(self.causal_hop(me)) };
        Ok(Route { parent, ..route })
    }

    fn leg(&self, from: &Endpoint, draft: &Draft) -> Result<Leg> {
        let places = Vec::from_iter(draft.to.iter().map(|address| self.locate(from, address)));
        let account = places.iter().find_map(|place| place.as_ref()?.account);
        if account.is_some() || from.is_contact() {
            self.check_fit_to_cross(draft)?;
        }
        if self.is_hub() {
            return self.leg_at_hub(from, account, draft);
        }
        let remote = places.iter().flatten().filter(|place| place.machine.is_some()).count();
        if remote == 0 {
            return Ok(Leg::Home);
        }
        require!(
            remote == places.len(),
            InvalidParams,
            "one send goes to this machine or to others, not to both"
        );
        match self.login() {
            Some(_) => self.check_forward(from, draft).map(|()| Leg::Bridge),
            None => Err(no_endpoint(&draft.to[0])),
        }
    }

    fn expand(
        &mut self,
        caller: &Caller,
        target: &str,
        answers: Option<&Message>,
        route: &mut Route,
    ) -> Result<Vec<Rc<Endpoint>>> {
        let me = &caller.me;
        let mut members = match target.strip_prefix("group:") {
            Some(name) => {
                let members = self
                    .reach()
                    .group_id(name)
                    .map(|id| self.members(name, &id))
                    .unwrap_or_default();
                require!(
                    members.iter().any(|member| member.id == me.id),
                    NotFound,
                    "you are in no group `{}`, and only a group's members send to it",
                    parse::quote(name)
                );
                route.groups.push(name.to_owned());
                members
            }
            None if target == "tree:children" => self.store.children(&me.id),
            None => {
                let held = self.resolve(me, target).map(|row| self.refresh(&row));
                let is_over =
                    held.is_none_or(|row| row.is_done() || row.presence == Presence::Offline);
                let Some(grant) = is_over.then(|| self.starting(me, target)).flatten() else {
                    return Ok(vec![self.reachable(caller, target, answers)?]);
                };
                let worker = self.stand_in(&grant);
                route.starting.push(worker.id.clone());
                return Ok(vec![worker.into()]);
            }
        };
        members.retain(|member| {
            member.id != me.id && !member.is_gone() && self.passes(caller, member, answers)
        });
        require!(
            !members.is_empty(),
            NotFound,
            "`{}` has nobody that you can reach",
            parse::quote(target)
        );
        require!(
            members.len() <= self.most(Limit::FanOutMax),
            TooLarge,
            "`{target}` has too many members: {}",
            self.cite(Limit::FanOutMax)
        );
        Ok(members)
    }

    pub(super) fn members(&self, name: &str, id: &GroupId) -> Vec<Rc<Endpoint>> {
        if *id != GroupId::policy() {
            return self.store.members(id);
        }
        let everyone = self.store.local_agents().into_iter().chain([self.human()]);
        everyone.filter(|member| self.reach().in_policy_group(name, member)).collect()
    }

    /// `scopeDecision` (10.4). `answers` is the message that a reply is to.
    fn passes(&self, caller: &Caller, to: &Endpoint, answers: Option<&Message>) -> bool {
        let reach = self.reach();
        reach.in_scope(&caller.me, caller.is_tty(), to)
            || answers.is_some_and(|request| reach.grants_reply(&caller.me, to, request))
    }

    /// The endpoint at an address, if it is in the caller's scope.
    pub(super) fn reachable(
        &self,
        caller: &Caller,
        address: &str,
        answers: Option<&Message>,
    ) -> Result<Rc<Endpoint>> {
        let Some(to) = self.resolve(&caller.me, address) else {
            // A row that the caller cannot see, as for a hidden one: the log's ids tell nothing.
            let (nobody, detail) =
                (Endpoint::default(), json!({ "to": parse::quote(address), "absent": true }));
            self.audit_sparingly("scope_refused", &[&caller.me, &nobody], detail);
            return Err(no_endpoint(address));
        };
        if self.passes(caller, &to, answers) {
            return Ok(to);
        }
        let (me, reach) = (&caller.me, self.reach());
        self.audit_sparingly("scope_refused", &[me, &to], json!({ "to": to.address() }));
        if !(me.is_agent() && reach.governs(me, &to)) {
            return Err(no_endpoint(address));
        }
        let (side, dir, other) = if reach.admits(me, Dir::Out, &to).is_err() {
            (me, Dir::Out, &to)
        } else {
            (&to, Dir::In, me)
        };
        refuse!(
            ScopeRefused,
            "{}",
            reach.explain(side, dir, other, &|id| self.naming(caller, id), true)
        )
    }

    /// Whether a session holds it, or did a moment ago (check 13a).
    pub(super) fn is_live(&self, row: &Endpoint) -> bool {
        !row.is_agent() || (row.hibernation.is_none() && !self.is_away(row))
    }

    pub(super) fn check_policy_loaded(&self) -> Result<()> {
        if let Some(Err(why)) = &self.policy_file.document {
            refuse!(
                PolicyRefused,
                "nothing is sent until the policy {} is mended: {why}",
                self.policy_file.path.display()
            );
        }
        Ok(())
    }

    pub(super) fn check_policy(&self, from: &Endpoint, to: &Endpoint) -> Result<()> {
        self.check_policy_loaded()?;
        if let Some(why) = self.reach().policy_refusal(from, to) {
            refuse!(
                PolicyRefused,
                "the policy refuses messages from {} to {}: {why}",
                from.address(),
                to.address()
            );
        }
        Ok(())
    }

    fn thread_named(&self, caller: &Caller, name: &str) -> Result<String> {
        require!(
            (1..=64).contains(&name.chars().count()) && clean::line(name) == name,
            InvalidParams,
            "a thread's name is one line of 1 to 64 characters"
        );
        parse::no_credential("thread's name", name)?;
        if self.store.thread_exists(name) {
            return Ok(name.to_owned());
        }
        let mut named = match self.store.message(&MessageId::new(name)) {
            Some(message) => vec![message],
            None => self.with_suffix(name),
        };
        named.retain(|message| self.store.in_thread(&caller.me.id, &message.thread));
        match &named[..] {
            [only] => Ok(only.thread.clone()),
            _ if name.starts_with("msg_") => {
                refuse!(NotFound, "`{name}` names no message in a thread of yours")
            }
            _ => Ok(name.to_owned()),
        }
    }

    pub(super) fn causal_hop(&self, sender: &Endpoint) -> u64 {
        let received = sender.received.filter(|(_, at)| self.within(*at, Limit::CausalWindowS));
        received.map_or(0, |(hop, _)| hop + 1)
    }
}
