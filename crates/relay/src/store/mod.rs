//! The broker's memory, in SQLite.
//!
//! Decisions read and write as if nothing could fail. The first failure is kept, and it fails the
//! next [`Store::commit`], so nothing that was decided on a failed read is stored or told.
//!
//! A commit that holds a message, or a change to who may do what, returns only once it is on the
//! disk. Presence, marks of reading and logs change at every hook, and wait for [`Store::flush`].

mod endpoints;
mod grants;
mod logs;
mod mail;
mod remote;
mod sweep;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::remote::Changes;
use crate::model::{Endpoint, EndpointId};

/// The first format that was released. Its script never changes, so a later format adds another.
const FORMAT: u32 = 2;

/// Why the store could not be opened, or a commit was lost.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "it was written by a newer skep (format {0}; this one reads up to {FORMAT}). Upgrade skep"
    )]
    Newer(u32),
    #[error("its format, 1, is from before the first release; open it once with skep 0.1.0")]
    Unreleased,
    #[error("another process has it open; is one running already?")]
    Taken,
    #[error("the disk is full")]
    Full,
    #[error("{0}; the disk may be full")]
    Io(rusqlite::Error),
    #[error("it cannot be put on the disk: {0}")]
    Sync(std::io::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),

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
    /// SQLite's write-ahead log. It would itself sync either every commit or none, as chosen before
    /// the transaction begins.
    log: Option<File>,
    /// Whether the next commit holds something that a power cut must not take.
    must_sync: Cell<bool>,
    fault: RefCell<Option<StoreError>>,
    /// The endpoints that were read or written lately.
    endpoints: RefCell<HashMap<EndpointId, Rc<Endpoint>>>,
    changes: RefCell<Changes>,
}

impl Store {
    /// Opens the database, making it if need be, and keeps it locked.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let store = Self::new(Connection::open(path)?)?;
        // The log stays the same file for as long as the connection is open.
        let mut log = path.canonicalize().map_err(StoreError::Sync)?.into_os_string();
        log.push("-wal");
        let log = File::options().write(true).open(log).map_err(StoreError::Sync)?;
        // A broker that was killed may have left a send there, which its sender will now repeat.
        log.sync_data().map_err(StoreError::Sync)?;
        Ok(Self { log: Some(log), ..store })
    }

    pub fn in_memory() -> Result<Self, StoreError> {
        Self::new(Connection::open_in_memory()?)
    }

    fn new(sql: Connection) -> Result<Self, StoreError> {
        sql.busy_timeout(Duration::from_secs(5))?;
        sql.set_prepared_statement_cache_capacity(128);
        // Otherwise a statement with `LIMIT ?` is compiled again each time that it runs.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY;")?;
        let found: u32 = sql.pragma_query_value(None, "user_version", |row| row.get(0))?;
        match found {
            0 | FORMAT => {}
            1 => return Err(StoreError::Unreleased),
            _ => return Err(StoreError::Newer(found)),
        }
        sql.execute_batch(
            // A send touches a dozen indexes, and the log takes each changed page whole.
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 8000;
             PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;",
        )?;
        if found == 0 {
            let schema = include_str!("format_2.sql");
            sql.execute_batch(&format!("BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
        }
        let (log, must_sync, fault, endpoints, changes) = Default::default();
        Ok(Self { sql, log, must_sync, fault, endpoints, changes })
    }

    pub(crate) fn begin(&self) {
        if self.sql.is_autocommit() {
            self.run("BEGIN", []);
        }
    }

    /// Stores everything since the last commit, or else undoes it. If only the sync fails, it is
    /// stored and is still an error, as when the broker dies before it can answer.
    pub(crate) fn commit(&self) -> Result<(), StoreError> {
        if !self.sql.is_autocommit() {
            self.run("COMMIT", []);
        }
        let Some(fault) = self.fault.take() else {
            if let Some(log) = self.log.as_ref().filter(|_| self.must_sync.get()) {
                log.sync_data().map_err(StoreError::Sync)?;
            }
            self.must_sync.set(false);
            return Ok(());
        };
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

    /// Makes a change that has to be on the disk before anyone is told of it.
    fn run_durably(&self, statement: &str, params: impl Params) {
        self.must_sync.set(true);
        self.run(statement, params);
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

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use serde_json::{Value, json};
    use skep_protocol::scp::Request;

    use super::*;
    use crate::{Broker, ConnectionId, Descent, Effect, Event, Host, Settings, Time};

    struct Bare;

    impl Host for Bare {
        fn random(&self, bytes: &mut [u8]) {
            fastrand::fill(bytes);
        }

        fn is_running(&self, _: u32) -> bool {
            true
        }

        fn descent(&self, _: u32) -> Descent {
            Descent::default()
        }

        fn real_path(&self, _: &str) -> Option<std::path::PathBuf> {
            None
        }

        fn time_zone(&self) -> jiff::tz::TimeZone {
            jiff::tz::TimeZone::UTC
        }
    }

    /// Whether the broker answers a request with a result.
    fn grants(broker: &mut Broker, connection: u64, method: &str, params: Value) -> bool {
        let request = json!({ "id": 1, "method": method, "params": params }).to_string();
        let request = Request::parse(request.as_bytes()).unwrap();
        broker.handle(Event::Request(ConnectionId(connection), request), Time(0));
        let (effects, _) = broker.commit();
        let is_result = |effect: &Effect| matches!(effect, Effect::Respond(_, answer) if answer.outcome.is_ok());
        effects.iter().any(is_result)
    }

    #[test]
    fn a_send_is_acknowledged_only_once_the_log_is_synced() {
        for can_sync in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let mut store = Store::open(&folder.path().join("relay.db")).unwrap();
            let log = store.log.as_ref().unwrap().try_clone().unwrap();
            if !can_sync {
                store.log = Some(OwnedFd::from(std::io::pipe().unwrap().1).into());
            }
            let mut broker = Broker::start(store, Box::new(Bare), Settings::default(), Time(0));
            for (number, handle) in [(1, "ann"), (2, "bob")] {
                broker
                    .handle(Event::Opened { connection: ConnectionId(number), pid: None }, Time(0));
                let hello = json!({ "protocol": "scp/1", "claim": { "handle": handle } });
                assert!(grants(&mut broker, number, "hello", hello));
            }
            assert!(grants(&mut broker, 1, "status", json!({ "state": "working" })));
            let before = log.metadata().unwrap().len();
            assert_eq!(
                grants(&mut broker, 1, "send", json!({ "to": "bob", "body": "Hi" })),
                can_sync
            );
            assert!(
                log.metadata().unwrap().len() > before,
                "the send is in the file that is synced"
            );
        }
    }
}
