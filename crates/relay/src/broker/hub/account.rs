//! Managing the account, from the console or with a credential: who may call what (14.3, 15.7).

use serde_json::{Map, Value, json};
use skep_protocol::scp::{Code, HoldState, Presence, Refusal};
use skep_protocol::{refuse, require};

use crate::broker::caller::{Auth, Caller};
use crate::broker::dispatch::{Nothing, Step, call};
use crate::broker::{Broker, Card, ConnectionId, Role};
use crate::model::{Contact, ContactState, Credential, Power};
use crate::{Result, parse};

/// Who may call a method, from the least to the most.
#[derive(PartialEq, PartialOrd)]
enum Rank {
    Anyone,
    Login,
    Console,
}

type Handler = fn(&mut Broker, &Credential, Map<String, Value>) -> Result<Step>;

/// Each method is handled by the function of its name.
macro_rules! methods {
    ($($rank:ident: $($name:ident)*;)*) => {
        fn method(name: &str) -> Option<(Rank, Handler)> {
            Some(match name {
                $($(stringify!($name) => (Rank::$rank, |hub, by, params| {
                    call(params, |params| hub.$name(by, params))
                }),)*)*
                _ => return None,
            })
        }
    };
}

methods! {
    Anyone: overview machines swarm judge;
    Login: machine_release contacts contact_decline contact_revoke contact_block contact_update;
    Console: contact_invite contact_accept judge_set;
    Console: credentials credential_create credential_revoke sign_out;
}

impl Broker {
    pub(super) fn card(&self) -> &Card {
        let Role::Hub(card) = &self.settings.role else { unreachable!("only a hub asks") };
        card
    }

    /// Without a credential, it is the hub's own process that asks.
    pub(super) fn manage(
        &mut self,
        connection: ConnectionId,
        by: Option<&Credential>,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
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
            ("holds", _) => call(params, |params| self.holds(&reviewer, params)),
            ("hold_show", _) => call(params, |params| {
                let mut hold = self.hold_show(&reviewer, params)?;
                if rank != Rank::Console {
                    (hold.body, hold.redactions) = (None, None);
                }
                Ok(hold)
            }),
            ("hold_release" | "hold_refuse", _) if rank != Rank::Console => {
                Err(self.confirm_in_console("reviewing a held message"))
            }
            ("hold_release", _) => call(params, |params| self.hold_release(&reviewer, params)),
            ("hold_refuse", _) => call(params, |params| self.hold_refuse(&reviewer, params)),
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
        let mut refusal = Code::Unauthorized.because(format_args!(
            "{what} takes a person in the hub's console, {}",
            self.card().url
        ));
        refusal.detail.ruling.insert("error".into(), "confirm_in_dashboard".into());
        refusal
    }

    fn overview(&mut self, by: &Credential, _: Nothing) -> Result<Value> {
        let Card { account, url, key } = self.card();
        let invitations = self
            .store
            .records::<Contact>()
            .iter()
            .filter(|contact| contact.state == ContactState::PendingIn)
            .count();
        Ok(json!({
            "account": account, "url": url, "fingerprint": parse::fingerprint(key), "name": by.name, "power": by.power,
            "invitations": invitations, "holds": self.store.holds(HoldState::Held).len(),
        }))
    }

    fn machines(&mut self, _: &Credential, _: Nothing) -> Result<Value> {
        Ok(self.machine_views())
    }

    /// Every machine's agents, and who wrote to whom lately.
    fn swarm(&mut self, _: &Credential, _: Nothing) -> Result<Value> {
        let viewer =
            Caller { connection: ConnectionId::NONE, me: self.human(), auth: Auth::Observer };
        let mut rows = self.store.of_machine(None);
        rows.retain(|row| {
            row.is_agent() && (row.presence != Presence::Offline || !self.is_historic(row))
        });
        let unread = rows.iter().map(|row| (row.id.to_string(), self.unread_count(&row.id)));
        let endpoints = Vec::from_iter(rows.iter().map(|row| self.view(&viewer, row)));
        Ok(
            json!({ "endpoints": endpoints, "unread": Value::from_iter(unread), "flow": self.hub.flow }),
        )
    }
}
