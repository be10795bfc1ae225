//! What the broker remembers. Each of these is stored as a JSON document, so a change to one is a
//! change to the store's format.

mod account;
mod contact;
mod endpoint;
mod grant;
mod ids;
mod mail;
mod mirror;
mod records;
mod time;

pub use account::Power;
pub(crate) use account::{Credential, Machine, McpSession, Waker};
pub(crate) use contact::Contact;
pub use contact::{Allow, ContactState, Direction, Rates};
pub(crate) use endpoint::{BROKER_WAKE, Endpoint, Hibernation, Inferred, SessionCounts, WakeLog};
pub(crate) use grant::{AttachedSession, Grant, Spawn};
pub(crate) use ids::{EndpointId, GrantId, GroupId, MessageId};
pub(crate) use mail::{
    ContactOrigin, Delivery, Draft, Hold, Message, Origin, Owed, Parcel, SendRecord,
};
pub(crate) use mirror::{CapMirror, Caps, EntryMirror, HandleParts, Mirror, Mirrored, RulesMirror};
pub(crate) use records::{ActivityRow, Audit, Group, Turn};
pub use time::Time;
