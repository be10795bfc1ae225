//! What goes to either kind of database, and what comes back.

use serde_json::{Map, Value};
use skep_protocol::Failure;
use skep_protocol::value::{self, MAX_BYTES};
use skep_swarm::bridge::Statement;

/// A statement, with a value for each of its parameters.
pub(super) struct SqlQuery {
    pub(super) statement: Statement,
    pub(super) values: Vec<Value>,
    pub(super) may_write: bool,
}

/// A result as it grows. It is given up as soon as it could not be stored.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) rows: Vec<Value>,
    bytes: usize,
}

pub(super) const READ_ONLY: &str =
    "this would write, and the bridge is read-only without `writes: true`";

impl From<Vec<Value>> for Rows {
    fn from(rows: Vec<Value>) -> Self {
        Self { bytes: rows.iter().map(value::size).sum(), rows }
    }
}

impl Rows {
    /// Fails if a row's object would lose a column.
    pub(super) fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
        let mut seen = std::collections::HashSet::new();
        match names.into_iter().find(|name| !seen.insert(*name)) {
            Some(name) => Err(Failure::lasting(format!(
                "two columns are named `{name}`; name one otherwise, with AS"
            ))),
            None => Ok(()),
        }
    }

    /// Checks that there is room to convert so many of the database's bytes.
    pub(super) fn make_room(&self, bytes: usize) -> Result<(), Failure> {
        match self.bytes + bytes > MAX_BYTES {
            true => Err(Failure::lasting(
                "its rows pass a result's limit of 16 MiB; ask for fewer, or for less of each",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn add(&mut self, row: Map<String, Value>) -> Result<(), Failure> {
        let row = row.into();
        self.bytes += value::size(&row) + 1;
        self.rows.push(row);
        self.make_room(0)
    }
}
