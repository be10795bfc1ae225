//! Runs a swarm.
//!
//! A [`Run`] is a state machine without I/O, and a fold over its [`journal`]. A [`RunSession`] drives
//! one: it commits what the run decided, and only then acts on it. [`Runs`] is the way to both.

mod driver;
mod fingerprint;
mod forget;
pub mod inheritance;
pub mod journal;
mod live;
mod planner;
mod recall;
mod redact;
mod runs;
pub mod scheduler;
mod thread;
pub mod view;

pub use driver::{Observer, RunSession, Unattended};
pub use fingerprint::Program;
pub use forget::forget;
pub use live::Follower;
pub use planner::{check_tools, draft};
pub use redact::Redactor;
pub use runs::{Cause, Error, Reader, RunOrder, Runs};
pub use scheduler::{FailedRun, Run};
pub use thread::take_up;
