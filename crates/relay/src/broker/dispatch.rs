//! From a request to its handler: who may call what (6.6, Appendix A).

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};
use skep_protocol::scp::Request;
use skep_protocol::{refuse, require, value};

use super::caller::{Auth, Caller};
use super::gate::Pending;
use super::io::Ticket;
use super::waits::Wait;
use super::{Broker, ConnectionId};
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

fn call<P: DeserializeOwned, R: Into<Step>>(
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
    pub(super) fn serve(
        &mut self,
        connection: ConnectionId,
        Request { id, method, params }: Request,
    ) {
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
        require!(!self.stopping, Unauthorized, "the relay broker is stopping");
        if name == "hello" {
            return self.hello(connection, params).map(Step::Done);
        }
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
            Err(refusal) => {
                self.audit_refusal(ticket.connection, &refusal);
                self.respond(ticket, Err(refusal));
            }
        }
    }

    fn cloud_status(&mut self, _: &Caller, _: Nothing) -> Result<Value> {
        Ok(json!({ "enabled": false }))
    }

    fn bridge_relink(&mut self, caller: &Caller, nothing: Nothing) -> Result<Value> {
        self.cloud_status(caller, nothing)
    }

    fn machine_wake(&mut self, caller: &Caller, _: Nothing) -> Result<Value> {
        require!(caller.me.id.is_human(), Unauthorized, "only the human sets a machine's waker");
        refuse!(Unavailable, "this broker is not linked to a hub")
    }
}
