//! A lock on a file, by which the skep processes of one user take turns at a local server. Each has
//! its own process of that server, but those work on the same files.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

/// How often the holder of a turn shows that it is not frozen, by the file's time.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// After so many heartbeats have been missed, the holder is left with a file that nobody else opens.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    WithReaders,
    Alone,
}

/// The turn lasts until this is dropped.
pub(super) struct FileTurn {
    file: File,
    heartbeat: AbortHandle,
}

impl Drop for FileTurn {
    fn drop(&mut self) {
        self.heartbeat.abort();
        let _ = self.file.unlock();
    }
}

impl FileTurn {
    /// It is ready at once if no other process has the turn.
    pub(super) async fn take(path: &Path, sharing: Sharing) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        // Whoever waits holds this, so that readers who keep coming cannot pass a writer for ever.
        let _next_in_line = Self::lock(&path.with_extension("next"), Sharing::Alone).await?;
        Self::lock(path, sharing).await
    }

    async fn lock(path: &Path, sharing: Sharing) -> io::Result<Self> {
        let file = loop {
            let file = File::options().create(true).append(true).open(path)?;
            let tried = match sharing {
                Sharing::WithReaders => file.try_lock_shared(),
                Sharing::Alone => file.try_lock(),
            };
            match tried {
                Ok(()) => break file,
                Err(TryLockError::Error(why)) => return Err(why),
                Err(TryLockError::WouldBlock) => {}
            }
            if let Some(file) = wait(file, path, sharing).await? {
                break file;
            }
        };
        let own = file.try_clone()?;
        let heartbeat = tokio::spawn(async move {
            while own.set_modified(SystemTime::now()).is_ok() {
                sleep(HEARTBEAT).await;
            }
        });
        Ok(Self { file, heartbeat: heartbeat.abort_handle() })
    }
}

/// Returns the locked file, or `None` if another has to take its place because its holder is frozen.
async fn wait(file: File, path: &Path, sharing: Sharing) -> io::Result<Option<File>> {
    let (watched, (sender, mut locked)) = (file.try_clone()?, oneshot::channel());
    // The runtime would wait for one of its own threads before it lets the process end.
    std::thread::spawn(move || {
        let outcome = match sharing {
            Sharing::WithReaders => file.lock_shared(),
            Sharing::Alone => file.lock(),
        };
        let _ = sender.send(outcome.map(|()| file));
    });
    loop {
        let before = watched.metadata()?.modified()?;
        if let Ok(outcome) = timeout(PATIENCE, &mut locked).await {
            return outcome.map_err(io::Error::other)?.map(Some);
        }
        let now = watched.metadata()?;
        if now.modified()? == before {
            // Another process may have replaced it already.
            if now.nlink() > 0 {
                let _ = fs::remove_file(path);
            }
            return Ok(None);
        }
    }
}
