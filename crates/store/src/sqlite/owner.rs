//! Tells a live owner from a dead one, without waiting for its lease to lapse.
//!
//! A process that owns runs holds a lock on a file of its own. The kernel drops the lock however
//! the process ends, and unlike a process id it cannot be reused or hidden by a container.

use std::cell::OnceCell;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

pub(super) struct Owners {
    folder: PathBuf,
    me: OnceCell<(String, File)>,
}

impl Owners {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, me: OnceCell::new() }
    }

    /// This process's name as an owner, if it has ever been one.
    pub(super) fn me(&self) -> Option<&str> {
        self.me.get().map(|(name, _)| name.as_str())
    }

    /// This process's name as an owner: its id, a dash and something random.
    pub(super) fn enrol(&self) -> io::Result<&str> {
        if let Some(name) = self.me() {
            return Ok(name);
        }
        let name = format!("{}-{}", std::process::id(), uuid::Uuid::new_v4().simple());
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.folder.join(&name))?;
        file.lock()?;
        Ok(&self.me.get_or_init(|| (name, file)).0)
    }

    /// The owner's process id, if it is alive. A dead owner's file is cleared away.
    pub(super) fn pid_if_alive(&self, name: &str) -> Option<u32> {
        let path = self.folder.join(name);
        match File::open(&path).ok()?.try_lock_shared() {
            Err(TryLockError::WouldBlock | TryLockError::Error(_)) => {
                name.split_once('-')?.0.parse().ok()
            }
            Ok(()) => {
                let _ = fs::remove_file(path);
                None
            }
        }
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        if let Some(name) = self.me() {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}
