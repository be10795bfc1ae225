//! The methods that only a hub has. Each is a type, as those of [`skep_protocol::scp::methods`] are.

mod account;
mod bridge;
mod peer;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use self::account::*;
pub(crate) use self::bridge::*;
pub use self::peer::*;
pub use crate::model::{Allow, ContactState, Direction, Power, Rates};

/// The result of a method that has nothing to say.
#[derive(Debug, Serialize, Deserialize)]
pub struct Empty {}

/// Reads a list in which an item that cannot be read must not hide the others.
fn readable<'de, D: Deserializer<'de>, T: DeserializeOwned>(list: D) -> Result<Vec<T>, D::Error> {
    let Value::Array(items) = Value::deserialize(list)? else { return Ok(Vec::new()) };
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}
