//! Reads a table or JSON, as people really save them, into a swarm's inputs or events.
//!
//! A file gives the same rows however it is spelled. Where it could mean two things, it is refused,
//! and the error says why.

mod columns;
mod dates;
mod fields;
mod file;
mod footers;
mod json;
mod layout;
mod numbers;
mod records;

pub use self::columns::Shape;
pub use self::file::{Assurances, Place, Row, RowFile, Rows};
