//! A remote worker that is wired to a node in memory, and takes simulated time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use futures::channel::mpsc::unbounded;
use futures::{SinkExt, StreamExt, stream};
use serde_json::{Value, json};
use skep_agents::{Applicant, Host, Wire};
use skep_server::Served;

/// Joins, and works until it is dropped. `begin` is told of each task, and what it returns is kept
/// until that task's result has been sent.
pub(crate) async fn work<Busy: Send + 'static>(
    host: Arc<Host>,
    served: Arc<Served>,
    begin: impl Fn(&Value) -> Busy,
) {
    let ((to_node, incoming), (outgoing, mut from_node)) = (unbounded(), unbounded::<Bytes>());
    let say =
        move |message: Value| _ = to_node.unbounded_send(Ok(Bytes::from(message.to_string())));
    let manifest = json!({ "protocol": "stable-context/1", "name": "far", "concurrency": 8 });
    say(json!({ "type": "REGISTER_AGENT", "message_id": 0, "payload": manifest }));
    let wire = Wire {
        incoming: incoming.boxed(),
        outgoing: Box::pin(outgoing.sink_map_err(std::io::Error::other)),
    };
    let applicant = Applicant::hear(wire).await.expect("the worker registers");
    let posts = skep_agents::Roster::new(host.clone(), served.bundle().clone())
        .posts(&applicant.manifest, |_| true);
    let answer = async {
        let mut tasks = tokio::task::JoinSet::new();
        while let Some(line) = from_node.next().await {
            let message: Value = serde_json::from_slice(&line).expect("a line of JSON");
            match message["type"].as_str() {
                Some("PING") => say(json!({ "type": "PONG" })),
                Some("TASK_REQUEST") if message["payload"]["fails"] == true => say(
                    json!({ "type": "ERROR", "correlation_id": message["message_id"], "payload": { "message": "not today" } }),
                ),
                Some("TASK_REQUEST") => {
                    let (busy, say) = (begin(&message["payload"]), say.clone());
                    tasks.spawn(async move {
                        let n = message["payload"]["n"].as_u64().expect("a number");
                        tokio::time::sleep(Duration::from_millis(2000 + n % 7 * 300)).await;
                        drop(busy);
                        say(json!({ "type": "TASK_RESULT", "correlation_id": message["message_id"], "payload": n + 1 }));
                    });
                }
                Some("TASK_CANCEL") => {
                    panic!("a task was cancelled, though none overruns: {message}")
                }
                _ => {}
            }
        }
    };
    tokio::join!(applicant.employ(&host.fabric, "test", posts, stream::pending()), answer);
}
