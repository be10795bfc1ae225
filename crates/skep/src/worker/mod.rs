//! Spawned workers (9.2), for `skep spawn`, for `relay_spawn` and for a run's coding agents.
//!
//! An [`SpawnOrder`] becomes a job by the broker's grant. A supervisor carries the job out: it runs the
//! program, hands each result back, and holds a coding agent for the messages that follow.

mod durable;
mod hold;
mod job;
mod order;
mod process;
mod supervisor;
mod task;

pub(crate) use self::durable::{REVIVE_COMMAND, forget, revive};
pub(crate) use self::job::{Program, Stay};
pub(crate) use self::order::SpawnOrder;
pub(crate) use self::supervisor::{SUPERVISOR_NAME, supervise};
pub(crate) use self::task::perform;
