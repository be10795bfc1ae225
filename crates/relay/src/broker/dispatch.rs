//! From a request to its handler: who may call what (6.6, Appendix A).

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use skep_protocol::scp::Hello;
use skep_protocol::scp::Request;
use skep_protocol::scp::methods::{self, Method};
use skep_protocol::{refuse, require, value};

use super::bridge::Call;
use super::caller::{Auth, Caller};
use super::gate::Pending;
use super::hub::PeerRequest;
use super::io::Ticket;
use super::waits::Wait;
use super::{Broker, ConnectionId, PeerCall};
use crate::{Result, parse};

/// The parameters of a method that has none.
pub(super) type Nothing = IgnoredAny;

/// How far a handler got.
pub(super) enum Step {
    Done(Value),
    /// The request waits for at most so many seconds.
    Wait(Wait, f64),
    /// It waits until the judge's model has answered.
    Judge(Box<Pending>),
    /// It waits until the hub has answered.
    Hub(Call),
    /// It waits until other hubs have answered.
    Peers(PeerRequest, Vec<PeerCall>),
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

/// What a handler of a method whose result is `R` may return.
trait Reply<R>: Into<Step> {}

impl<R: Serialize> Reply<R> for R {}

impl<R> Reply<R> for Step {}

fn handle<M: Method, R: Reply<M::Result>>(
    params: Map<String, Value>,
    handler: impl FnOnce(M) -> Result<R>,
) -> Result<Step> {
    call(params, handler)
}

macro_rules! handlers {
    ($($open:ident, $undo:ident: $($method:ident => $handler:ident),*;)*) => {
        fn method(name: &str) -> Option<(Open, Undo, Handler)> {
            Some(match name {
                // A send's fields are read one by one, since 7.3 gives the order of its refusals.
                methods::SendMessage::NAME => (Open::Bound, Undo::No, Broker::send),
                methods::AskQuestion::NAME => (Open::Bound, Undo::No, Broker::ask),
                $($(methods::$method::NAME => (Open::$open, Undo::$undo, |broker, caller, params| {
                    handle(params, |method: methods::$method| broker.$handler(caller, method))
                }),)*)*
                _ => return None,
            })
        }
    };
}

handlers! {
    Bound, No: AwaitReply => ask_wait, ReadInbox => inbox, Acknowledge => ack;
    Bound, No: FindMessage => message, GetReceipts => receipts, Adopt => adopt;
    Bound, No: ReleaseHold => hold_release;
    Bound, Yes: SetTitle => title, Rename => rename, Leave => leave, AcceptLink => link_accept;
    Bound, Yes: Unlink => unlink, Hibernate => hibernate, ListAgents => agents;
    Bound, Yes: SetMachineWaker => machine_wake, EndWorker => spawn_end;
    Bound, Yes: ListHolds => holds, ShowHold => hold_show, RefuseHold => hold_refuse;
    Hooks, No: WhoAmI => whoami, SetStatus => status, ReportActivity => event, Inject => inject;
    Hooks, No: ConfirmShown => injected, AwaitWorkers => stop_wait, ReportPrompt => prompted;
    Hooks, No: SetWake => wake, AwaitWake => wake_wait;
    HooksOnly, No: InferTitle => title_infer, SetSubagentTitle => subagent_title;
    HooksOnly, No: RecordTurn => peek_turn;
    Scope, Yes: ShowRules => rules, SetRules => rules_set, WidenRules => rules_widen;
    Scope, Yes: LiftCap => rules_lift, MintGrant => grant, ManageGroup => group;
    Scope, Yes: ManageAdmins => admin, ListPeers => peers;
    Scope, Yes: PeekAt => peek, SetPeek => peek_set, ListPeekers => peek_who;
    Observers, No: ListEndpoints => list, TakeSnapshot => snapshot, Watch => watch, ReadLog => log;
    Observers, No: ExplainReach => why, ShowPolicy => policy, CheckPolicy => policy_check;
    Observers, No: GetHubLink => cloud_status, Relink => bridge_relink;
    Observers, No: ReadSteers => spawn_steers, ReportExit => spawn_exit;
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
            Hello::NAME => self.hello(connection, params).map(Step::Done),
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
            Ok(Step::Peers(peer_request, calls)) => {
                self.call_peers(Some(ticket), peer_request, calls);
            }
            Err(refusal) => {
                if !self.is_stranger(ticket.connection) {
                    self.audit_refusal(ticket.connection, &refusal);
                }
                self.respond(ticket, Err(refusal));
            }
        }
    }
}
