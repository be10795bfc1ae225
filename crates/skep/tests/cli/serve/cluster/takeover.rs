//! A node goes, in good order or not.

use rustix::process::Signal;
use serde_json::json;

use super::super::release;
use super::{Cluster, FAN_OUT, ONE_TASK, holding, numbers};

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_killed_nodes_run_goes_on_without_waiting_for_its_lease() {
    let cluster = Cluster::new(&holding("concurrency: 1", ONE_TASK));
    cluster.write("hold", "");
    let [a, b] =
        ["a", "b"].map(|it| cluster.start_on(cluster.machine(it).with("SKEP_LEASE", "1h"), &[]));
    a.begin("r", json!({ "n": 7 }));
    cluster.await_log(1);
    drop(a);
    assert_eq!(cluster.await_log(2), ["a", "b"]);
    release(&cluster);
    assert_eq!(b.ending("r")["result"], 7);
    cluster.await_states(&["lost", "up"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_task_that_was_lent_to_a_lost_node_is_done_again_without_a_retry() {
    let cluster = Cluster::new(&holding("", FAN_OUT));
    cluster.write("hold", "");
    let [a, b] = cluster.start(["a", "b"], &["--slots", "1"]);
    a.begin("r", json!({ "n": numbers(2) }));
    cluster.await_log(2);
    drop(b);
    release(&cluster);
    assert_eq!(a.ending("r")["result"], numbers(2));
    assert_eq!(cluster.await_log(3), ["a", "a", "b"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_draining_node_ends_its_tasks_takes_no_more_and_leaves() {
    let cluster = Cluster::new(&holding("", FAN_OUT));
    cluster.write("hold", "");
    let [a, mut b] = cluster.start(["a", "b"], &["--slots", "1"]);
    a.begin("r", json!({ "n": numbers(6) }));
    cluster.await_log(2);
    b.process.signal(Signal::TERM);
    cluster.await_states(&["up", "draining"]);
    b.ask("GET /healthz", &[], "").expect(503);
    release(&cluster);
    assert_eq!(b.process.wait(), Some(0));
    cluster.await_states(&["up"]);
    assert_eq!(a.ending("r")["result"], numbers(6));
    assert_eq!(cluster.await_log(6), ["a", "a", "a", "a", "a", "b"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_result_counts_though_its_node_left_before_it_was_read() {
    let cluster = Cluster::new(&holding("", FAN_OUT));
    cluster.write("hold", "");
    let [a, mut b] = ["a", "b"].map(|it| {
        cluster.start_on(cluster.machine(it).with("SKEP_LEASE", "1h"), &["--slots", "1"])
    });
    a.begin("r", json!({ "n": numbers(2) }));
    cluster.await_log(2);
    a.process.signal(Signal::STOP);
    b.process.signal(Signal::TERM);
    release(&cluster);
    assert_eq!(b.process.wait(), Some(0));
    // So that it is due to call the roll as it wakes.
    std::thread::sleep(std::time::Duration::from_millis(250));
    a.process.signal(Signal::CONT);
    assert_eq!(a.ending("r")["result"], numbers(2));
    assert_eq!(cluster.await_log(2), ["a", "b"]);
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_once_task_has_not_started_while_it_waits_for_a_slot() {
    let steps = FAN_OUT.replace("agent: work,", "agent: work, once: true,");
    let cluster = Cluster::new(&holding("", &steps));
    cluster.write("hold", "");
    let [a] = cluster.start(["a"], &["--slots", "1"]);
    a.begin("r", json!({ "n": numbers(3) }));
    assert_eq!(cluster.await_log(1), ["a"]);
    let trace = a.skep(&["runs", "trace", "r", "--json"]).expect(0).stdout;
    assert_eq!(trace.matches("TASK_REQUEST").count(), 1, "{trace}");
    release(&cluster);
    assert_eq!(a.ending("r")["result"], numbers(3));
}
