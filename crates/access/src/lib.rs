//! Who is asking from outside a run, and what they may reach.
//!
//! A command and an MCP tool both come through here, so that an agent gets no more from the one
//! than from the other: nothing private, no file that a person has not trusted, and no person's powers.

mod asker;
pub mod context;
mod host;
mod leases;
pub mod memory;
mod session;
pub mod supervised;
pub mod trust;

pub use self::asker::{agent, is_below_agent, refuse_task, require_person, signature, withholds};
pub use self::host::{host, load_again, runs, stores};
pub use self::leases::LeaseOrder;
pub use self::session::{RelaySession, is_refusal, short_name};
