//! Connections, and the powers of whoever is at the other end (6.6).

use std::rc::Rc;

use skep_protocol::{refuse, require};

use skep_protocol::scp::{Cause, Code};

use super::{Broker, ConnectionId};
use crate::Result;
use crate::model::{Endpoint, EndpointId, Time};

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Auth {
    Session,
    #[strum(serialize = "self")]
    Attested,
    Lineage,
    /// The human at a terminal.
    Tty,
    /// The human without one.
    #[strum(serialize = "human")]
    Unverified,
    Hook,
    /// A hook of another harness instance than the one that holds the endpoint.
    #[strum(serialize = "hook")]
    ForeignHook,
    /// An observer whose lineage lands on an agent, and that sees what the agent sees.
    #[strum(serialize = "lineage")]
    Onlooker,
    /// An observer that sees everything.
    Observer,
}

/// What `hello` made of a connection.
#[derive(Debug, Clone)]
pub(super) struct Binding {
    /// An [`Auth::Observer`] is bound to the human.
    pub(super) endpoint: EndpointId,
    pub(super) auth: Auth,
    /// It makes the endpoint connected.
    pub(super) counts: bool,
    /// Its claim came with a grant or a ticket, as a spawn's does.
    pub(super) vouched: bool,
    /// The waker's run that it lasts for.
    pub(super) run: Option<u64>,
    pub(super) cwd: Option<String>,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) pid: Option<u32>,
    pub(super) opened: Time,
    pub(super) binding: Option<Binding>,
    pub(super) is_waker: bool,
    pub(super) is_watching: bool,
    /// The last hold under which it was offered deliveries to inject, and their numbers.
    pub(super) offer: Option<(String, Vec<u64>)>,
}

impl Binding {
    pub(super) fn brief(endpoint: &Endpoint, auth: Auth) -> Self {
        Self {
            endpoint: endpoint.id.clone(),
            auth,
            counts: false,
            vouched: false,
            run: None,
            cwd: None,
        }
    }
}

impl Connection {
    pub(super) fn new(pid: Option<u32>, opened: Time) -> Self {
        Self { pid, opened, binding: None, is_waker: false, is_watching: false, offer: None }
    }

    pub(super) fn is_bound_to(&self, endpoint: &EndpointId) -> bool {
        self.binding
            .as_ref()
            .is_some_and(|binding| binding.endpoint == *endpoint && binding.auth != Auth::Observer)
    }
}

/// Who makes a request.
#[derive(Debug, Clone)]
pub(super) struct Caller {
    pub(super) connection: ConnectionId,
    pub(super) me: Rc<Endpoint>,
    pub(super) auth: Auth,
}

impl Caller {
    /// Makes the caller for what the broker does in an endpoint's name.
    pub(super) fn standing_for(me: Rc<Endpoint>) -> Self {
        Self { connection: ConnectionId::NONE, me, auth: Auth::Session }
    }

    /// The human at a terminal, or an observer: both see everything.
    pub(super) fn sees_all(&self) -> bool {
        matches!(self.auth, Auth::Tty | Auth::Observer)
    }

    pub(super) fn is_tty(&self) -> bool {
        self.auth == Auth::Tty
    }

    /// The endpoint's own connection, with its full powers.
    pub(super) fn is_own(&self) -> bool {
        matches!(self.auth, Auth::Session | Auth::Attested)
    }

    pub(super) fn is_hook(&self) -> bool {
        matches!(self.auth, Auth::Hook | Auth::ForeignHook)
    }

    pub(super) fn may_widen(&self) -> bool {
        self.is_own() || self.is_tty()
    }

    /// Refuses one who may only narrow.
    pub(super) fn require_full_powers(&self, to: &str) -> Result<()> {
        self.require_terminal_if_human(to)?;
        require!(
            self.may_widen(),
            ScopeRefused,
            "this process only runs below {}, so it may not {to}; do it from the agent's own shell or tools",
            self.me.address()
        );
        Ok(())
    }

    pub(super) fn require_terminal_if_human(&self, to: &str) -> Result<()> {
        if self.auth == Auth::Unverified {
            let refusal = Code::ScopeRefused
                .because(format_args!("no terminal: the human needs one to {to}"));
            return Err(refusal.caused_by(Cause::NoTerminal));
        }
        Ok(())
    }
}

impl Broker {
    pub(super) fn binding(&self, connection: ConnectionId) -> Option<&Binding> {
        self.connections.get(&connection)?.binding.as_ref()
    }

    pub(super) fn caller(&self, connection: ConnectionId) -> Result<Caller> {
        let Some(binding) = self.binding(connection) else {
            refuse!(Unauthorized, "call hello first")
        };
        require!(
            binding.run.is_none_or(|run| self.waking.contains_key(&run)),
            Unauthorized,
            "the wake ticket is spent"
        );
        let Some(me) = self.reach().living(&binding.endpoint) else {
            refuse!(Unauthorized, "this connection's endpoint is gone")
        };
        Ok(Caller { connection, me, auth: binding.auth })
    }

    pub(super) fn sees(&self, caller: &Caller, other: &Endpoint) -> bool {
        self.reach().sees(&caller.me, caller.sees_all(), other)
    }

    /// An endpoint's address, if the caller may know it.
    pub(super) fn address_for(&self, caller: &Caller, id: &EndpointId) -> Option<String> {
        self.reach().living(id).filter(|row| self.sees(caller, row)).map(|row| row.address())
    }

    /// How the caller is told who set or widened something.
    pub(super) fn naming(&self, caller: &Caller, id: &EndpointId) -> String {
        let named =
            if id.is_human() { Some("the human".into()) } else { self.address_for(caller, id) };
        named.unwrap_or_else(|| "an ancestor or admin".into())
    }
}
