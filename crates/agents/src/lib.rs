//! The agents that carry out tasks: commands, workers, MCP servers, models, coding agents and bridges.
//!
//! A [`Roster`] starts them on first use and ends them with the run. A [`Task`] begins only with an
//! [`Admission`]. It reaches its runner only through its [`Link`], and is cancelled by dropping its future.

mod admission;
mod bridge;
mod catalogue;
mod cluster;
mod command;
mod environment;
mod fabric;
mod harness;
mod host;
mod link;
mod mask;
mod mcp;
mod memory;
mod model;
mod performer;
mod process;
mod roster;
mod sandbox;
mod socket;
mod worker;

pub use admission::{Admission, Application, Slots};
pub use catalogue::Catalogue;
pub use cluster::{Ability, Listed, Peers, Standing, lacks};
pub use environment::{AGENT_VARIABLE, Environment};
pub use fabric::{Fabric, Joined, Post, PublishedEvent, Reach};
pub use harness::{Assignment, Delivery, HARNESS_COMMAND, Parent};
pub use host::{Host, LogFilter, Serving, Stores, lock};
pub use link::{Clearance, Letter, Link, Mark, Output, Query, Signal, Task};
pub use mask::Mask;
pub use model::{Chat, Conversation, read_answer};
pub use performer::Offer;
pub use process::{KEEPER_NAME, Keeper, is_below_keeper, keep};
pub use roster::Roster;
pub use sandbox::{CONFINE_COMMAND, confine};
pub use socket::TaskClient;
pub use worker::{Applicant, Wire};
