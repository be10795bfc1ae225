//! Small files of state that several processes share. Each is JSON with its format's version.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

fn blame(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}: {why}", path.display()))
}

/// What the file holds. An absent one holds the default.
pub fn read<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    let text = match fs::read_to_string(path) {
        Err(why) if why.kind() == ErrorKind::NotFound => return Ok(T::default()),
        text => text.map_err(|why| blame(path, why))?,
    };
    let outside: Versioned<IgnoredAny> =
        serde_json::from_str(&text).map_err(|why| blame(path, why))?;
    if outside.format > FORMAT {
        return Err(blame(path, "a newer skep stored this; upgrade skep"));
    }
    Ok(serde_json::from_str::<Versioned<T>>(&text).map_err(|why| blame(path, why))?.value)
}

/// Changes the file while no other process does. One that is left with the default is removed.
pub fn update<T, R>(path: &Path, change: impl FnOnce(&mut T) -> R) -> io::Result<R>
where
    T: Serialize + DeserializeOwned + Default + PartialEq,
{
    let folder = path.parent().unwrap_or(path);
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        File::open(folder).and_then(|lock| lock.lock().map(|()| lock))
    };
    let _lock = lock().map_err(|why| blame(folder, why))?;
    let mut value = read(path)?;
    let outcome = change(&mut value);
    if value != T::default() {
        replace(path, &serde_json::to_string(&Versioned { format: FORMAT, value })?)
    } else if path.exists() {
        fs::remove_file(path)
    } else {
        Ok(())
    }
    .map_err(|why| blame(path, why))?;
    Ok(outcome)
}

/// Writes a file whole or not at all. It keeps its mode, and a new one is for this user alone.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_data()?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (path, newer) = (folder.path().join("a.json"), r#"{"format":2,"value":"other"}"#);
        fs::write(&path, newer).unwrap();
        let refusal = update(&path, |list: &mut Vec<u8>| list.push(1)).unwrap_err();
        assert!(refusal.to_string().ends_with("a newer skep stored this; upgrade skep"));
        assert_eq!(fs::read_to_string(path).unwrap(), newer);
    }
}
