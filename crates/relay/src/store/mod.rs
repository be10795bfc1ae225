//! The broker's memory, in SQLite.
//!
//! Decisions read and write as if nothing could fail. The first failure is kept, and it fails the
//! next [`Store::commit`], so nothing that was decided on a failed read is stored or told.

mod afar;
mod endpoints;
mod grants;
mod logs;
mod mail;
mod sweep;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, Params, Row};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::afar::Changes;
use crate::model::{Endpoint, EndpointId};

/// Each format is the one before it plus one script. A released script never changes.
const FORMATS: [M<'static>; 2] =
    [M::up(include_str!("format_1.sql")), M::up(include_str!("format_2.sql"))];

/// Why the store could not be opened, or a commit was lost.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it was written by a newer skep (format {0}; this one reads up to {max}). Upgrade skep", max = FORMATS.len())]
    Newer(u32),
    #[error("another process has it open; is one running already?")]
    Taken,
    #[error("the disk is full")]
    Full,
    #[error("{0}; the disk may be full")]
    Io(rusqlite::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Migration(#[from] rusqlite_migration::Error),
    #[error("a row cannot be read: {0}")]
    Row(#[from] serde_json::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Taken,
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::SystemIoFailure) => Self::Io(error),
            _ => Self::Sqlite(error),
        }
    }
}

/// One broker's database.
pub struct Store {
    sql: Connection,
    fault: RefCell<Option<StoreError>>,
    /// The endpoints that were read or written lately.
    endpoints: RefCell<HashMap<EndpointId, Rc<Endpoint>>>,
    changes: RefCell<Changes>,
}

impl Store {
    /// Opens the database, making it if need be, and keeps it locked.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::new(Connection::open(path)?)
    }

    pub fn in_memory() -> Result<Self, StoreError> {
        Self::new(Connection::open_in_memory()?)
    }

    fn new(mut sql: Connection) -> Result<Self, StoreError> {
        sql.busy_timeout(Duration::from_secs(5))?;
        sql.set_prepared_statement_cache_capacity(128);
        // Otherwise a statement with `LIMIT ?` is compiled again each time that it runs.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY;")?;
        let found: u32 = sql.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found as usize > FORMATS.len() {
            return Err(StoreError::Newer(found));
        }
        sql.execute_batch(
            // A send touches a dozen indexes, and the log takes each changed page whole.
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 8000;
             PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;",
        )?;
        Migrations::from_slice(&FORMATS).to_latest(&mut sql)?;
        let (fault, endpoints, changes) = Default::default();
        Ok(Self { sql, fault, endpoints, changes })
    }

    pub(crate) fn begin(&self) {
        if self.sql.is_autocommit() {
            self.run("BEGIN", []);
        }
    }

    /// Hands everything since the last commit to the operating system, or else undoes it.
    pub(crate) fn commit(&self) -> Result<(), StoreError> {
        if !self.sql.is_autocommit() {
            self.run("COMMIT", []);
        }
        let Some(fault) = self.fault.take() else { return Ok(()) };
        let _ = self.sql.execute_batch("ROLLBACK");
        self.endpoints.take();
        Err(fault)
    }

    /// Has the operating system put every commit on the disk.
    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        Ok(self.sql.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }

    /// Starts something that [`Self::settle`] may undo.
    pub(crate) fn attempt(&self) {
        self.run("SAVEPOINT attempt", []);
    }

    pub(crate) fn settle(&self, keep: bool) {
        if !keep {
            self.run("ROLLBACK TO attempt", []);
            self.endpoints.take();
        }
        self.run("RELEASE attempt", []);
    }

    fn guarded<T: Default>(&self, work: impl FnOnce() -> Result<T, StoreError>) -> T {
        if self.fault.borrow().is_some() {
            return T::default();
        }
        work().unwrap_or_else(|fault| {
            self.fault.replace(Some(fault));
            T::default()
        })
    }

    /// Returns how many rows it changed.
    fn run(&self, statement: &str, params: impl Params) -> usize {
        self.guarded(|| Ok(self.sql.prepare_cached(statement)?.execute(params)?))
    }

    /// Returns the new row's number.
    fn insert(&self, statement: &str, params: impl Params) -> u64 {
        self.run(statement, params);
        self.sql.last_insert_rowid().unsigned_abs()
    }

    fn rows<T>(
        &self,
        query: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, StoreError>,
    ) -> Vec<T> {
        self.guarded(|| self.sql.prepare_cached(query)?.query_and_then(params, &read)?.collect())
    }

    /// The documents that a query's first column holds.
    fn docs<T: DeserializeOwned>(&self, query: &str, params: impl Params) -> Vec<T> {
        self.rows(query, params, doc)
    }

    /// The first column of a query that has at most one row.
    fn value<T: FromSql>(&self, query: &str, params: impl Params) -> Option<T> {
        self.rows(query, params, |row| Ok(row.get(0)?)).pop()
    }
}

fn doc<T: DeserializeOwned>(row: &Row<'_>) -> Result<T, StoreError> {
    Ok(serde_json::from_str(row.get_ref(0)?.as_str().map_err(rusqlite::Error::from)?)?)
}

fn json(row: &impl Serialize) -> String {
    serde_json::to_string(row).expect("a row has only string keys")
}
