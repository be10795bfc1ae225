//! A run as people and programs see it. Everything here only reads.

pub mod board;
mod context;
mod plan;
mod redact;
mod report;
mod trace;
mod tree;

pub use self::plan::saved_swarm;
pub use self::redact::Redactor;
pub use self::report::{Question, Report, Standing, StepReport};
pub use self::tree::{News, Node};
