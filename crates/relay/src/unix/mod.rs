//! The local binding for Unix hosts (Appendix E): where the broker is, and how processes are named.

mod attest;
mod directory;
mod keys;
mod lock;
mod machine;

pub use attest::{Attestation, LINEAGE_MAX, is_shell};
pub use directory::RelayDir;
pub(crate) use lock::Lock;
pub use machine::Machine;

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
