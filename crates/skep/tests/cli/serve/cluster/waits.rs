//! Events, signals and live output that come to another node than the run's.

use serde_json::json;

use super::Cluster;
use crate::serve::release;
use crate::serve::streams::{SPEAKER, Stream, write_speaker};
use crate::serve::waits::PAYMENT;

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_each_run_gets_its_event_and_its_signal_once_from_any_node() {
    let cluster = Cluster::new(PAYMENT);
    let nodes = cluster.start(["a", "b"], &[]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..30)
                .for_each(|n| drop(nodes[1].publish([json!({ "n": n, "state": n })]).expect(202)));
        });
        for n in 0..30 {
            nodes[0]
                .post("/v1/runs", json!({ "id": format!("r{n}"), "inputs": { "n": n } }))
                .expect(201);
            nodes[n % 2].post(&format!("/v1/runs/r{n}/signals/rating"), json!(n)).expect(202);
        }
    });
    let results = Vec::from_iter(
        nodes[1].await_runs("succeeded", 30).iter().map(|run| run["result"].clone()),
    );
    assert_eq!(results, Vec::from_iter((0..30).map(|n| json!([n, n]))));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_text_reaches_a_reader_at_another_node() {
    let cluster = Cluster::new(SPEAKER);
    write_speaker(&cluster);
    let [owner, other] = ["a", "b"]
        .map(|name| cluster.start_on(cluster.machine(name).with("K", "made-up-value"), &[]));
    owner.post("/v1/runs", json!({ "id": "r" })).expect(201);
    let mut stream = Stream::open(&other, "GET /v1/runs/r/stream", "");
    assert_eq!(stream.text_until("so far."), "key *** card *** so far.");
    release(&cluster);
    stream.text_until(" Done.");
    assert_eq!(stream.last().unwrap().0, "end");
}
