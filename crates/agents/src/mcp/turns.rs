//! The turns that calls take at a local server. Many such servers read a file, change it and write
//! it back, so two calls at once would lose a write, and a read beside one would see half a file.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use skep_protocol::{Failure, value};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard, oneshot};
use tokio::time::timeout;

use super::session::Session;
use super::turn_file::{FileTurn, Sharing};
use crate::host::lock;
use crate::process::Launch;
use crate::{Link, Query};

/// How long a server may go on with a call that nobody waits for any more.
const GRACE: Duration = Duration::from_secs(5);
/// A read that takes longer is waiting for something, which may be the write that is next in line.
const LONGEST_READ: Duration = Duration::from_secs(2);

/// One server's turn. A tool that is marked read-only shares it, and any other has it alone.
#[derive(Clone)]
pub(super) struct Turn {
    /// This process's calls line up here first.
    pub(super) here: Arc<RwLock<()>>,
    file: PathBuf,
}

impl Turn {
    pub(super) async fn beside_readers(&self) -> io::Result<(RwLockReadGuard<'_, ()>, FileTurn)> {
        Ok((self.here.read().await, FileTurn::take(&self.file, Sharing::WithReaders).await?))
    }

    pub(super) async fn alone(&self) -> io::Result<(OwnedRwLockWriteGuard<()>, FileTurn)> {
        let here = self.here.clone().write_owned().await;
        Ok((here, FileTurn::take(&self.file, Sharing::Alone).await?))
    }
}

/// The turns of a runner's servers. They outlast a server's process, and an edit of its swarm.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Arc<RwLock<()>>>>);

impl Turns {
    /// `locks` is the folder of the files by which processes take turns.
    pub(super) fn of(&self, agent: &str, launch: &Launch, locks: &Path) -> Turn {
        let server = value::digest((agent, launch.folder.to_string_lossy(), &launch.argv));
        let mut turns = lock(&self.0);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        Turn { file: locks.join(&server), here: turns.entry(server).or_default().clone() }
    }
}

/// Waits for a turn. The task's timeout starts anew when it has one.
pub(super) async fn wait<T>(
    turn: impl Future<Output = io::Result<T>>,
    link: &Link,
) -> Result<T, Failure> {
    let failure = |why| Failure::passing(format!("cannot take a turn at the MCP server: {why}"));
    let mut turn = pin!(turn.map(|turn| turn.map_err(failure)));
    if let Some(turn) = turn.as_mut().now_or_never() {
        return turn;
    }
    link.ask(Query::InLine(true)).await?;
    let turn = turn.await;
    link.ask(Query::InLine(false)).await?;
    turn
}

pub(super) async fn call_beside_readers<T>(
    call: impl Future<Output = T>,
    turn: (RwLockReadGuard<'_, ()>, FileTurn),
) -> T {
    let mut call = pin!(call);
    let answer = timeout(LONGEST_READ, &mut call).await;
    drop(turn);
    match answer {
        Ok(answer) => answer,
        Err(_) => call.await,
    }
}

/// Makes a call, and keeps its turn until the server has answered or has been ended, even if this
/// future is dropped. The server is not told of a cancellation: most would go on working and only
/// withhold the answer, which is the one sign that the next call is safe.
pub(super) async fn call_alone(
    session: Arc<Session>,
    turn: (OwnedRwLockWriteGuard<()>, FileTurn),
    params: Value,
    link: Link,
) -> Result<Value, Failure> {
    let (mut answer, answered) = oneshot::channel();
    tokio::spawn(async move {
        let outcome = {
            let mut call = pin!(session.call(params, &link));
            tokio::select! {
                outcome = &mut call => Some(outcome),
                () = answer.closed() => timeout(GRACE, call).await.ok(),
            }
        };
        if outcome.is_none() {
            session.kill().await;
        }
        // Whoever has the turn next finds the session idle.
        drop((session, turn));
        if let Some(outcome) = outcome {
            let _ = answer.send(outcome);
        }
    });
    answered.await.map_err(Failure::passing)?
}
