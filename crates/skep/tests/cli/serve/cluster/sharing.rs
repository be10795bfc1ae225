//! What the nodes do together.

use std::time::Duration;

use serde_json::{Value, json};

use super::super::release;
use super::super::remote::Peer;
use super::{Cluster, FAN_OUT, ONE_TASK, events, holding, numbers};
use crate::kit::{assert_has, eventually};
use crate::server::{Answer, Server};

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_nodes_fill_their_slots_with_many_runs_or_one_fan_out() {
    for (steps, runs) in [(ONE_TASK, 9), (FAN_OUT, 1)] {
        let cluster = Cluster::new(&holding("", steps));
        cluster.write("hold", "");
        let [a, b, _c] = cluster.start(["a", "b", "c"], &["--slots", "2"]);
        match runs {
            1 => a.begin("r", json!({ "n": numbers(9) })),
            _ => drop(a.publish(events(9)).expect(202)),
        }
        assert_eq!(cluster.await_log(6), ["a", "a", "b", "b", "c", "c"]);
        eventually("full nodes", || (cluster.column(&["nodes"], "free") == ["0"; 3]).then_some(()));
        assert_eq!(cluster.lines("log").len(), 6);
        release(&cluster);
        let ended = b.await_runs("succeeded", runs);
        assert!(runs > 1 || ended[0]["result"] == numbers(9), "{ended:?}");
        assert_eq!(cluster.lines("log").len(), 9);
    }
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_nodes_keep_to_a_declared_concurrency_and_to_the_order_of_a_key() {
    let swarm = |agent, trigger| {
        format!(
            "inputs: {{ n: {{}} }}
agents: {{ w: {{ command: [sh, -c, 'echo +$0 >> log; sleep 0.05; echo - >> log', '${{{{ args.n }}}}'], {agent} }} }}
steps: {{ s: {{ agent: w, args: {{ n: '${{{{ inputs.n }}}}' }} }} }}
triggers: {{ t: {{ topic: t, concurrency: 2, {trigger} }} }}"
        )
    };
    for (swarm, most) in [(swarm("concurrency: 2", ""), 2), (swarm("", "key: same"), 1)] {
        let cluster = Cluster::new(&swarm);
        let nodes = cluster.start(["a", "b", "c"], &[]);
        events(30)
            .zip(nodes.iter().cycle())
            .for_each(|(it, node)| _ = node.publish([it]).expect(202));
        let log = cluster.await_lines("log", 60);
        let busy = log.iter().scan(0, |busy, line| {
            *busy += if line == "-" { -1 } else { 1 };
            Some(*busy)
        });
        assert_eq!(busy.max(), Some(most));
        let order = log.iter().filter_map(|line| line.parse::<u32>().ok());
        assert!(most > 1 || order.is_sorted(), "{log:?}");
    }
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_nodes_share_a_rate_and_start_one_run_for_each_slot_of_a_schedule() {
    let service = Server::new(|_, _| Answer::Body(json!(1)));
    let cluster = Cluster::new(&format!(
        "agents: {{ b: {{ http: {{ base_url: '{}', rate: 5/s, operations: {{ get: {{ method: POST, path: / }} }} }} }} }}
steps: {{ s: {{ agent: b.get, for_each: [1, 2, 3], args: {{ n: 1 }} }} }}",
        service.url
    ));
    let (nodes, began) = (cluster.start(["a", "b", "c"], &[]), std::time::Instant::now());
    nodes.iter().for_each(|node| _ = node.post("/v1/runs", json!({})).expect(201));
    nodes[0].await_runs("succeeded", 3);
    assert!(service.requests()[8].at - began >= Duration::from_millis(1600));

    cluster.write(
        "swarm.yaml",
        "name: s
inputs: { at: {} }
agents: { w: { command: [sh, -c, 'echo $0 >> log', '${{ args.at }}'] } }
steps: { s: { agent: w, args: { at: '${{ inputs.at }}' } } }
triggers: { t: { cron: '* * * * * *', inputs: { at: '${{ event.at }}' } } }",
    );
    let slots = cluster.await_log(4);
    assert!(slots.windows(2).all(|pair| pair[0] != pair[1]), "{slots:?}");
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_nodes_reach_each_others_workers_and_take_each_others_answers() {
    let cluster = Cluster::new(
        "inputs: { n: { default: 0 } }
agents:
  far: { remote: true, subscribes: [news], publishes: [news], messages: [far] }
steps:
  sure: { ask: Go on? }
  s: { agent: far, needs: [sure], writes: [k] }
result: ${{ steps.s }}",
    );
    let [a, b] = cluster.start(["a", "b"], &[]);
    let mut first = Peer::join(&b, json!({ "name": "far" }));
    a.await_workers(1);
    a.begin("r", json!({}));
    assert_eq!(b.ending("r")["status"], "waiting");
    b.post("/v1/runs/r/answers", json!({ "approved": true })).expect(202);

    let task = first.expect("TASK_REQUEST");
    assert_eq!(
        first.ask_for(&task, "MEMORY_UPDATE", json!({ "key": "k", "value": 1 }))["version"],
        1
    );
    let mut second = Peer::join(&a, json!({ "name": "far" }));
    second.ask("SUBSCRIBE", json!({ "topic": "news" }));
    b.await_workers(2);
    eventually("the other node to listen", || {
        (first.ask("PUBLISH", json!({ "topic": "news", "data": 1 }))["forwarded"] == 1)
            .then_some(())
    });
    assert_eq!(second.expect("EVENT")["sender"], first.welcome["id"]);
    first.ask("MESSAGE", json!({ "to": second.welcome["id"], "data": 2 }));
    assert_eq!(second.expect("MESSAGE")["payload"]["data"], 2);

    drop(first);
    let again = second.expect("TASK_REQUEST");
    second.finish(&again, json!("done"));
    assert_eq!(b.ending("r")["result"], "done");
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_lent_task_calls_another_from_the_last_slot_and_its_secrets_stay_out_of_the_store() {
    let cluster = Cluster::new(
        "inputs: { n: {} }
agents:
  outer: { worker: [python3, AGENTS/node.py, call], tools: [inner] }
  inner: { command: [printenv, KEY], output: text, env: { KEY: '${{ secrets.KEY }}' } }
steps: { s: { agent: outer, for_each: '${{ inputs.n }}' } }
result: ${{ steps.s }}",
    );
    let start = |name| {
        cluster.start_on(cluster.machine(name).with("KEY", "a-long-secret"), &["--slots", "1"])
    };
    let [a, _b] = ["a", "b"].map(start);
    a.begin("r", json!({ "n": numbers(8) }));
    let ended = a.ending("r");
    assert_eq!(ended["result"].as_array().map(Vec::len), Some(8), "{ended}");
    assert!(!cluster.skep(&["store", "export", "-"]).expect(0).stdout.contains("a-long-secret"));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_node_that_lacks_an_agent_leaves_its_runs_to_others() {
    let cluster = Cluster::new(&holding("", ONE_TASK));
    let bare = cluster.start_on(cluster.machine("bare").with("PATH", "/nowhere"), &[]);
    bare.await_log("it lacks the program `sh` of `work`");
    assert_has(bare.post("/v1/runs", json!({})).expect(503), &["no node can run it"]);
    assert_has(
        cluster.skep(&["nodes"]).expect(0).stdout,
        &["s (lacks the program `sh` of `work`)"],
    );
    bare.publish(events(3)).expect(202);

    let [_able] = cluster.start(["able"], &[]);
    eventually("the other node", || (bare.post("/v1/runs", json!({})).status == 201).then_some(()));
    bare.await_runs("succeeded", 4);
    assert_eq!(cluster.lines("log"), ["able"; 4]);
    assert_eq!(
        Value::from_iter(
            bare.get("/v1/nodes").as_array().into_iter().flatten().map(|it| it["state"].clone())
        ),
        json!(["up", "up"])
    );
}
