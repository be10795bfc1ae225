//! Workers that join over WebSocket.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Message, WebSocket, client};

use super::{ADMIN, Site, token};
use crate::kit::{Project, assert_has, eventually};

/// A worker that the test itself plays.
pub(super) struct Peer {
    socket: WebSocket<TcpStream>,
    pub(super) welcome: Value,
}

impl Peer {
    fn connect(site: &Site, bearer: &str) -> Result<Self, String> {
        let address = site.url.trim_start_matches("http://");
        let mut request =
            format!("ws://{address}/v1/workers/connect").into_client_request().expect("a URL");
        request.headers_mut().insert("authorization", bearer.parse().expect("a header"));
        let stream = TcpStream::connect(address).expect("the server listens");
        stream.set_read_timeout(Some(Duration::from_secs(60))).expect("a timeout");
        let (socket, _) = client(request, stream).map_err(|why| why.to_string())?;
        Ok(Self { socket, welcome: Value::Null })
    }

    fn register(mut self, mut manifest: Value) -> Self {
        let kind = if manifest["tools"].is_null() { "REGISTER_AGENT" } else { "REGISTER_TOOL" };
        manifest
            .as_object_mut()
            .expect("an object")
            .entry("protocol")
            .or_insert("stable-context/1".into());
        self.welcome = self.ask(kind, manifest);
        self
    }

    pub(super) fn join(site: &Site, manifest: Value) -> Self {
        Self::connect(site, &format!("Bearer {ADMIN}")).expect("it is let in").register(manifest)
    }

    pub(super) fn send(&mut self, message: Value) {
        self.socket.send(Message::text(message.to_string())).expect("the socket is open");
    }

    /// The next message but a `PING`, which must be of this type.
    #[track_caller]
    pub(super) fn expect(&mut self, kind: &str) -> Value {
        let message = self.next();
        assert_eq!(message["type"], kind, "{message}");
        message
    }

    fn next(&mut self) -> Value {
        let message: Value =
            serde_json::from_slice(&self.socket.read().expect("a frame").into_data())
                .expect("JSON");
        if message["type"] != "PING" {
            return message;
        }
        self.send(json!({ "type": "PONG" }));
        self.next()
    }

    /// Makes a request, and gives the payload of its answer.
    pub(super) fn ask(&mut self, kind: &str, payload: Value) -> Value {
        self.ask_for(&Value::Null, kind, payload)
    }

    pub(super) fn ask_for(&mut self, task: &Value, kind: &str, payload: Value) -> Value {
        self.send(json!({ "type": kind, "message_id": 1, "task_id": task["message_id"], "payload": payload }));
        let answer = self.next();
        assert_eq!(answer["correlation_id"], 1, "{answer}");
        answer["payload"].clone()
    }

    pub(super) fn finish(&mut self, task: &Value, result: Value) {
        self.send(json!({ "type": "TASK_RESULT", "correlation_id": task["message_id"], "payload": result }));
    }
}

fn swarm(agent: &str, step: &str) -> String {
    format!(
        "inputs: {{ n: {{ default: 0 }} }}
agents: {{ far: {{ {agent} }} }}
steps: {{ s: {{ agent: far, args: {{ n: '${{{{ inputs.n }}}}' }}, {step} }} }}
result: ${{{{ steps.s }}}}
"
    )
}

impl Site {
    pub(super) fn begin(&self, id: &str, inputs: Value) {
        self.post("/v1/runs", json!({ "id": id, "inputs": inputs })).expect(201);
    }

    pub(super) fn ending(&self, id: &str) -> Value {
        self.get(&format!("/v1/runs/{id}?wait=60"))
    }

    pub(super) fn await_workers(&self, count: usize) -> Value {
        eventually("workers", || {
            Some(self.get("/v1/workers")).filter(|it| it.as_array().map(Vec::len) == Some(count))
        })
    }

    fn trace(&self, id: &str) -> String {
        self.skep(&["runs", "trace", id, "--json"]).expect(0).stdout
    }
}

#[test]
fn a_task_waits_for_a_worker_and_may_use_the_context() {
    let site = Site::new(&swarm("remote: true", "writes: [k]"), &[]);
    site.begin("r", json!({ "n": 4 }));
    eventually("a note", || {
        site.trace("r").contains("waiting for a worker of `far`").then_some(())
    });
    let mut peer = Peer::join(&site, json!({ "name": "far" }));
    assert_eq!(peer.welcome["agents"], json!(["far"]));
    let task = peer.expect("TASK_REQUEST");
    assert_eq!(task["payload"], json!({ "n": 4 }));
    assert_eq!(
        peer.ask_for(&task, "MEMORY_UPDATE", json!({ "key": "k", "value": 1 }))["version"],
        1
    );
    assert_eq!(
        peer.ask_for(&task, "MEMORY_UPDATE", json!({ "key": "other", "value": 1 }))["code"],
        "forbidden"
    );
    assert_eq!(site.get("/v1/workers")[0]["running"], 1);
    assert_has(site.get("/metrics"), &["skep_workers 1"]);
    peer.finish(&task, json!(8));
    assert_eq!(site.ending("r")["result"], 8);
}

#[test]
fn tasks_go_by_tags_to_the_least_busy_and_wait_by_priority() {
    let site = Site::new(
        "inputs: { n: {} }
agents: { far: { remote: { tags: [gpu, eu] } } }
steps:
  low: { agent: far, args: { n: '${{ inputs.n }}' }, when: '${{ inputs.n < 9 }}' }
  high: { agent: far, args: { n: 9 }, priority: 5, when: '${{ inputs.n == 9 }}' }
",
        &[],
    );
    assert_eq!(
        Peer::join(&site, json!({ "name": "far", "tags": ["gpu"] })).welcome["code"],
        "forbidden"
    );
    let join = |name| {
        Peer::join(&site, json!({ "name": name, "tags": ["eu", "gpu", "big"], "concurrency": 2 }))
    };
    let mut peers = [join("a"), join("b")];
    let mut tasks = Vec::new();
    for n in 0..4 {
        site.begin(&format!("r{n}"), json!({ "n": n }));
        tasks.push(peers[n % 2].expect("TASK_REQUEST"));
    }
    for n in [4, 9] {
        site.begin(&format!("r{n}"), json!({ "n": n }));
        let queued = || site.trace(&format!("r{n}")).contains("skipped").then_some(());
        eventually("the run to begin", queued);
    }
    for (done, next) in [(1, 9), (3, 4)] {
        peers[1].finish(&tasks[done], json!(null));
        assert_eq!(peers[1].expect("TASK_REQUEST")["payload"]["n"], next);
    }
}

#[test]
fn a_lost_workers_task_goes_to_another_without_a_retry() {
    let site = Site::new(&swarm("remote: true, heartbeat: 1s", ""), &[]);
    site.begin("r", json!({}));
    let key = |task: Value| task["context_capsule"]["idempotency_key"].clone();
    let first = key(Peer::join(&site, json!({ "name": "far" })).expect("TASK_REQUEST"));
    let mut silent = Peer::join(&site, json!({ "name": "far" }));
    assert_eq!(key(silent.expect("TASK_REQUEST")), first);
    let mut sound = Peer::join(&site, json!({ "name": "far" }));
    let task = sound.expect("TASK_REQUEST");
    sound.finish(&task, json!("done"));
    assert_eq!(site.ending("r")["result"], "done");
    assert_has(
        site.trace("r"),
        &["`far#1` lost its connection", "`far#2` sent no heartbeat for 1s"],
    );
}

#[test]
fn a_lost_task_is_not_repeated_if_it_is_once_or_has_outlived_three_workers() {
    for (step, workers, words) in
        [("once: true", 1, "outcome is unknown"), ("", 4, "as 3 before it did")]
    {
        let site = Site::new(&swarm("remote: true", step), &[]);
        site.begin("r", json!({}));
        for _ in 0..workers {
            Peer::join(&site, json!({ "name": "far" })).expect("TASK_REQUEST");
        }
        assert_has(&site.ending("r")["error"], &[words]);
    }
}

#[test]
fn a_task_that_times_out_is_cancelled_and_frees_its_room() {
    let site = Site::new(&swarm("remote: true", "timeout: 1s, retry: 1"), &[]);
    let mut peer = Peer::join(&site, json!({ "name": "far", "concurrency": 1 }));
    site.begin("r", json!({}));
    let first = peer.expect("TASK_REQUEST");
    assert_eq!(peer.expect("TASK_CANCEL")["correlation_id"], first["message_id"]);
    let second = peer.expect("TASK_REQUEST");
    peer.finish(&first, json!("late"));
    peer.finish(&second, json!("in time"));
    assert_eq!(site.ending("r")["result"], "in time");
}

#[test]
fn a_worker_that_leaves_finishes_its_tasks_and_its_state_goes_to_the_next() {
    let site = Site::new(&swarm("remote: true", ""), &[]);
    let manifest = json!({ "name": "far", "stateful": true });
    let mut peer = Peer::join(&site, manifest.clone());
    site.begin("r", json!({}));
    let task = peer.expect("TASK_REQUEST");
    peer.send(json!({ "type": "TERMINATE" }));
    site.await_workers(0);
    peer.finish(&task, json!(1));
    peer.expect("TERMINATE");
    assert_eq!(peer.ask("SAVE_STATE", json!({ "seen": 1 }))["version"], 1);
    assert_eq!(site.ending("r")["steps"]["s"]["attempts"], 1);
    assert_eq!(Peer::join(&site, manifest).welcome["state"], json!({ "seen": 1 }));
}

#[test]
fn registered_tools_are_called_and_listed() {
    let site =
        Site::new("agents: { geo: { remote: true } }\nsteps: { s: { agent: geo.find } }", &[]);
    let _other = Peer::join(&site, json!({ "name": "geo", "tools": [{ "name": "route" }] }));
    let mut peer = Peer::join(
        &site,
        json!({ "name": "geo", "tools": [{ "name": "find", "description": "Finds." }] }),
    );
    site.begin("r", json!({}));
    assert_eq!(peer.expect("TASK_REQUEST")["recipient"], "geo.find");
    assert_has(site.get("/v1/swarms/s/agents"), &["geo.find", "Finds.", "geo.route"]);
}

#[test]
fn a_token_lets_a_worker_fill_only_the_remote_agents_that_it_names() {
    let agents =
        "agents: { far: { remote: true }, other: { remote: true }, near: { command: [date] } }";
    let site = Site::new(&format!("{agents}\nsteps: {{ s: {{ agent: far }} }}"), &[]);
    assert_has(
        site.skep(&["tokens", "create", "w", "--role", "worker"]).expect(2).stderr,
        &["--agent"],
    );
    let bearer = token(&site, "w", &["--role", "worker", "--agent", "far,near,new"]);
    let join = |manifest| Peer::connect(&site, &bearer).unwrap().register(manifest);
    for name in ["other", "near", "new"] {
        assert_eq!(join(json!({ "name": name, "command": ["date"] })).welcome["code"], "forbidden");
    }
    assert_has(
        join(json!({ "name": "far", "protocol": "stable-context/2" })).welcome,
        &["speaks stable-context/1"],
    );
    assert_has(join(json!({ "name": "far", "concurrency": 0 })).welcome, &["from 1 to"]);
    site.ask("GET /v1/runs", &[("Authorization", &bearer)], "").expect(403);
    let reader = token(&site, "reader", &["--role", "read"]);
    assert_has(Peer::connect(&site, &reader).err().unwrap(), &["403"]);

    let mut peer = join(json!({ "name": "far" }));
    site.skep(&["tokens", "revoke", "w"]).expect(0);
    peer.expect("TERMINATE");
    assert_has(Peer::connect(&site, &bearer).err().unwrap(), &["401"]);
}

#[test]
fn a_worker_follows_an_edit_of_its_declaration() {
    let site = Site::new(&swarm("remote: true", ""), &[]);
    let mut peer = Peer::join(&site, json!({ "name": "far" }));
    site.write("swarm.yaml", &format!("name: s\n{}", swarm("remote: true, publishes: [t]", "")));
    eventually("the right", || peer.ask("PUBLISH", json!({ "topic": "t" }))["delivered"].as_u64());
    site.write("swarm.yaml", &format!("name: s\n{}", swarm("command: [date]", "")));
    peer.expect("TERMINATE");
}

#[test]
fn a_remote_agent_needs_a_server() {
    assert_has(
        &Project::new(&swarm("remote: true", "")).run(&[], 1)["error"],
        &["skep serve", "--detach"],
    );
}

#[test]
fn a_run_keeps_its_worker_when_an_edit_removes_the_agent() {
    let site = Site::new(&swarm("remote: true", "once: true"), &[]);
    let mut peer = Peer::join(&site, json!({ "name": "far" }));
    site.begin("r", json!({}));
    let task = peer.expect("TASK_REQUEST");
    site.write("swarm.yaml", &format!("name: s\n{}", swarm("command: [date]", "")));
    site.await_log("reloaded");
    assert_eq!(Peer::join(&site, json!({ "name": "far" })).welcome["agents"], json!(["far"]));
    peer.finish(&task, json!(1));
    assert_eq!(site.ending("r")["result"], 1);
}

#[test]
fn an_unreadable_result_fails_only_its_own_task() {
    let site = Site::new(&swarm("remote: true", ""), &[]);
    let mut peer = Peer::join(&site, json!({ "name": "far" }));
    let [bad, good] = ["bad", "good"].map(|id| {
        site.begin(id, json!({}));
        peer.expect("TASK_REQUEST")
    });
    let line = format!(
        r#"{{"type":"TASK_RESULT","payload":{},"correlation_id":{}}}"#,
        "[".repeat(200) + &"]".repeat(200),
        bad["message_id"]
    );
    peer.socket.send(Message::text(line)).unwrap();
    assert_has(&site.ending("bad")["error"], &["a TASK_RESULT that cannot be read"]);
    peer.finish(&good, json!(1));
    assert_eq!(site.ending("good")["result"], 1);
}

#[test]
fn only_the_runs_time_limit_ends_the_wait_for_a_worker() {
    let swarm = swarm("remote: true", "timeout: 100ms") + "limits: { time: 1s }";
    let site = Site::new(&swarm, &[]);
    site.begin("r", json!({}));
    assert_has(&site.ending("r")["error"], &["limits.time"]);
    assert_has(site.trace("r"), &["waiting for a worker of `far`"]);
}

#[test]
fn private_state_does_not_go_to_a_worker_that_also_fills_an_external_agent() {
    let agents =
        "far: { remote: true, private: true }, out: { remote: { tags: [out] }, external: true }";
    let site = Site::new(&format!("agents: {{ {agents} }}\nsteps: {{ s: {{ agent: far }} }}"), &[]);
    let join =
        |tags: Value| Peer::join(&site, json!({ "name": "far", "tags": tags, "stateful": true }));
    join(json!([])).ask("SAVE_STATE", json!({ "seen": 1 }));
    assert_eq!(join(json!([])).welcome["state"], json!({ "seen": 1 }));
    assert_eq!(join(json!(["out"])).welcome["state"], Value::Null);
}
