//! Chat and embedding models behind one [`Client`], with the retries and the token counts that providers leave
//! to their callers. genai's types stay inside this crate, so that stored replies outlive it.

mod backoff;
mod chat;
mod client;
mod digits;
mod error;
mod http;
mod schema;
mod wire;

pub use backoff::{Backoff, LONGEST_PAUSE, retry_after};
pub use chat::{Attachment, Part, Prompt, Reply, Tokens, Tool, ToolCall, Turn, estimate, fitting};
pub use client::{Client, Settings};
pub use error::ModelError;
pub use http::{cryptography, download_client, http_client};
