//! A hub, whose bridges are played by the test (14.1, 14.2, 19.3).

use serde_json::Value;
use skep_protocol::scp::Code;
use skep_protocol::value::sha256;
use skep_relay::{Card, Door, Effect, Event, Rejection, Role, WakeOutcome};

use crate::sim::{Call, Peer, Sim, column, has};

const DAY: i64 = 86_400;

pub(crate) fn north() -> Role {
    Role::Hub(Card { account: "north".into(), url: "https://north".into(), key: "00".repeat(32) })
}

pub(crate) fn hub(limits: &str) -> Sim {
    Sim::in_role(north(), limits)
}

impl Sim {
    /// The hash of a new credential.
    fn issue(&self, order: &str) -> String {
        let operator = self.enter(Door::Operator).expect("it is let in");
        let issued = operator.ok("issue", order);
        operator.close();
        sha256(issued["secret"].as_str().expect("a secret"))
    }

    pub(crate) fn console(&self) -> Peer {
        self.enter(Door::Account(self.issue("name: browser, power: console")))
            .expect("it is let in")
    }

    /// A new login's bridge, which mirrors these roots. Each is a handle, and any more of its view.
    pub(crate) fn bridge(&self, machine: &str, agents: &[&str]) -> Peer {
        let socket = self.enter(Door::Socket(
            self.issue(&format!("name: {machine}, power: machine, replace: true")),
        ));
        let bridge = socket
            .expect("it is let in")
            .hello(&format!("bridge: true, machine: {machine}"))
            .expect("it is its own");
        bridge.mirror(agents, "full: true");
        bridge.ok("subscribe", "after: 0");
        bridge
    }

    /// The parameters of what was pushed to a connection since it was last asked.
    pub(crate) fn pushed(&self, to: &Peer, wanted: &str) -> Value {
        let push = |it| match it {
            Effect::Push(id, method, params) if id == to.id && method == wanted => Some(params),
            _ => None,
        };
        self.effects().into_iter().filter_map(push).collect()
    }

    fn webhooks(&self) -> Vec<u64> {
        self.effects()
            .into_iter()
            .filter_map(|it| if let Effect::Webhook { run, .. } = it { Some(run) } else { None })
            .collect()
    }
}

impl Peer {
    pub(crate) fn mirror(&self, agents: &[&str], more: &str) {
        let view = |it: &&str| {
            let usual = [("presence", "online"), ("depth", "0")]
                .into_iter()
                .filter(|(name, _)| !it.contains(name));
            format!(
                "{{kind: agent, {}address: me/{it}}}",
                String::from_iter(usual.map(|(name, value)| format!("{name}: {value}, ")))
            )
        };
        self.ok(
            "mirror",
            &format!("endpoints: [{}], {more}", Vec::from_iter(agents.iter().map(view)).join(", ")),
        );
    }

    pub(crate) fn forward(&self, from: &str, params: &str) -> Call {
        self.start("forward", &format!("from: {from}, params: {{{params}}}"))
    }

    fn passes(&self, from: &str, to: &str) -> bool {
        self.forward(from, &format!("to: {to}, body: probe")).poll().is_some_and(|it| it.is_ok())
    }

    fn presences(&self) -> Vec<String> {
        column(&self.ok("list", "all: true")["endpoints"], "/presence")
    }
}

#[test]
fn a_sync_sets_the_rest_offline_only_when_all_its_parts_came_in_order() {
    let sim = hub("");
    let bridge = sim.bridge("laptop", &["a", "b", "c"]);
    for part in [0, 2, 1] {
        bridge.mirror(&["a"], &format!("full: true, sync: {{id: torn, part: {part}, parts: 3}}"));
    }
    bridge.mirror(&["a"], "full: true, sync: {id: whole, part: 1, parts: 2}");
    assert_eq!(bridge.presences(), ["online"; 3]);
    bridge.mirror(&["b"], "full: true, sync: {id: whole, part: 2, parts: 2}");
    assert_eq!(bridge.presences(), ["online", "online", "offline"]);
}

#[test]
fn the_hub_checks_scope_by_the_mirrored_rules_caps_and_places() {
    let sim = hub("");
    let capped =
        "capped, caps: {caps: [{id: c, dir: out, by: human, sels: [{sel: machine:desk}]}]}";
    let child = "child, depth: 1, parent_ep: capped, caps: {caps: [{id: i, dir: out, by: inherited, sels: [{sel: '*', via: ep:capped}]}]}";
    let laptop = sim.bridge("laptop", &["root", capped, child]);
    let linked = "linked, rules: {in: []}, parent_addr: laptop/root";
    sim.bridge(
        "build",
        &[
            "open",
            "shy, rules: {in: [ep:boss]}",
            "worker, depth: 1, parent_ep: open",
            "unplaced, depth: null",
            linked,
        ],
    );
    sim.bridge("desk", &["open"]);
    let targets =
        ["build/open", "build/shy", "build/worker", "build/unplaced", "build/linked", "desk/open"];
    let reached = |from| Vec::from_iter(targets.into_iter().filter(|to| laptop.passes(from, to)));
    assert_eq!(reached("root"), ["build/open", "build/linked", "desk/open"]);
    assert_eq!([reached("capped"), reached("child")], [["desk/open"]; 2]);
}

#[test]
fn the_hop_rule_holds_whatever_a_bridge_says() {
    let sim = hub("hopMax: 3");
    let (laptop, build) = (sim.bridge("laptop", &["a"]), sim.bridge("build", &["b"]));
    has(&laptop.ok("forward", "from: a, hop_floor: 3, params: {to: build/b, body: hi}"), "hop: 3");
    build.ok("ack", &format!("seqs: [{}]", sim.pushed(&build, "deliver")[0]["seq"]));
    build.refused(
        Code::LoopGuard,
        "forward",
        "from: b, hop_floor: 0, tty: true, params: {to: laptop/a, body: hi}",
    );
}

#[test]
fn a_queue_is_replayed_in_order_by_pages_without_what_expired_or_changed_hands() {
    let sim = hub(&format!("{}, bridgeCallsPerMinute: null", crate::sim::NO_GUARDS));
    let laptop = sim.bridge("laptop", &["a"]);
    let agents = ["b", "c, incarnation: first.0"];
    sim.bridge("build", &agents).close();
    laptop.forward("a", "to: build/b, body: brief, ttl_s: 5").result();
    laptop.forward("a", "to: build/c, body: for the first").result();
    let bodies = Vec::from_iter((0..250).map(|n| format!("n{n}")));
    bodies
        .iter()
        .for_each(|body| drop(laptop.forward("a", &format!("to: build/b, body: {body}")).result()));
    sim.restart();
    sim.pass(5);
    let build = sim.bridge("build", &["b", "c, incarnation: second.0"]);
    let page = sim.pushed(&build, "deliver");
    assert_eq!(column(&page, "/message/body/text"), bodies[..200]);
    has(&page[0], "endpoint: build/b, message: {from: {address: north/laptop/a, user: north}}");
    build.ok("ack", &format!("seqs: [{}]", column(&page, "/seq")[..100].join(",")));
    assert_eq!(column(&sim.pushed(&build, "deliver"), "/message/body/text"), bodies[200..]);
    build.ok("reject", &format!("seq: {}, code: inbox_full", page[100]["seq"]));
    let laptop = sim.bridge("laptop", &["a"]);
    let notices = column(&sim.pushed(&laptop, "deliver"), "/message/body/text");
    assert!(
        notices[0].contains("another holder") && notices[1].contains("(inbox_full)"),
        "{notices:?}"
    );
}

#[test]
fn a_hub_lists_what_every_server_has() {
    let sim = hub("");
    let door = Door::Socket(sim.issue("name: script, power: api"));
    let client = sim.enter(door).expect("it is valid").hello("observe: true").expect("it observes");
    let listed = serde_json::json!(["inbox.wait", "ask", "scopes", "groups"]);
    assert_eq!(client.greeting["capabilities"], listed);
}

#[test]
fn a_credential_that_expires_closes_its_socket() {
    let sim = hub("");
    let door = Door::Socket(sim.issue("name: script, power: api, days: 1"));
    let client =
        sim.enter(door.clone()).expect("it is valid").hello("observe: true").expect("it observes");
    sim.jump(DAY);
    assert!(
        sim.effects()
            .iter()
            .any(|it| matches!(it, Effect::Dismiss(id, 4001, _) if *id == client.id))
    );
    client.refused(Code::Unauthorized, "list", "");
    assert_eq!(sim.enter(door).err(), Some(Rejection::Expired));
}

#[test]
fn an_account_keeps_to_its_limits() {
    let sim = hub("machines: 2, endpoints: 2, sockets: 2, callsPerMinute: 3");
    let laptop = sim.bridge("laptop", &["a", "old, presence: offline"]);
    let door = Door::Socket(sim.issue("name: script, power: api"));
    let client = sim.enter(door.clone()).expect("there is room");
    assert_eq!(sim.enter(door).err(), Some(Rejection::Busy));
    client.refused(Code::TooLarge, "hello", "protocol: scp/1, machine: ci, claim: {handle: bot}");
    let client = client.hello("observe: true").expect("it observes");
    client.ok("list", "");
    assert_eq!(client.refused(Code::RateLimited, "list", "").detail.retry_after, Some(60));
    sim.jump(3601);
    laptop.mirror(&["b"], "");
    assert_eq!(client.sees(), ["me/laptop/a", "me/laptop/b"]);
    sim.issue("name: build, power: machine");
    sim.console().refused(Code::TooLarge, "credential_create", "name: desk, power: machine");
}

#[test]
fn a_full_store_takes_no_message() {
    let sim = hub("storedBytes: 1000");
    sim.bridge("laptop", &["a", "b"]).refused(
        Code::InboxFull,
        "forward",
        "from: a, params: {to: b, body: hi}",
    );
}

#[test]
fn a_machines_waker_is_debounced_backs_off_and_heeds_a_decline() {
    let sim = hub("");
    let (laptop, build) =
        (sim.bridge("laptop", &["a", "b"]), sim.bridge("build", &["z, presence: hibernated"]));
    build.refused(
        Code::InvalidParams,
        "machine_wake",
        "url: 'http://elsewhere', secret: sixteen-characters",
    );
    build.ok("machine_wake", "url: 'https://provider/wake', secret: sixteen-characters");
    build.close();
    let mail = |from| (laptop.passes(from, "build/z"), sim.webhooks()).1;
    let end = |runs: Vec<u64>, outcome| sim.event(Event::Woke { run: runs[0], outcome });
    end(mail("a"), WakeOutcome::Failed { code: Some(500), error: "down".into() });
    sim.pass(110);
    assert!(mail("a").is_empty());
    sim.pass(10);
    end(sim.webhooks(), WakeOutcome::Resumed);
    has(&laptop.ok("list", "presence: hibernated"), "endpoints: [{waking: true}]");
    assert!(mail("a").is_empty());
    sim.pass(60);
    end(mail("a"), WakeOutcome::Declined("budget".into()));
    sim.restart();
    sim.pass(900);
    let laptop = sim.bridge("laptop", &["a", "b"]);
    assert!(laptop.passes("a", "build/z") && sim.webhooks().is_empty());
    assert!(laptop.passes("b", "build/z") && sim.webhooks().len() == 1);
    assert!(!laptop.ok("log", "").to_string().contains("provider"));
}

#[test]
fn mail_follows_a_rename_that_the_hub_was_not_told_of_and_a_private_message_is_refused() {
    let sim = hub("");
    let laptop = sim.bridge("laptop", &["a"]);
    sim.bridge("build", &["old, incarnation: h.0"]).close();
    assert!(laptop.passes("a", "build/old"));
    let private = laptop.forward("a", "to: build/old, body: x, data_class: private").poll();
    assert_eq!(private.and_then(Result::err).map(|it| it.code()), Some(Code::DataClassRefused));
    let build = sim.bridge("build", &["old, incarnation: other.0", "new, incarnation: h.0"]);
    assert_eq!(column(&sim.pushed(&build, "deliver"), "/endpoint"), ["build/new"]);
}
