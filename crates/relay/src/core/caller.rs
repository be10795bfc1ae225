//! The powers of whoever is at the other end of a connection (6.6).

use std::rc::Rc;

use skep_protocol::scp::{Cause, Code};
use skep_protocol::{refuse, require};

use super::Core;
use super::registry::Registry;
use crate::model::{Endpoint, EndpointId};
use crate::{ConnectionId, Result};

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Auth {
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

impl Auth {
    /// The powers of a sender that has no connection here.
    pub(crate) fn of_sender(sender: &Endpoint, tty: bool) -> Self {
        match (sender.is_agent(), tty) {
            (true, _) => Self::Session,
            (false, true) => Self::Tty,
            (false, false) => Self::Unverified,
        }
    }
}

/// Who makes a request.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) connection: ConnectionId,
    pub(crate) me: Rc<Endpoint>,
    pub(crate) auth: Auth,
}

impl Caller {
    /// Makes the caller for what the broker does in an endpoint's name.
    pub(crate) fn standing_for(me: Rc<Endpoint>) -> Self {
        Self { connection: ConnectionId::NONE, me, auth: Auth::Session }
    }

    /// The human at a terminal, or an observer: both see everything.
    pub(super) fn sees_all(&self) -> bool {
        matches!(self.auth, Auth::Tty | Auth::Observer)
    }

    pub(crate) fn is_tty(&self) -> bool {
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

impl Core {
    pub(crate) fn caller(&self, connection: ConnectionId) -> Result<Caller> {
        let Some(binding) = self.connections.binding(connection) else {
            refuse!(Unauthorized, "call hello first")
        };
        require!(
            binding.run.is_none_or(|run| self.waking.contains_key(&run)),
            Unauthorized,
            "the wake ticket is spent"
        );
        let Some(me) = self.store.living(&binding.endpoint) else {
            refuse!(Unauthorized, "this connection's endpoint is gone")
        };
        Ok(Caller { connection, me, auth: binding.auth })
    }
}

impl Registry {
    pub(crate) fn sees(&self, caller: &Caller, other: &Endpoint) -> bool {
        self.reach().sees(&caller.me, caller.sees_all(), other)
    }

    /// An endpoint's address, if the caller may know it.
    pub(super) fn address_for(&self, caller: &Caller, id: &EndpointId) -> Option<String> {
        self.store.living(id).filter(|row| self.sees(caller, row)).map(|row| row.address())
    }

    /// How the caller is told who set or widened something.
    pub(super) fn naming(&self, caller: &Caller, id: &EndpointId) -> String {
        let named =
            if id.is_human() { Some("the human".into()) } else { self.address_for(caller, id) };
        named.unwrap_or_else(|| "an ancestor or admin".into())
    }
}
