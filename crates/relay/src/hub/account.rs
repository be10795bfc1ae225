//! Managing the account, from the console or with a credential: who may call what (14.3, 15.7).

use serde_json::{Map, Value, json};
use skep_protocol::scp::methods::{ListHolds, Method, RefuseHold, ReleaseHold, ShowHold};
use skep_protocol::scp::{Code, HoldState, Presence, Refusal};
use skep_protocol::{refuse, require};

use super::{Hub, HubStep};
use crate::core::{Auth, Breaker, Caller, call};
use crate::judge::HostedJudge;
use crate::methods::{
    AcceptContact, BlockContact, CreateCredential, DeclineContact, GetJudge, GetOverview, GetSwarm,
    InviteContact, ListContacts, ListCredentials, ListMachines, MachineList, Overview,
    ReleaseMachine, RevokeContact, RevokeCredential, SignOut, SwarmView, UpdateContact,
};
use crate::model::{ContactState, Credential, Power};
use crate::{Card, ConnectionId, Result, parse};

/// Who may call a method, from the least to the most.
#[derive(PartialEq, PartialOrd)]
enum Rank {
    Anyone,
    Login,
    Console,
}

type Handler = fn(&mut Hub, &Credential, Map<String, Value>) -> Result<HubStep>;

macro_rules! handlers {
    ($($rank:ident: $($method:ident => $handler:ident),*;)*) => {
        fn method(name: &str) -> Option<(Rank, Handler)> {
            Some(match name {
                $($($method::NAME => (Rank::$rank, |hub, by, params| {
                    call(params, |method: $method| hub.$handler(by, method))
                }),)*)*
                _ => return None,
            })
        }
    };
}

handlers! {
    Anyone: GetOverview => overview, ListMachines => machines, GetSwarm => swarm, GetJudge => judge;
    Login: ReleaseMachine => machine_release, ListContacts => contacts;
    Login: DeclineContact => contact_decline, RevokeContact => contact_revoke;
    Login: BlockContact => contact_block, UpdateContact => contact_update;
    Console: InviteContact => contact_invite, AcceptContact => contact_accept;
    Console: ListCredentials => credentials, CreateCredential => credential_create;
    Console: RevokeCredential => credential_revoke, SignOut => sign_out, HostedJudge => judge_set;
}

impl Hub {
    /// Without a credential, it is the hub's own process that asks.
    pub(super) fn manage(
        &mut self,
        connection: ConnectionId,
        by: Option<&Credential>,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<HubStep> {
        let Some(by) = by else { return call(params, |order| self.issue(order)) };
        let rank = match by.power {
            Power::Console => Rank::Console,
            Power::Machine => Rank::Login,
            Power::Api | Power::Mcp => Rank::Anyone,
        };
        if rank != Rank::Console {
            self.meter_call(connection, by, false, name)?;
        }
        let reviewer = Caller { connection, me: self.human(), auth: Auth::Tty };
        match (name, method(name)) {
            (ListHolds::NAME, _) => call(params, |params| self.holds(&reviewer, params)),
            (ShowHold::NAME, _) => call(params, |params| {
                let mut hold = self.hold_show(&reviewer, params)?;
                if rank != Rank::Console {
                    (hold.body, hold.redactions) = (None, None);
                }
                Ok(hold)
            }),
            (ReleaseHold::NAME | RefuseHold::NAME, _) if rank != Rank::Console => {
                Err(self.confirm_in_console("reviewing a held message"))
            }
            (ReleaseHold::NAME, _) => call(params, |hold| self.hold_release(&reviewer, hold)),
            (RefuseHold::NAME, _) => call(params, |params| self.hold_refuse(&reviewer, params)),
            (_, None) => refuse!(MethodNotFound, "there is no method `{}`", parse::quote(name)),
            (_, Some((Rank::Console, _))) if rank != Rank::Console => {
                Err(self.confirm_in_console("this"))
            }
            (_, Some((needed, handler))) => {
                require!(
                    rank >= needed,
                    Unauthorized,
                    "this takes a machine's login, or the console"
                );
                self.atomically(|hub| handler(hub, by, params))
            }
        }
    }

    pub(super) fn confirm_in_console(&self, what: &str) -> Refusal {
        let why = format!("{what} takes a person in the hub's console, {}", self.card().url);
        let mut refusal = Code::Unauthorized.because(why);
        refusal.detail.ruling.insert("error".into(), "confirm_in_dashboard".into());
        refusal
    }

    fn overview(&self, by: &Credential, _: GetOverview) -> Result<Overview> {
        let Card { account, url, key } = self.card().clone();
        let (name, power, fingerprint) = (by.name.clone(), by.power, parse::fingerprint(&key));
        let invitations = self.contacts_in(ContactState::PendingIn).count();
        let holds = self.store.holds(HoldState::Held).len();
        Ok(Overview { account, url, fingerprint, name, power, invitations, holds })
    }

    fn machines(&self, _: &Credential, _: ListMachines) -> Result<MachineList> {
        Ok(self.machine_views())
    }

    /// Every machine's agents, and who wrote to whom lately.
    fn swarm(&self, _: &Credential, _: GetSwarm) -> Result<SwarmView> {
        let viewer = Caller { auth: Auth::Observer, ..Caller::standing_for(self.human()) };
        let mut rows = self.store.of_machine(None);
        rows.retain(|row| {
            row.is_agent() && (row.presence != Presence::Offline || !self.is_historic(row))
        });
        let unread = rows.iter().map(|row| (row.id.to_string(), self.unread_count(&row.id).into()));
        let endpoints = rows.iter().map(|row| self.view(&viewer, row)).collect();
        Ok(SwarmView { endpoints, unread: unread.collect(), flow: self.flow.clone().into() })
    }

    fn judge(&self, _: &Credential, _: GetJudge) -> Result<HostedJudge> {
        Ok(self.store.record("").unwrap_or_default())
    }

    fn judge_set(&mut self, _: &Credential, settings: HostedJudge) -> Result<HostedJudge> {
        settings.check()?;
        self.store.put_record("", &settings);
        self.core.breaker = Breaker::default();
        self.audit("judge_settings", &[], json!({ "mode": settings.mode }));
        Ok(settings)
    }
}
