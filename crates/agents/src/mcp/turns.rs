//! The turns that calls take at a local server. Many such servers read a file, change it and write
//! it back, so two calls at once would lose a write, and a read beside one would see half a file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{Either, OptionFuture};
use serde_json::Value;
use skep_protocol::{Failure, value};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, oneshot};
use tokio::time::timeout;

use super::session::{CallFailure, ServerSession, ToolCall};
use super::turn_file::{FileTurn, Sharing};
use crate::Environment;
use crate::host::lock;
use crate::process::Launch;
use crate::sandbox::unconfined;

/// Lists the servers that a process runs below.
const HELD_VARIABLE: &str = "SKEP_MCP_TURNS";
/// How long a server may go on with a call that nobody waits for any more.
const GRACE: Duration = Duration::from_secs(5);
/// A read that takes longer is waiting for something, which may be the write that is next in line.
const LONGEST_READ: Duration = Duration::from_secs(2);

/// One server's turn. A tool that is marked read-only shares it, and any other has it alone.
#[derive(Clone)]
pub(super) struct Turn {
    /// This process's calls line up here first.
    pub(super) here: Arc<RwLock<()>>,
    /// It is absent if a process above this one has the turn.
    file: Option<PathBuf>,
}

/// A turn that a call has, until this is dropped.
pub(super) struct HeldTurn {
    here: Either<OwnedRwLockReadGuard<()>, OwnedRwLockWriteGuard<()>>,
    _file: Option<FileTurn>,
}

impl Turn {
    pub(super) async fn take(self, sharing: Sharing) -> Result<HeldTurn, Failure> {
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
    pub(super) fn of(&self, launch: &mut Launch, locks: &Path, environment: &Environment) -> Turn {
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
        Turn { file, here: turns.entry(server).or_default().clone() }
    }
}

impl HeldTurn {
    pub(super) async fn call(
        self,
        session: Arc<ServerSession>,
        call: ToolCall,
    ) -> Result<Value, CallFailure> {
        match self.here {
            Either::Left(_) => self.call_beside_readers(session.call(call)).await,
            Either::Right(_) => self.call_alone(session, call).await,
        }
    }

    async fn call_beside_readers<T>(self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        let answer = timeout(LONGEST_READ, &mut call).await;
        drop(self);
        match answer {
            Ok(answer) => answer,
            Err(_) => call.await,
        }
    }

    /// Makes a call, and keeps the turn until the server has answered or has been ended, even if this
    /// future is dropped. The server is not told of a cancellation: most would go on working and only
    /// withhold the answer, which is the one sign that the next call is safe.
    async fn call_alone(
        self,
        session: Arc<ServerSession>,
        call: ToolCall,
    ) -> Result<Value, CallFailure> {
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(async move {
            let outcome = {
                let mut call = pin!(session.call(call));
                tokio::select! {
                    outcome = &mut call => Some(outcome),
                    () = answer.closed() => timeout(GRACE, call).await.ok(),
                }
            };
            if outcome.is_none() {
                session.kill().await;
            }
            // Whoever has the turn next finds the session idle.
            drop((session, self));
            if let Some(outcome) = outcome {
                let _ = answer.send(outcome);
            }
        });
        answered.await.map_err(Failure::passing)?
    }
}
