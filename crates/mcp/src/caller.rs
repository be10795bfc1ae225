//! The session that makes a call. It is the one that the harness's hooks claim (E.3).

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use skep_access::RelaySession;
use skep_harness::HarnessInstance;
use skep_harness::tools::Relay;
use skep_protocol::scp::methods::Method;
use skep_protocol::scp::{Claim, EndpointView, Hello, Join};
use skep_relay_client::cwd;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::McpClient;

/// What a client that skep does not know is taken to pass on whole.
const USUAL_BYTES: usize = 24_000;

pub(crate) struct ToolCaller {
    pub(crate) client: Arc<McpClient>,
    thread: Option<String>,
    /// The harness has given the call up, and will not show its result.
    pub(crate) cancelled: CancellationToken,
    relay: Option<RelaySession>,
}

impl ToolCaller {
    pub(crate) fn new(
        client: Arc<McpClient>,
        thread: Option<String>,
        cancelled: CancellationToken,
    ) -> Self {
        let thread = thread
            .filter(|_| client.harness.is_some_and(|harness| harness.thread_variable.is_some()));
        Self { client, thread, cancelled, relay: None }
    }

    fn instance(&self) -> HarnessInstance {
        HarnessInstance { harness: self.client.harness, process: self.client.process.clone() }
    }

    /// A hook knows its session's folder better than this process does.
    fn cwd(&self) -> Option<String> {
        cwd().filter(|_| self.client.harness.is_none())
    }

    /// A connection as the session, which is put on the relay if need be.
    pub(crate) fn relay(&mut self) -> Result<&mut RelaySession> {
        let relay = self.relay.take().map_or_else(|| self.connect(), Ok)?;
        Ok(self.relay.insert(relay))
    }

    fn connect(&self) -> Result<RelaySession> {
        let (mut relay, instance) = (RelaySession::new(None)?, self.instance());
        let claim = instance.claim(&relay.dir, self.thread.as_deref(), self.cwd());
        let claim = claim.context("you have left the relay; relay_join brings you back")?;
        instance.client(&relay.dir, claim).greeting()?;
        let (attested, harness_session) =
            (vec![relay.dir.key(&instance.process)], self.thread.clone());
        relay.hello = Some(Hello { observe: true, attested, harness_session, ..Hello::default() });
        Ok(relay)
    }

    pub(crate) fn join(&self, join: Join) -> Result<Option<EndpointView>> {
        let relay = RelaySession::new(None)?;
        let claim: Claim =
            self.instance().claim_anyway(&relay.dir, self.thread.as_deref(), self.cwd());
        let hello = Hello {
            transient: true,
            claim: Some(claim.into()),
            join: Some(join),
            ..Hello::default()
        };
        Ok(relay.greet(&hello)?.1.endpoint)
    }

    pub(crate) fn me(&mut self) -> Result<EndpointView> {
        self.relay()?.me()
    }

    /// The session's own folder.
    pub(crate) fn folder(&mut self) -> Result<PathBuf> {
        Ok(self.me()?.cwd.map_or_else(std::env::current_dir, |path| Ok(path.into()))?)
    }
}

impl Relay for ToolCaller {
    fn call<M: Method>(&mut self, method: M) -> Result<M::Result> {
        self.relay()?.call(method)
    }

    /// If the harness gives the call up, so does the broker.
    fn wait<M: Method>(&mut self, method: M) -> Result<M::Result> {
        let cancelled = self.cancelled.clone();
        let client = self.relay()?.client()?;
        let hang_up = client.hang_up();
        let _watching = AbortOnDropHandle::new(tokio::spawn(async move {
            cancelled.cancelled().await;
            hang_up.now();
        }));
        Ok(client.call(method)?)
    }

    fn room(&self) -> usize {
        self.client.harness.map_or(USUAL_BYTES, |harness| harness.long_bytes) - 500
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }
}
