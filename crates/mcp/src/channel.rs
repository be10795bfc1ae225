//! Server push (8.4), as a channel of Claude Code's: each message goes to the client as it arrives.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rmcp::model::{CustomNotification, ServerNotification};
use rmcp::{Peer, RoleServer};
use serde_json::json;
use skep_harness::page::Page;
use skep_harness::tools::Relay;
use skep_protocol::scp::Envelope;
use skep_protocol::scp::methods::{ConfirmShown, ReadInbox};
use tokio::runtime::Handle;

use crate::McpClient;
use crate::caller::ToolCaller;

pub(crate) const CAPABILITY: &str = "claude/channel";
const METHOD: &str = "notifications/claude/channel";
/// An offer is held for so long (8.3).
const WAIT_SECONDS: f64 = 10.0;
const RETRY: Duration = Duration::from_secs(1);

/// Pushes until the client has gone. It blocks.
pub(crate) fn push(client: &Arc<McpClient>, peer: &Peer<RoleServer>, runtime: &Handle) {
    while !peer.is_transport_closed() {
        let mut caller = ToolCaller::new(client.clone(), None, Default::default());
        // The broker may be restarting, or the session may have left the relay for now.
        while push_page(&mut caller, peer, runtime).is_ok() {}
        std::thread::sleep(RETRY);
    }
}

/// A push is never acknowledged, so a message that the client drops is still in the inbox.
fn push_page(caller: &mut ToolCaller, peer: &Peer<RoleServer>, runtime: &Handle) -> Result<()> {
    let inbox = caller.call(ReadInbox { offer: true, ..ReadInbox::waiting(WAIT_SECONDS) })?;
    for message in &inbox.messages {
        let notification =
            ServerNotification::CustomNotification(notification(message, caller.room()));
        runtime.block_on(peer.send_notification(notification))?;
    }
    let seqs = Vec::from_iter(inbox.messages.iter().filter_map(|message| message.seq));
    if !seqs.is_empty() {
        caller.call(ConfirmShown { seqs, hold: inbox.hold, ..ConfirmShown::default() })?;
    }
    Ok(())
}

/// The client makes an attribute of each field of `meta`, and takes only text there.
fn notification(message: &Envelope, room: usize) -> CustomNotification {
    let seq = message.seq.map(|seq| seq.to_string());
    let mut meta = json!({ "from": message.from.address, "id": message.id, "seq": seq, "thread": message.thread });
    if let Some(subagent) = &message.for_subagent {
        (meta["for"], meta["subagent"]) = (json!(subagent.address), json!(subagent.subagent));
    }
    let content = Page::new(std::slice::from_ref(message), false, room).text;
    CustomNotification::new(METHOD, Some(json!({ "content": content, "meta": meta })))
}
