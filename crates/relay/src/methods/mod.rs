//! The methods that only a hub has. Each is a type, as those of [`skep_protocol::scp::methods`] are.

mod account;
mod bridge;
mod peer;

use serde::{Deserialize, Serialize};
use skep_protocol::scp::methods::readable;

pub use self::account::*;
pub use self::bridge::Deliver;
pub(crate) use self::bridge::*;
pub use self::peer::*;
pub use crate::model::{Allow, ContactState, Direction, Power, Rates};

/// The result of a method that has nothing to say.
#[derive(Debug, Serialize, Deserialize)]
pub struct Empty {}
