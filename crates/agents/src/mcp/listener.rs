//! What a server says unasked: progress, that its tools have changed, and its questions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, Implementation, ProgressNotificationParam,
    ProgressToken, RequestId,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::json;
use skep_protocol::value;

use super::elicitation;
use crate::performer::Declaration;
use crate::{Link, Signal, lock};

/// Under this key of a question's `_meta`, the transport names the call that it came with.
pub(super) const CALL_META: &str = "skep/call";

pub(super) struct Listener {
    agent: String,
    pub(super) calls: Mutex<HashMap<ProgressToken, OpenCall>>,
    pub(super) changes: Arc<ToolChanges>,
}

#[derive(Clone)]
pub(super) struct OpenCall {
    pub(super) id: RequestId,
    pub(super) link: Link,
    /// Whether the server says that making it twice does no harm.
    pub(super) is_repeatable: bool,
}

pub(super) struct ToolChanges {
    pub(super) is_list_stale: AtomicBool,
    of_all_servers: Arc<AtomicU64>,
}

impl ToolChanges {
    pub(super) fn note(&self) {
        self.is_list_stale.store(true, Ordering::Relaxed);
        self.of_all_servers.fetch_add(1, Ordering::Relaxed);
    }
}

impl Listener {
    pub(super) fn new(declaration: Declaration<'_>) -> Self {
        let changes = ToolChanges {
            is_list_stale: false.into(),
            of_all_servers: declaration.host.tool_changes.clone(),
        };
        Self {
            agent: declaration.agent.name.clone(),
            calls: Mutex::default(),
            changes: changes.into(),
        }
    }

    /// The task whose call a question is about. It must never be put to another run.
    fn asker(&self, named: &serde_json::Value) -> Option<OpenCall> {
        let calls = lock(&self.calls);
        let mut meant =
            calls.values().filter(|call| named.is_null() || value::json(&call.id) == *named);
        meant.next().filter(|_| meant.next().is_none()).cloned()
    }
}

impl ClientHandler for Listener {
    async fn on_progress(
        &self,
        note: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let call = lock(&self.calls).get(&note.progress_token).cloned();
        if let Some(OpenCall { link, .. }) = call {
            let progress =
                json!({ "progress": note.progress, "total": note.total, "message": note.message });
            link.send(Signal::Progress(progress.into())).await;
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changes.note();
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let Some(call) = self.asker(&value::json(&context.meta)[CALL_META]) else {
            let why = "skep cannot tell which call this question is about; give the agent `concurrency: 1`";
            return Err(ErrorData::invalid_request(why, None));
        };
        let unanswered =
            |_| ErrorData::internal_error("the call was given up before anybody answered", None);
        elicitation::ask(&self.agent, request, &call.link, !call.is_repeatable)
            .await
            .map_err(unanswered)
    }

    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("skep", env!("CARGO_PKG_VERSION"));
        let capabilities = json!({ "elicitation": { "form": {}, "url": {} } });
        config.capabilities = serde_json::from_value(capabilities).expect("these are capabilities");
        config
    }
}
