//! From a request to its handler: who may call what (6.6, Appendix A).

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use skep_protocol::scp::Request;
use skep_protocol::{refuse, require, value};

use super::bridge::Call;
use super::caller::{Auth, Caller};
use super::gate::Pending;
use super::hub::Mission;
use super::io::Ticket;
use super::waits::Wait;
use super::{Broker, ConnectionId, PeerCall};
use crate::{Result, parse};

/// The parameters of a method that has none.
pub(super) type Nothing = IgnoredAny;

/// How far a handler got.
pub(super) enum Step {
    Done(Value),
    /// For at most so many seconds.
    Wait(Wait, f64),
    /// Until the judge's model has answered.
    Judge(Box<Pending>),
    /// Until the hub has.
    Hub(Call),
    /// Until other hubs have.
    Peers(Mission, Vec<PeerCall>),
}

impl<T: Serialize> From<T> for Step {
    fn from(result: T) -> Self {
        Self::Done(value::json(&result))
    }
}

/// Who may call a method, besides a bound endpoint.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    /// Nobody.
    Bound,
    Hooks,
    /// Hooks, and not a bound endpoint.
    HooksOnly,
    /// Observers with a lineage.
    Scope,
    Observers,
}

/// Whether a refused request is undone. One that sends checks before it writes, and what it
/// writes about a refusal, such as a pause, has to stay.
#[derive(Clone, Copy)]
enum Undo {
    Yes,
    No,
}

type Handler = fn(&mut Broker, &Caller, Map<String, Value>) -> Result<Step>;

pub(super) fn call<P: DeserializeOwned, R: Into<Step>>(
    params: Map<String, Value>,
    handler: impl FnOnce(P) -> Result<R>,
) -> Result<Step> {
    handler(parse::typed(params.into())?).map(Into::into)
}

/// Each method is handled by the function of its name.
macro_rules! methods {
    ($($open:ident, $undo:ident: $($name:ident)*;)*) => {
        fn method(name: &str) -> Option<(Open, Undo, Handler)> {
            Some(match name {
                $($(stringify!($name) => (Open::$open, Undo::$undo, |broker, caller, params| {
                    call(params, |params| broker.$name(caller, params))
                }),)*)*
                _ => return None,
            })
        }
    };
}

methods! {
    Bound, No: send ask ask_wait inbox ack message receipts adopt hold_release;
    Bound, Yes: title rename leave link_accept unlink hibernate agents machine_wake spawn_end;
    Bound, Yes: holds hold_show hold_refuse;
    Hooks, No: whoami status event inject injected stop_wait prompted wake wake_wait;
    HooksOnly, No: title_infer subagent_title peek_turn;
    Scope, Yes: rules rules_set rules_widen rules_lift grant group admin peers;
    Scope, Yes: peek peek_set peek_who;
    Observers, No: list snapshot watch log why policy policy_check;
    Observers, No: cloud_status bridge_relink spawn_steers spawn_exit;
}

fn admit(open: Open, caller: &Caller) -> Result<()> {
    match (caller.auth, open) {
        (Auth::Hook | Auth::ForeignHook, Open::Hooks | Open::HooksOnly) => Ok(()),
        (Auth::Hook | Auth::ForeignHook, Open::Scope) => {
            refuse!(ScopeRefused, "a hook has no say in scopes")
        }
        (Auth::Hook | Auth::ForeignHook, _) => refuse!(Unauthorized, "a hook may not call this"),
        (Auth::Observer | Auth::Onlooker, Open::Observers) | (Auth::Onlooker, Open::Scope) => {
            Ok(())
        }
        (Auth::Observer | Auth::Onlooker, _) => {
            refuse!(Unauthorized, "this connection only observes")
        }
        (_, Open::HooksOnly) => refuse!(Unauthorized, "only a hook may call this"),
        _ => Ok(()),
    }
}

impl Broker {
    pub(super) fn serve(&mut self, connection: ConnectionId, request: Request) {
        let Some(Request { id, method, params }) = self.unless_early(connection, request) else {
            return;
        };
        if self.connections.contains_key(&connection) {
            let step = self.perform(connection, &method, params);
            self.conclude(Ticket { connection, id }, step);
        }
    }

    fn perform(
        &mut self,
        connection: ConnectionId,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        require!(!self.stopping, Unauthorized, "{}", skep_protocol::scp::Refusal::STOPPING);
        match name {
            _ if self.is_hub() => self.perform_at_hub(connection, name, params),
            "hello" => self.hello(connection, params).map(Step::Done),
            _ => self.perform_bound(connection, name, params),
        }
    }

    pub(super) fn perform_bound(
        &mut self,
        connection: ConnectionId,
        name: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        let mut caller = self.caller(connection)?;
        let found = method(name);
        admit(found.map_or(Open::Bound, |(open, ..)| open), &caller)?;
        let Some((_, undo, handler)) = found else {
            refuse!(MethodNotFound, "there is no method `{}`", parse::quote(name))
        };
        caller.me = self.touch(&caller);
        match undo {
            Undo::Yes => self.atomically(|broker| handler(broker, &caller, params)),
            Undo::No => handler(self, &caller, params),
        }
    }

    /// Answers a request, or puts it aside.
    pub(super) fn conclude(&mut self, ticket: Ticket, step: Result<Step>) {
        match step {
            Ok(Step::Done(result)) => self.respond(ticket, Ok(result)),
            Ok(Step::Wait(wait, seconds)) => self.park(ticket, wait, seconds),
            Ok(Step::Judge(pending)) => self.refer(ticket, *pending),
            Ok(Step::Hub(call)) => self.call_hub(Some(ticket), call),
            Ok(Step::Peers(mission, calls)) => self.call_peers(Some(ticket), mission, calls),
            Err(refusal) => {
                if !self.is_stranger(ticket.connection) {
                    self.audit_refusal(ticket.connection, &refusal);
                }
                self.respond(ticket, Err(refusal));
            }
        }
    }
}
