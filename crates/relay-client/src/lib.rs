//! How a process reaches an scp/1 broker on a Unix host (Appendix E of the specification): where the
//! broker is, how processes are named, and calls to it.
//!
//! A [`Connection`] is one socket. A [`Client`] outlasts its broker: it starts one if need be, connects
//! again, and never lets a message be stored twice for that.

mod attest;
mod client;
mod connection;
mod directory;
mod keys;

pub use attest::{Attestation, LINEAGE_MAX, is_shell};
pub use client::{Client, ErrorReport, HangUp};
pub use connection::{CallError, Connection};
pub use directory::RelayDir;

/// The variables that say who an agent is. A launcher passes none of them on (E.5).
pub const IDENTITY_VARIABLES: [&str; 10] = [
    "SCP_NAME",
    "SCP_SESSION",
    "SCP_GRANT",
    "SCP_PARENT",
    "SCP_UNDER",
    "SCP_HARNESS",
    "SCP_SHIM_BINDING",
    "SCP_HARNESS_PID",
    "SCP_LABELS",
    "SCP_WAKE_TICKET",
];

/// A variable that is set to some text.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// This process's folder, if a claim can carry it.
pub fn cwd() -> Option<String> {
    let path = std::env::current_dir().ok()?.into_os_string().into_string().ok()?;
    (path.len() <= 512).then_some(path)
}
