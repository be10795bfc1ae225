//! Agents' processes, none of which outlives its runner.
//!
//! The runner starts one helper, the keeper, and the keeper starts everything else. It is the
//! subreaper of those processes, so even one that detaches stays its descendant. When the socket
//! from the runner closes, as it does on `kill -9` too, the keeper ends them all.
//!
//! A supervisor has a keeper too. That one starts nothing, since a worker's own workers outlive it.

mod client;
mod keeper;
mod orders;
mod running;

pub use self::client::Keeper;
pub use self::keeper::keep;
pub(crate) use self::orders::{Exit, Launch};
pub(crate) use self::running::{Handle, Lines, Log, Process, RunsServed, read_until_exit};

/// The `argv[0]` under which the binary is a keeper.
pub const KEEPER_NAME: &str = "skep-keeper";
/// The `argv[0]` of a supervisor's keeper, which `pkill -f skep` must spare so that it ends the worker.
pub const WORKER_KEEPER_NAME: &str = "worker-keeper";

/// Whether a run started this process, however indirectly.
pub fn is_below_keeper() -> bool {
    skep_os::Process::chain(std::os::unix::process::parent_id())
        .any(|parent| parent.argv() == [KEEPER_NAME])
}
