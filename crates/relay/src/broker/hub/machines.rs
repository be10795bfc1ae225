//! The account's machines (14.1).

use serde::Deserialize;
use serde_json::{Value, json};
use skep_protocol::scp::{Limit, Presence, check_place};
use skep_protocol::{refuse, require};

use crate::broker::{Broker, Effect};
use crate::model::{Credential, EndpointId, Machine, Power, Time};
use crate::{Result, parse};

#[derive(Deserialize)]
pub(super) struct Named {
    machine: String,
}

impl Broker {
    pub(super) fn check_machine_name(&self, name: &str) -> Result<()> {
        check_place("a machine", name)?;
        require!(
            name != self.account(),
            InvalidParams,
            "a machine cannot have the account's name, `{name}`"
        );
        Ok(())
    }

    pub(super) fn edit_machine(&self, name: &str, change: impl FnOnce(&mut Machine, Time)) {
        if let Some(mut machine) = self.store.record(name) {
            change(&mut machine, self.now);
            self.store.put_record(name, &machine);
        }
    }

    pub(super) fn add_machine(
        &self,
        name: &str,
        credential: &Credential,
        is_bridged: bool,
    ) -> Result<()> {
        require!(
            self.store.records::<Machine>().len() < self.most(Limit::Machines),
            TooLarge,
            "the account has too many machines: {}; release one in the console",
            self.cite(Limit::Machines)
        );
        let machine = Machine {
            name: name.into(),
            credential: credential.hash.clone(),
            is_bridged,
            ..Machine::default()
        };
        self.store.put_record(name, &machine);
        Ok(())
    }

    pub(super) fn bind_client_machine(&self, name: &str, credential: &Credential) -> Result<()> {
        match self.store.record::<Machine>(name) {
            None => self.add_machine(name, credential, false)?,
            Some(Machine { is_bridged: true, .. }) => {
                refuse!(InvalidParams, "`{name}` has a broker, and its endpoints are claimed there")
            }
            Some(machine) => {
                require!(
                    machine.credential == credential.hash,
                    Unauthorized,
                    "`{name}` is bound to another credential"
                );
            }
        }
        self.edit_machine(name, |machine, now| machine.seen = Some(now));
        Ok(())
    }

    /// Makes room for one more endpoint, or for the one that has just been `added`. The agent that
    /// has been offline longest goes, unless mail waits for it.
    pub(in crate::broker) fn keep_to_room(&self, added: Option<&EndpointId>) -> Result<()> {
        let mut rows = self.store.of_machine(None);
        rows.retain(|row| Some(&row.id) != added);
        if rows.len() < self.most(Limit::Endpoints) {
            return Ok(());
        }
        rows.retain(|row| {
            row.is_agent()
                && row.presence == Presence::Offline
                && !self.within(row.active(), Limit::HistoricAfterS)
        });
        rows.sort_by_key(|row| row.active());
        let Some(spare) = rows.iter().find(|row| self.unread_count(&row.id) == 0) else {
            refuse!(
                TooLarge,
                "the account has too many endpoints: at the hub, {}",
                self.cite(Limit::Endpoints)
            )
        };
        self.store.delete_endpoint(&spare.id);
        Ok(())
    }

    pub(super) fn machine_views(&self) -> Value {
        let view = |machine: Machine| {
            let agents = Vec::from_iter(
                self.store.of_machine(Some(&machine.name)).into_iter().filter(|row| row.is_agent()),
            );
            let present = agents
                .iter()
                .filter(|row| matches!(row.presence, Presence::Online | Presence::Idle))
                .count();
            let credential = self.valid(&machine.credential);
            let state = match &credential {
                Err(why) => why.to_string(),
                Ok(_) if self.hub.uplinks.contains_key(&machine.name) => "online".into(),
                Ok(_) if machine.is_bridged => "offline".into(),
                Ok(_) => "client".into(),
            };
            json!({
                "name": machine.name, "state": state, "bridge": machine.is_bridged, "last_seen": machine.seen.map(Time::stamp),
                "agents": agents.len(), "present": present, "queued": self.store.queued_count(&machine.name, self.now),
                "wake": machine.waker.is_some(), "expires_at": credential.ok().map(|credential| credential.expires.stamp()),
            })
        };
        json!({ "machines": Vec::from_iter(self.store.records().into_iter().map(view)) })
    }

    /// A machine's own login may release it, and the console any.
    pub(super) fn machine_release(
        &mut self,
        by: &Credential,
        Named { machine }: Named,
    ) -> Result<Value> {
        let Some(machine) = self.store.record::<Machine>(&machine) else {
            refuse!(NotFound, "there is no machine `{}`", parse::quote(&machine))
        };
        if by.power != Power::Console && by.hash != machine.credential {
            return Err(self.confirm_in_console("releasing another machine"));
        }
        if machine.is_bridged {
            self.revoke(&machine.credential);
        }
        self.release(&machine.name);
        Ok(json!({ "released": machine.name }))
    }

    pub(super) fn release(&mut self, machine: &str) {
        self.forget_machine(machine);
        self.store.delete_record::<Machine>(machine);
        self.audit("machine_release", &[], None, json!({ "machine": machine }));
        let params = json!({ "machine": machine, "endpoints": [], "full": true, "own": true, "released": true });
        self.effects.extend(
            self.hub.uplinks().map(|uplink| Effect::Push(uplink, "endpoints", params.clone())),
        );
    }

    pub(super) fn sweep_machines(&mut self) {
        for machine in self.store.records::<Machine>().iter().filter(|machine| !machine.is_bridged)
        {
            let is_present =
                self.store.of_machine(Some(&machine.name)).iter().any(|row| row.connected);
            let is_idle = !is_present
                && !machine.seen.is_some_and(|at| self.within(at, Limit::ClientMachineIdleS));
            if is_idle || self.valid(&machine.credential).is_err() {
                self.release(&machine.name);
            }
        }
    }
}
