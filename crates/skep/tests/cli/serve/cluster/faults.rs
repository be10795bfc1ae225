//! Three nodes under load, while everything goes wrong. What the agents themselves logged is the witness.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::super::{Site, release, request};
use super::{Cluster, holding, variable};
use crate::kit::eventually;

const WIDTH: usize = 4;
const ROUNDS: usize = 2;
const PAST_THE_LEASE: Duration = Duration::from_secs(5);

const SWARM: &str = "
inputs: { n: {} }
agents:
  w: { worker: [python3, AGENTS/node.py, count], env: { NODE: '${{ env.NODE }}' } }
steps:
  fan: { agent: w, for_each: [0, 1, 2, 3], args: { task: '${{ inputs.n }}-${{ item }}' }, reads: ['shared:*'], writes: ['shared:*'] }
  last: { agent: w, needs: [fan], args: { task: '${{ inputs.n }}-4' }, reads: ['shared:*'], writes: ['shared:*'] }
result: { fan: '${{ steps.fan }}', last: '${{ steps.last }}' }
triggers: { t: { topic: t, concurrency: 4 } }
";

/// The way from one node to the database. `None` while it is cut.
struct Link(Arc<Mutex<Option<Vec<TcpStream>>>>);

impl Link {
    /// With the database's URL through it.
    fn to(database: &str) -> (Self, String) {
        let server = database.split(['@', '/']).nth(3).expect("a host").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let url =
            database.replace(&server, &listener.local_addr().expect("it is bound").to_string());
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let link = Self(open.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut open = open.lock().expect("no panic");
                let Some((open, server)) = open.as_mut().zip(TcpStream::connect(&server).ok())
                else {
                    continue;
                };
                let copy = |it: &TcpStream| it.try_clone().expect("a descriptor");
                for (mut from, mut to) in [(copy(&client), copy(&server)), (server, copy(&client))]
                {
                    let _ = to.set_nodelay(true);
                    std::thread::spawn(move || {
                        (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                open.push(client);
            }
        });
        (link, url)
    }

    fn set(&self, is_up: bool) {
        let open = std::mem::replace(&mut *self.0.lock().expect("no panic"), is_up.then(Vec::new));
        open.into_iter().flatten().for_each(|it| _ = it.shutdown(Shutdown::Both));
    }
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_a_task_that_ends_during_an_outage_does_not_time_out() {
    let cluster =
        Cluster::new(&holding("", "steps: { s: { agent: work, args: { n: 7 }, timeout: 4s } }"));
    let (link, through_link) = Link::to(&cluster.database);
    let node = cluster.start_on(cluster.machine("a").with("SKEP_STORE", &through_link), &[]);
    cluster.write("hold", "");
    node.begin("r", json!({}));
    cluster.await_log(1);
    link.set(false);
    node.await_log("waiting for the database");
    release(&cluster);
    std::thread::sleep(Duration::from_secs(5));
    link.set(true);
    node.await_log("the database is back");
    assert_eq!(node.ending("r")["result"], 7);
}

/// One attempt, as its agent logs it, gives it as its result, and appends it to `shared:trail`.
#[derive(Debug, Clone, Deserialize)]
struct Attempt {
    task: String,
    attempt: u32,
    node: String,
}

#[test]
#[ignore = "takes minutes, and needs .ci/postgres"]
fn soak_a_cluster_loses_nothing_to_a_kill_a_freeze_a_cut_link_and_a_restart() {
    let cluster = Cluster::new(SWARM);
    let (link, through_link) = Link::to(&cluster.database);
    let start = |name: &str, store: &str| {
        let machine = cluster.machine(name).with("SKEP_LEASE", "2s").with("SKEP_STORE", store);
        cluster.start_on(machine, &["--slots", "4"])
    };
    let mut nodes =
        [start("a", &cluster.database), start("b", &cluster.database), start("c", &through_link)];
    let mut sent = 0;
    // Tops the queue up through any node, and returns once every node is at work.
    let mut load = |nodes: &[Site; 3]| {
        let seen = cluster.lines("log").len();
        eventually("work on every node", || {
            let log = cluster.lines("log");
            while sent * (WIDTH + 1) < log.len() + 200 {
                let event = json!({ "topic": "t", "events": [{ "id": sent.to_string(), "data": { "n": sent } }] });
                let reply = request(
                    &nodes[fastrand::usize(..3)].url,
                    "POST /v1/events",
                    &[],
                    &event.to_string(),
                )?;
                sent += (reply.status == 202).then_some(1)?;
            }
            let at_work =
                log[seen..].iter().filter_map(|it| serde_json::from_str::<Attempt>(it).ok());
            (log.len() > seen + 50 && BTreeSet::from_iter(at_work.map(|it| it.node)).len() == 3)
                .then_some(())
        });
    };
    let pg_ctl = |args: &[&str]| cluster.execute(&variable("CTL"), args).expect(0);
    for _ in 0..ROUNDS {
        load(&nodes);
        nodes[0].process.signal(Signal::KILL);
        nodes[0] = start("a", &cluster.database);

        load(&nodes);
        nodes[1].process.signal(Signal::STOP);
        cluster.await_lost(&nodes[1]);
        std::thread::sleep(PAST_THE_LEASE);
        nodes[1].process.signal(Signal::CONT);
        nodes[1].await_log("taken for dead");

        load(&nodes);
        link.set(false);
        std::thread::sleep(PAST_THE_LEASE);
        nodes[2].ask("GET /healthz", &[], "").expect(503);
        link.set(true);

        load(&nodes);
        pg_ctl(&["stop", "--mode", "immediate"]);
        std::thread::sleep(PAST_THE_LEASE);
        pg_ctl(&["start"]);
    }
    load(&nodes);
    let runs = eventually("every run", || {
        let runs =
            cluster.skep(&["runs", "list", "--json", "--limit", "100000"]).expect(0).json_lines();
        (runs.len() == sent && runs.iter().all(|it| it["status"] == "succeeded")).then_some(runs)
    });
    judge(&cluster, &nodes[0], &runs);
}

impl Cluster {
    fn await_lost(&self, node: &Site) {
        let is_it = |it: &Value| it["pid"] == node.process.0.id() && it["state"] == "lost";
        let nodes = || self.skep(&["nodes", "--json"]).expect(0).json();
        eventually("the node to be lost", || nodes().as_array()?.iter().any(is_it).then_some(()));
    }
}

fn judge(cluster: &Cluster, node: &Site, runs: &[Value]) {
    let read = |json: &Value| Attempt::deserialize(json).expect("an attempt");
    let mut finished = BTreeMap::new();
    for run in runs {
        let result = &node.ending(run["run"].as_str().expect("an id"))["result"];
        let tasks =
            result["fan"].as_array().expect("a list").iter().chain([&result["last"]]).map(read);
        let tasks = Vec::from_iter(tasks);
        let n = tasks[0].task.trim_end_matches("-0").to_owned();
        for (item, it) in tasks.into_iter().enumerate() {
            assert_eq!(it.task, format!("{n}-{item}"), "a result is in the wrong place");
            assert!(finished.insert(it.task, it.attempt).is_none(), "an event had two runs");
        }
    }
    assert_eq!(finished.len(), runs.len() * (WIDTH + 1));

    let mut begun = BTreeSet::new();
    for it in cluster.lines("log").iter().map(|line| read(&line.parse().expect("JSON"))) {
        assert!(it.attempt <= finished[&it.task], "a finished task ran again: {it:?}");
        assert!(begun.insert((it.task.clone(), it.attempt)), "an attempt began twice: {it:?}");
    }
    assert!(begun.len() > finished.len(), "no fault hit a task");

    let shared =
        |key: &str| node.get(&format!("/v1/swarms/s/context?prefix={key}"))[0]["value"].clone();
    let mut newest = BTreeMap::new();
    for it in shared("trail").as_array().expect("a list").iter().map(read) {
        assert!(
            newest.insert(it.task.clone(), it.attempt) <= Some(it.attempt),
            "a stale owner wrote: {it:?}"
        );
    }
    assert_eq!(newest, finished);
    assert_eq!(shared("count"), finished.len());
}
