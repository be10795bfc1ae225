//! The relay's tools (Appendix F), for `skep mcp` and for a hub's remote MCP endpoint.

mod mail;
mod presence;
mod tool;
mod words;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skep_protocol::scp::frame;
use skep_protocol::text;

pub use self::mail::{LONGEST_WAIT, as_reply, wait};
pub use self::tool::{Kind, Tool, text};
pub use self::words::{describe, fate};

pub type Handler<R> = fn(&mut R, Value) -> Result<String>;

/// Those that need nothing but a connection to a broker or a hub.
pub fn shared<R: Relay>() -> Vec<Tool<Handler<R>>> {
    mail::tools().into_iter().chain(presence::tools()).collect()
}

/// The endpoint that a tool acts as.
pub trait Relay {
    fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T>;

    /// Calls a method that waits.
    fn wait<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T>;

    /// How long a result may be.
    fn room(&self) -> usize;

    /// The client has given the call up, and will not show its result.
    fn is_cancelled(&self) -> bool;

    /// Text that other agents had a hand in, framed, and cut to the room that there is.
    fn data(&self, words: &str) -> String {
        let escapes = 3 * text::head(words, self.room()).matches('<').count();
        let room = self.room().saturating_sub(escapes).max(self.room() / 4);
        let cut =
            (words.len() > room).then(|| format!("\n[cut at {room} of {} bytes]", words.len()));
        frame::data(&text::head(words, room)) + &cut.unwrap_or_default()
    }

    fn done(&mut self, method: &str, params: Value) -> Result<String> {
        self.call::<Value>(method, params).map(|_| "Done.".into())
    }

    /// Calls a method, and returns its result as data.
    fn pass(&mut self, method: &str, params: Value) -> Result<String> {
        let mut result: Value = self.call(method, params)?;
        prune(&mut result);
        Ok(self.data(&result.to_string()))
    }
}

/// Drops what tells a model nothing.
pub fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => {
            let is_endpoint = fields.contains_key("presence");
            fields.retain(|name, value| {
                prune(value);
                let is_detail =
                    is_endpoint && ["id", "last_seen", "active_at", "depth"].contains(&&**name);
                !is_detail && !value.is_null() && value.as_object().is_none_or(|it| !it.is_empty())
            });
        }
        _ => {}
    }
}
