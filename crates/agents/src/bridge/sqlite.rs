//! One query on a SQLite file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value as Bound, ValueRef};
use rusqlite::{Connection, ErrorCode, InterruptHandle, OpenFlags, params_from_iter};
use serde_json::Value;
use skep_protocol::Failure;

use super::database::{Query, READ_ONLY, Rows};

const BUSY_WAIT: Duration = Duration::from_secs(5);

/// Ends the query of a task that is cancelled.
struct Interrupter(InterruptHandle);

impl Drop for Interrupter {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

fn failure(error: rusqlite::Error) -> Failure {
    let retryable = matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked)
    );
    Failure { message: error.to_string(), retryable }
}

fn open(path: &Path, may_write: bool) -> Result<Connection, Failure> {
    let unusable = |why: &dyn std::fmt::Display| {
        Failure::lasting(format!("cannot open {}: {why}", path.display()))
    };
    path.metadata().map_err(|why| unusable(&why))?;
    let mode = if may_write {
        OpenFlags::SQLITE_OPEN_READ_WRITE
    } else {
        OpenFlags::SQLITE_OPEN_READ_ONLY
    };
    let connection = Connection::open_with_flags(path, mode).map_err(|why| unusable(&why))?;
    connection.busy_timeout(BUSY_WAIT).map_err(failure)?;
    Ok(connection)
}

pub(super) async fn run(path: PathBuf, query: Query) -> Result<Rows, Failure> {
    let connection = open(&path, query.may_write)?;
    let _interrupter = Interrupter(connection.get_interrupt_handle());
    tokio::task::spawn_blocking(move || ask(&connection, query)).await.map_err(Failure::lasting)?
}

/// A write whose rows cannot be returned is undone.
fn ask(connection: &Connection, query: Query) -> Result<Rows, Failure> {
    let transaction = connection.unchecked_transaction().map_err(failure)?;
    let mut statement = connection.prepare(&query.statement.numbered('?')).map_err(failure)?;
    if !query.may_write && !statement.readonly() {
        return Err(Failure::lasting(READ_ONLY));
    }
    let names = Vec::from_iter(statement.column_names().map(str::to_owned));
    Rows::check_names(names.iter().map(String::as_str))?;
    let (values, mut rows) =
        (params_from_iter(query.values.into_iter().map(bound)), Rows::default());
    let mut cursor = statement.query(values).map_err(failure)?;
    while let Some(row) = cursor.next().map_err(failure)? {
        let length = |at| row.get_ref_unwrap(at).as_bytes().map_or(0, <[u8]>::len);
        rows.make_room((0..names.len()).map(length).sum())?;
        rows.add(
            names
                .iter()
                .enumerate()
                .map(|(at, name)| (name.clone(), cell(row.get_ref_unwrap(at))))
                .collect(),
        )?;
    }
    drop(cursor);
    transaction.commit().map(|()| rows).map_err(failure)
}

/// A list or an object goes as JSON, for `json_each`.
fn bound(value: Value) -> Bound {
    match value {
        Value::Null => Bound::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().into(), Bound::from)
        }
        Value::String(text) => text.into(),
        nested => nested.to_string().into(),
    }
}

fn cell(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        // As PostgreSQL spells its own.
        ValueRef::Blob(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
    }
}
