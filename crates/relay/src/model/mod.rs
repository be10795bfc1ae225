//! What the broker remembers. Each of these is stored as a JSON document, so a change to one is a
//! change to the store's format.

mod endpoint;
mod grant;
mod ids;
mod mail;
mod records;
mod time;

pub(crate) use endpoint::{
    BROKER_WAKE, Endpoint, HELD_WAKE, Hibernation, Inferred, Session, TitleSource, WakeLog,
};
pub(crate) use grant::{Grant, Spawn};
pub(crate) use ids::{EndpointId, GrantId, GroupId, MessageId};
pub(crate) use mail::{Delivery, Draft, Hold, Message, Owed, Receipt};
pub(crate) use records::{Activity, Audit, Group, Turn};
pub use time::Time;
