//! What belongs to one machine, whichever store its runs use: trust, leases, watches and the like.
//!
//! It is a database apart from the runs', which may be a cluster's. It has no write-ahead log, so
//! that a hook can read it quickly, and from a sandbox in which nothing can be written.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Error;
use crate::error::Fallible;

const FILE: &str = "state.db";
/// In format 1, each value was a JSON file of its own. It moves here when it next changes.
const FORMAT: u32 = 2;

#[derive(Deserialize)]
struct Format1 {
    format: u32,
    value: Box<RawValue>,
}

/// One named value in a folder's database. It is the default until something else is stored.
pub struct MachineState<T> {
    folder: PathBuf,
    name: String,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned + Default + PartialEq> MachineState<T> {
    pub fn new(folder: &Path, name: impl Into<String>) -> Self {
        Self { folder: folder.into(), name: name.into(), value: PhantomData }
    }

    pub fn read(&self) -> io::Result<T> {
        let read = || {
            // The file is read first, since whoever moves it deletes it only after their commit.
            let file = self.read_format_1()?;
            let path = self.folder.join(FILE);
            let row = if path.exists() { self.row(&Connection::open(path)?)? } else { None };
            Ok(row.or(file).map_or(Ok(T::default()), |json| serde_json::from_str(&json))?)
        };
        self.explain(read())
    }

    /// The rest of each name that starts with this one.
    pub fn names_below(&self) -> io::Result<Vec<String>> {
        let list = || -> Fallible<Vec<String>> {
            let path = self.folder.join(FILE);
            let sql = path.exists().then(|| Connection::open(path)).transpose()?;
            let has_table = |sql: &Connection| sql.table_exists(None, "state").unwrap_or(true);
            let Some(sql) = sql.filter(has_table) else { return Ok(Vec::new()) };
            let select = "SELECT substr(name, length(?1) + 1) FROM state WHERE substr(name, 1, length(?1)) = ?1";
            Ok(sql
                .prepare(select)?
                .query_map([&self.name], |row| row.get(0))?
                .collect::<Result<_, _>>()?)
        };
        self.explain(list())
    }

    /// Changes the value while no other process does.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> io::Result<R> {
        let update = || {
            let mut sql = self.open_to_write()?;
            let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (file, row) = (self.read_format_1()?, self.row(&transaction)?);
            let stored = row.as_ref().or(file.as_ref());
            let mut value = stored.map_or(Ok(T::default()), |json| serde_json::from_str(json))?;
            let outcome = change(&mut value);
            transaction.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
                 PRAGMA user_version = {FORMAT}"
            ))?;
            if value == T::default() && file.is_none() {
                transaction.execute("DELETE FROM state WHERE name = ?", [&self.name])?;
            } else {
                let row = [&self.name, &serde_json::to_string(&value)?];
                transaction.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", row)?;
            }
            transaction.commit()?;
            // The row hides a file that stays.
            let _ = fs::remove_file(self.format_1_path());
            Ok(outcome)
        };
        self.explain(update())
    }

    fn open_to_write(&self) -> Fallible<Connection> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // SQLite would let other users read a file that it made.
        let path = self.folder.join(FILE);
        let made = File::options().write(true).create_new(true).mode(0o600).open(&path);
        if let Some(why) = made.err().filter(|why| why.kind() != ErrorKind::AlreadyExists) {
            return Err(why.into());
        }
        let sql = Connection::open(path)?;
        // A value may hold a token, which must not stay behind in a free page.
        sql.execute_batch("PRAGMA secure_delete = ON; PRAGMA fullfsync = ON")?;
        Ok(sql)
    }

    fn row(&self, sql: &Connection) -> Fallible<Option<String>> {
        let found = sql.pragma_query_value(None, "user_version", |row| row.get(0))?;
        check_format(&self.folder.join(FILE), found, FORMAT)?;
        if found == 0 {
            return Ok(None);
        }
        let select = "SELECT value FROM state WHERE name = ?";
        Ok(sql.query_row(select, [&self.name], |row| row.get(0)).optional()?)
    }

    fn format_1_path(&self) -> PathBuf {
        self.folder.join(format!("{}.json", self.name))
    }

    fn read_format_1(&self) -> Fallible<Option<String>> {
        let path = self.format_1_path();
        let file: Format1 = match fs::read(&path) {
            Err(why) if why.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        check_format(&path, file.format, 1)?;
        Ok(Some(file.value.get().into()))
    }

    fn explain<R>(&self, outcome: Fallible<R>) -> io::Result<R> {
        let (name, folder) = (&self.name, self.folder.display());
        outcome.map_err(|why| io::Error::other(format!("cannot use `{name}` in {folder}: {why}")))
    }
}

fn check_format(path: &Path, found: u32, known: u32) -> Result<(), Error> {
    if found > known {
        return Err(Error::Newer { store: path.display().to_string(), found, known });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn list(folder: &Path) -> MachineState<Vec<u8>> {
        MachineState::new(folder, "list")
    }

    #[test]
    fn a_file_of_format_1_is_read_and_moves_when_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let (list, file) = (list(folder.path()), folder.path().join("list.json"));
        let released = r#"{"format":1,"value":[1]}"#;
        fs::write(&file, released).unwrap();
        assert_eq!(list.read().unwrap(), [1]);
        list.update(Vec::clear).unwrap();
        assert!(!file.exists());
        // This is what a crash just after the commit leaves.
        fs::write(&file, released).unwrap();
        assert_eq!(list.read().unwrap(), [0; 0]);
    }

    #[test]
    fn writers_take_turns_in_a_file_that_others_cannot_read() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let list = list(folder.path());
                scope.spawn(move || list.update(|all| all.push(number)).unwrap());
            }
        });
        assert_eq!(list(folder.path()).read().unwrap().len(), 8);
        let mode = folder.path().join(FILE).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0);
    }

    #[test]
    fn a_newer_format_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (list, path) = (list(folder.path()), folder.path().join(FILE));
        Connection::open(&path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        let before = fs::read(&path).unwrap();
        for refusal in [list.read().unwrap_err(), list.update(Vec::clear).unwrap_err()] {
            assert!(refusal.to_string().ends_with("Upgrade skep"), "{refusal}");
        }
        assert_eq!(fs::read(&path).unwrap(), before);
    }
}
