//! The account's machines (14.1).

use serde_json::json;
use skep_protocol::scp::{Limit, Presence, check_place};
use skep_protocol::{refuse, require};

use super::Hub;
use crate::methods::{MachineList, MachineReleased, MachineView, ReleaseMachine};
use crate::model::{Credential, Machine, Power, Time};
use crate::{Result, parse};

impl Hub {
    pub(super) fn check_machine_name(&self, name: &str) -> Result<()> {
        check_place("a machine", name)?;
        require!(
            name != self.account(),
            InvalidParams,
            "a machine cannot have the account's name, `{name}`"
        );
        Ok(())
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
        let (name, credential) = (name.to_owned(), credential.hash.clone());
        let machine = Machine { name, credential, is_bridged, ..Machine::default() };
        self.store.put_record(&machine.name, &machine);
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

    pub(super) fn machine_views(&self) -> MachineList {
        let view = |machine: Machine| {
            let mut agents = self.store.of_machine(Some(&machine.name));
            agents.retain(|row| row.is_agent());
            let is_present = |presence| matches!(presence, Presence::Online | Presence::Idle);
            let credential = self.valid(&machine.credential);
            let state = match &credential {
                Err(why) => why.to_string(),
                Ok(_) if self.uplinks.contains_key(&machine.name) => "online".into(),
                Ok(_) if machine.is_bridged => "offline".into(),
                Ok(_) => "client".into(),
            };
            MachineView {
                state,
                bridge: machine.is_bridged,
                last_seen: machine.seen.map(Time::stamp),
                agents: agents.len(),
                present: agents.iter().filter(|row| is_present(row.presence)).count(),
                queued: self.store.queued_count(&machine.name, self.now),
                wake: machine.waker.is_some(),
                expires_at: credential.ok().map(|credential| credential.expires.stamp()),
                name: machine.name,
            }
        };
        MachineList { machines: self.store.records().into_iter().map(view).collect() }
    }

    /// A machine's own login may release it, and the console any.
    pub(super) fn machine_release(
        &mut self,
        by: &Credential,
        ReleaseMachine { machine }: ReleaseMachine,
    ) -> Result<MachineReleased> {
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
        Ok(MachineReleased { released: machine.name })
    }

    pub(super) fn release(&mut self, machine: &str) {
        self.forget_machine(machine);
        self.mirrors.forget_machine(machine);
        self.store.delete_record::<Machine>(machine);
        self.audit("machine_release", &[], json!({ "machine": machine }));
        self.tell_bridges(machine, Vec::new(), true);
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
