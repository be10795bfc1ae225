//! A broker's methods (Appendix A). Each is a type: its fields are the parameters, and its
//! [`Method`] gives its name on the wire and its result.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::value;

pub trait Method: Serialize + DeserializeOwned {
    const NAME: &str;
    type Result: Serialize + DeserializeOwned;
}

/// A method's parameters as they travel, without those that are not given.
pub fn params(method: impl Method) -> serde_json::Value {
    value::without_nulls(value::json(method))
}

/// Gives each of some types its name on the wire and its result.
#[macro_export]
macro_rules! methods {
    ($($name:literal: $method:ty => $result:ty;)*) => {$(
        impl $crate::scp::methods::Method for $method {
            const NAME: &str = $name;
            type Result = $result;
        }
    )*};
}

mod delivery;
mod identity;
mod mail;
mod oversight;
mod scopes;
mod workers;

pub use self::delivery::*;
pub use self::identity::*;
pub use self::mail::*;
pub use self::oversight::*;
pub use self::scopes::*;
pub use self::workers::*;

/// Reads a list in which an item that cannot be read must not hide the others.
pub fn readable<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    list: D,
) -> Result<Vec<T>, D::Error> {
    let Value::Array(items) = Value::deserialize(list)? else { return Ok(Vec::new()) };
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}
