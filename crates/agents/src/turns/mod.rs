//! The turns that calls take at a local MCP server. Many such servers read a file, change it and write
//! it back, so two calls at once would lose a write, and a read beside one would see half a file.

mod file;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::future::{Either, OptionFuture};
use skep_protocol::{Failure, value};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use self::file::FileTurn;
pub(crate) use self::file::Sharing;
use crate::process::Launch;
use crate::sandbox::unconfined;
use crate::{Environment, lock};

/// Lists the servers that a process runs below.
const HELD_VARIABLE: &str = "SKEP_MCP_TURNS";

/// One server's turn. A tool that is marked read-only shares it, and any other has it alone.
#[derive(Clone)]
pub(crate) struct ServerTurn {
    /// This process's calls line up here first.
    pub(crate) here: Arc<RwLock<()>>,
    /// It is absent if a process above this one has the turn.
    file: Option<PathBuf>,
}

/// A turn that a call has, until this is dropped.
pub(crate) struct HeldTurn {
    here: Either<OwnedRwLockReadGuard<()>, OwnedRwLockWriteGuard<()>>,
    _file: Option<FileTurn>,
}

impl HeldTurn {
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.here, Either::Left(_))
    }
}

impl ServerTurn {
    pub(crate) async fn take(self, sharing: Sharing) -> Result<HeldTurn, Failure> {
        let here = match sharing {
            Sharing::WithReaders => Either::Left(self.here.read_owned().await),
            Sharing::Alone => Either::Right(self.here.write_owned().await),
        };
        let failure =
            |why| Failure::passing(format!("cannot take a turn at the MCP server: {why}"));
        let file =
            OptionFuture::from(self.file.as_deref().map(|path| FileTurn::take(path, sharing)))
                .await;
        Ok(HeldTurn { here, _file: file.transpose().map_err(failure)? })
    }
}

/// The turns of a runner's servers. They outlast a server's process, and an edit of its swarm.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Arc<RwLock<()>>>>);

impl Turns {
    /// The turn of the server that `launch` starts. `locks` is the folder of the files by which
    /// processes take turns. The launch is told of it, since a skep below that server is part of a
    /// call that has the turn already.
    pub(crate) fn of(
        &self,
        launch: &mut Launch,
        locks: &Path,
        environment: &Environment,
    ) -> ServerTurn {
        // Two swarms that start one program most likely use the same files, wherever they lie.
        let resolve = |word: &String| match launch.folder.join(word).canonicalize() {
            Ok(path) if path.is_file() => path.to_string_lossy().into_owned(),
            _ => word.clone(),
        };
        let server = value::digest(Vec::from_iter(unconfined(&launch.argv).iter().map(resolve)));
        let above = environment.get(HELD_VARIABLE).unwrap_or_default();
        let file = (!above.contains(&server)).then(|| locks.join(&server));
        launch.env.insert(HELD_VARIABLE.into(), format!("{above} {server}"));
        let mut turns = lock(&self.0);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        ServerTurn { file, here: turns.entry(server).or_default().clone() }
    }
}
