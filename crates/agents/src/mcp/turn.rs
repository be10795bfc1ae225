//! A call that is made in its turn at a local server.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use skep_protocol::Failure;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::session::{CallFailure, CallReply, ServerSession, ToolCall};
use crate::turns::HeldTurn;

/// How long a server may go on with a call that nobody waits for any more.
const GRACE: Duration = Duration::from_secs(5);
/// A read that takes longer is waiting for something, which may be the write that is next in line.
const LONGEST_READ: Duration = Duration::from_secs(2);

impl HeldTurn {
    pub(super) async fn call(
        self,
        session: Arc<ServerSession>,
        call: ToolCall,
    ) -> Result<CallReply, CallFailure> {
        if !self.is_shared() {
            return self.call_alone(session, call).await;
        }
        let mut call = pin!(session.call(call));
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
    ) -> Result<CallReply, CallFailure> {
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
