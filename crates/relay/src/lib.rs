//! The relay: a broker for scp/1. Numbers in comments are sections of the
//! specification.
//!
//! [`Broker`] makes every decision. It is handed events, the time, a [`Store`] and a [`Host`], and
//! gives back effects. The crate `skep-relay-daemon` puts it behind a Unix socket.
//! In another [`Role`] the same broker is a hub's, so scopes, guards and the judge exist once.

mod bridge;
mod broker;
mod core;

mod digest;
mod hub;
mod judge;
mod login;
pub mod methods;
mod model;
mod parse;
mod policy;
mod scope;
mod store;

pub use broker::Broker;
pub use broker::io::{
    Card, ConnectionId, Descent, Door, Effect, Event, FromHub, Host, PeerCall, PeerHeader,
    Rejection, Role, Settings, ToHub, WakeOutcome, WakeRun, Webhook,
};
pub use judge::{Answered, JudgeModel, Question};
pub use login::Login;
pub use model::Time;
pub use parse::{hub_url, limits};
pub use policy::{Policy, PolicyFile};
pub use store::{Store, StoreError};

type Result<T, E = skep_protocol::scp::Refusal> = std::result::Result<T, E>;
