//! A linked broker, whose hub is played by the test (14.2).

use serde_json::{Value, json};
use skep_protocol::scp::Code;
use skep_relay::{Effect, Event, FromHub, Login, Role, ToHub};

use crate::sim::{Sim, code, column, has, yaml};

const TESTER: &str =
    "{address: north/build/tester, machine: build, kind: agent, presence: online, depth: 0}";

impl Sim {
    /// The frames that have gone to the hub since it was last asked.
    fn frames(&self) -> Vec<Value> {
        let frame = |it| if let Effect::Hub(ToHub::Frame(frame)) = it { Some(frame) } else { None };
        self.effects().into_iter().filter_map(frame).collect()
    }

    #[track_caller]
    fn frame(&self, method: &str) -> Value {
        self.frames().into_iter().rfind(|it| it["method"] == method).expect("it was sent")
    }

    fn hub_says(&self, frame: &str) {
        self.event(Event::Hub(FromHub::Frame(yaml(frame))));
    }

    fn link_up(&self) {
        self.event(Event::Hub(FromHub::Connected));
        self.hub_says(&format!(
            "id: {}, result: {{endpoints: [{TESTER}]}}",
            self.frame("hello")["id"]
        ));
    }

    fn link_down(&self) {
        self.event(Event::Hub(FromHub::Lost { why: "cut".into(), for_good: false }));
    }

    fn deliver(&self, seq: u64, id: &str, from: &str, to: &str) {
        self.hub_says(&format!(
            "method: deliver, params: {{seq: {seq}, endpoint: '{to}', message: {{id: {id}, thread: t, kind: message, to: x, hop: 0, \
             from: {{address: '{from}', endpoint: e, user: north, auth: account+bridge, claims: {{}}}}, body: {{text: {id}, mime: m}}, \
             data_class: public, attachments: [], created_at: 2026-01-01T00:00:00Z, expires_at: 2026-01-08T00:00:00Z}}}}"
        ));
    }
}

pub(crate) fn linked() -> Sim {
    let login = Login::new("https://hub".into(), "north".into(), "laptop".into(), "secret".into());
    let sim = Sim::in_role(Role::Linked(login), "");
    sim.link_up();
    sim.frames();
    sim
}

#[test]
fn a_forward_outlasts_a_dropped_link_as_the_same_message_and_for_30_seconds() {
    let sim = linked();
    let dev = sim.agent("dev");
    let send = dev.start("send", "to: build/tester, body: one");
    let first = sim.frame("forward");
    sim.link_down();
    let refusal = dev.refused(Code::Unavailable, "send", "to: build/tester, body: two");
    assert_eq!(refusal.detail.retry_after, Some(5));
    sim.pass(20);
    sim.link_up();
    let frames = Value::from(sim.frames());
    assert_eq!(column(&frames, "/method"), ["mirror", "forward", "subscribe"]);
    assert_eq!(frames[1]["params"], first["params"]);
    sim.hub_says(&format!(
        "id: {}, error: {{code: -32000, message: m, data: {{code: unavailable}}}}",
        frames[1]["id"]
    ));
    sim.pass(1);
    assert_eq!(sim.frame("forward")["params"], first["params"]);
    assert!(send.waits());
    sim.pass(9);
    assert_eq!(send.poll().and_then(code), Some(Code::Unavailable));
}

#[test]
fn a_delivery_that_comes_again_is_acknowledged_and_not_shown_twice_even_after_a_crash() {
    let sim = linked();
    sim.agent("dev");
    sim.deliver(7, "msg_a", "north/build/tester", "laptop/dev");
    has(&sim.frame("ack"), "params: {seqs: [7]}");
    sim.restart();
    sim.link_up();
    sim.deliver(7, "msg_a", "north/build/tester", "laptop/dev");
    has(&sim.frame("ack"), "params: {seqs: [7]}");
    sim.pass(61);
    assert_eq!(sim.agent("dev").texts(), ["msg_a"]);
}

#[test]
fn the_hub_cannot_deliver_past_a_scope_or_as_someone_on_this_machine() {
    let sim = linked();
    let (open, shy) = (sim.agent("open"), sim.agent_with("shy", "scope: none"));
    for (from, to, code) in [
        ("north/build/tester", "laptop/shy", "not_found"),
        ("north/build/tester", "laptop/absent", "not_found"),
        ("north/laptop/shy", "laptop/open", "invalid_params"),
        ("north/", "laptop/open", "invalid_params"),
    ] {
        sim.deliver(1, "msg_a", from, to);
        has(&sim.frame("reject"), &format!("params: {{seq: 1, code: {code}}}"));
    }
    assert_eq!([open.texts(), shy.texts()].concat(), [""; 0]);
}

#[test]
fn a_cap_reaches_the_hub_with_what_it_does_to_those_below() {
    let sim = linked();
    let boss = sim.agent("boss");
    boss.child("worker");
    sim.frames();
    sim.human().ok("rules_set", "endpoint: boss, out: [tree:self]");
    sim.pass(2);
    let views = sim
        .frames()
        .into_iter()
        .flat_map(|it| it["params"]["endpoints"].as_array().cloned().unwrap_or_default());
    let views = Value::from_iter(
        views.map(|it| (it["address"].as_str().unwrap_or_default().to_owned(), it)),
    );
    has(&views["me/boss"], "caps: {caps: [{dir: out, by: human, sels: [{sel: tree:self}]}]}");
    let inherited = "by: inherited, sels: [{sel: '*', via: ep:boss, base: true}]";
    has(
        &views["me/worker"],
        &format!("parent_ep: boss, depth: 1, caps: {{caps: [{{{inherited}}}, {{{inherited}}}]}}"),
    );
    assert!(!boss.reaches("build/tester"));
}

#[test]
fn a_large_mirror_goes_in_parts_and_local_traffic_goes_without_its_words() {
    let sim = linked();
    let labels = Value::from_iter((0..16).map(|n| (format!("k{n}"), json!("v".repeat(500)))));
    let agents = Vec::from_iter(
        (0..40).map(|n| sim.agent_with(&format!("a{n}"), &format!("labels: {labels}"))),
    );
    agents[0].send("a1", "the words");
    let events = sim.frame("local_events");
    has(&events, "params: {events: [{from: a0, to: [a1], kind: message}]}");
    assert!(!events.to_string().contains("words"));
    sim.link_down();
    sim.link_up();
    let parts = Vec::from_iter(sim.frames().into_iter().filter(|it| it["method"] == "mirror"));
    assert!(parts.iter().all(|it| it.to_string().len() <= 261_120));
    assert_eq!(column(&parts.into(), "/params/sync/part"), ["0", "1"]);
}

#[test]
fn a_hibernation_is_answered_once_the_hub_has_it_or_after_10_seconds() {
    let sim = linked();
    let [one, other] = sim.agents(["one", "other"]);
    let asleep = one.start("hibernate", "wake: vm");
    assert!(asleep.waits());
    sim.hub_says(&format!("id: {}, result: {{changed: 0}}", sim.frame("mirror")["id"]));
    has(&asleep.result(), "mirrored: true");
    let unheard = other.start("hibernate", "wake: vm");
    sim.pass(10);
    has(&unheard.result(), "mirrored: false");
}

#[test]
fn a_handback_for_another_machine_waits_out_an_outage_and_a_restart() {
    let sim = linked();
    let runner = sim.hello("human: true").expect("it is let in");
    runner.refused(
        Code::InvalidParams,
        "grant",
        "spawn: true, name: job, on_behalf_of: build/tester, scope: none",
    );
    let own = skep_protocol::scp::Instance(crate::sim::key(7));
    let supervised = format!(
        "spawn: true, supervised: true, bind_process: '{own}', name: job, on_behalf_of: build/tester"
    );
    let grant = runner.ok("grant", &supervised);
    sim.link_down();
    let supervisor = sim.connect_from(skep_relay::Descent { own: Some(own), ..Default::default() });
    let supervisor = supervisor.hello("observe: true").expect("it is let in");
    supervisor.ok("spawn_exit", &format!("grant: {}, code: 0, output: Done", grant["token"]));
    sim.restart();
    sim.link_up();
    let forward = sim.frame("forward");
    has(
        &forward["params"],
        r#"from: job, params: {to: [build/tester], body: "worker me/laptop/job finished (exit 0)\n\nDone"}"#,
    );
    has(&sim.view("job"), "parent: me/build/tester");
    sim.hub_says(&format!("id: {}, result: {{id: msg_b, thread: t}}", forward["id"]));
    sim.pass(60);
    assert!(sim.frames().iter().all(|it| it["method"] != "forward"));
}

#[test]
fn a_link_that_is_replaced_as_it_comes_up_leaves_no_hello_for_the_next() {
    let sim = linked();
    sim.link_down();
    sim.event(Event::Hub(FromHub::Connected));
    sim.link_up();
    assert_eq!(column(&sim.frames().into(), "/method"), ["mirror", "subscribe"]);
}
