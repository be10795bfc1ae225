//! What the log says of a run.

use std::sync::Arc;

use serde_json::json;
use skep_engine::RunOrder;
use skep_runtime::Runtime;
use skep_store::RunId;
use tokio_util::sync::CancellationToken;

use crate::{Node, simulate, worker};

const SWARM: &str = "
agents: { far: { remote: true } }
steps: { s: { agent: far, retry: 2, args: { fails: true } } }
";

#[test]
fn a_retry_is_logged_with_its_attempt_and_its_back_off() {
    let home = tempfile::tempdir().expect("a folder");
    let path = home.path().join("log");
    let file = Arc::new(std::fs::File::create(&path).expect("a file"));
    // With one that is not global, a line that another test's thread reaches first stays switched off.
    tracing_subscriber::fmt().with_writer(file).init();
    simulate(async {
        let node = Node::sound(home.path(), SWARM);
        let (runtime, bundle) = (Runtime::new(node.host.clone()), node.served.bundle());
        let order = RunOrder::new(bundle.clone(), json!({}).into());
        let session = runtime.start(RunId::fresh(), order).await.expect("it starts");
        let roster = skep_agents::Roster::new(node.host.clone(), bundle.clone()).into();
        let never = CancellationToken::new();
        tokio::select! {
            run = runtime.drive_unattended(session, roster, &never) => drop(run.expect("it ends")),
            () = worker::work(node.host.clone(), node.served.clone(), |_| ()) => {}
        }
    });
    let log = std::fs::read_to_string(path).expect("the log reads");
    let back_off = |attempt: u32| {
        let start = format!("attempt {attempt} at `s` has failed, and is tried again in ");
        log.split_once(&start)?.1.split_once(" s: not today")?.0.parse::<f64>().ok()
    };
    assert!(back_off(1).is_some_and(|seconds| (0.2..=0.3).contains(&seconds)), "{log}");
    assert!(back_off(2).is_some_and(|seconds| (0.4..=0.6).contains(&seconds)), "{log}");
    assert_eq!(back_off(3), None);
}
