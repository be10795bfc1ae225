//! Sections 9.5, 19.1 and 19.2: hibernation, wakers and their tickets.

use skep_protocol::scp::Code::{
    InvalidParams, NotLive, ScopeRefused, SecretRefused, Unauthorized, Unavailable,
};
use skep_relay::{Effect, Event, WakeOutcome, WakeRun};

use crate::sim::{Sim, code, fake_key, has};

const RECORD: &str = r#"'{"harness":"test","session":"s1","cwd":"/w","argv":["test"]}'"#;

fn run(sim: &Sim) -> Option<(u64, WakeRun)> {
    sim.effects()
        .into_iter()
        .find_map(|it| if let Effect::Wake { run, waker } = it { Some((run, waker)) } else { None })
}

#[track_caller]
fn finish(sim: &Sim, outcome: WakeOutcome) -> WakeRun {
    let (run, waker) = run(sim).expect("a waker runs");
    sim.event(Event::Woke { run, outcome });
    waker
}

#[test]
fn who_may_hibernate_whom_and_how() {
    let sim = Sim::new();
    let ([a, _b], daemon) = (sim.agents(["a", "b"]), sim.hello("human: true").unwrap());
    for params in
        ["wake: unknown", "wake: vm, eta_s: 0", "wake: vm, ref: \"a\\nb\"", "wake: spawn, ref: x"]
    {
        a.refused(InvalidParams, "hibernate", params);
    }
    a.refused(SecretRefused, "hibernate", &format!("wake: vm, ref: {}", fake_key()));
    a.refused(ScopeRefused, "hibernate", "wake: vm, endpoint: b");
    a.tool().refused(ScopeRefused, "hibernate", "wake: vm");
    a.hook().refused(Unauthorized, "hibernate", "wake: vm");
    has(
        &daemon.ok("hibernate", "all: true, wake: vm"),
        "mirrored: false, endpoints: [{ presence: hibernated, wake: 'hook:vm' }, {}]",
    );
    has(
        &daemon.ok("agents", "")["agents"][0],
        "handle: a, hibernate: vm, connections: 1, unread: 0, handed_back: false",
    );
    a.refused(Unauthorized, "agents", "");
    a.hook();
    has(&sim.view("a"), "presence: hibernated");
    a.hook().ok("event", "kind: session_start");
    has(
        &daemon.ok("hibernate", "all: true, wake: none"),
        "endpoints: [{ address: me/b, presence: online }]",
    );
    daemon.refused(Unavailable, "machine_wake", "url: null");
}

#[test]
fn a_waker_learns_no_body_and_backs_off_after_failures() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    a.ok("hibernate", "wake: vm, ref: vm-7, eta_s: 20");
    a.close();
    b.refused(NotLive, "send", "to: a, body: x, live: true");
    has(
        &b.send("a", "private"),
        "deliveries: [{ queued: true, hibernated: true, wake: 'hook:vm', wake_eta_s: 20 }]",
    );
    let waker =
        finish(&sim, WakeOutcome::Failed { code: Some(1), error: format!("bad {}", fake_key()) });
    has(
        &waker.request,
        "address: me/a, provider: vm, ref: vm-7, unread: 1, message: { from: me/b }",
    );
    assert!(waker.ticket.is_none() && !waker.request.to_string().contains("private"));
    has(&sim.view("a"), "wake_failed: 'bad [redacted github token]'");
    sim.pass(119);
    b.send("a", "x");
    assert!(run(&sim).is_none());
    sim.pass(1);
    finish(&sim, WakeOutcome::Resumed);
    has(&sim.view("a"), "presence: hibernated, wake_failed: null");
    assert_eq!(sim.agent("a").texts(), ["private", "x"]);
    has(&sim.logged("wake_done")[0], "detail: { target: me/a }");
    assert!(!sim.human().ok("log", "").to_string().contains("vm-7"));
}

#[test]
fn a_decline_holds_until_another_sender_writes() {
    let sim = Sim::new();
    let [a, b, c] = sim.agents(["a", "b", "c"]);
    a.ok("hibernate", "wake: vm");
    b.send("a", "x");
    finish(&sim, WakeOutcome::Declined("budget".into()));
    sim.pass(100);
    has(&b.send("a", "x"), "deliveries: [{ wake: declined }]");
    has(&sim.view("a"), "wake_declined: budget");
    assert!(run(&sim).is_none());
    c.send("a", "x");
    assert!(run(&sim).is_some());
}

#[test]
fn a_revivable_agent_is_taken_back_only_by_its_ticket_however_long_it_slept() {
    let sim = Sim::new();
    let lead = sim.agent("lead");
    let kid = sim.agent_with("kid", &format!("lineage: [{}], labels: {{ k: v }}", lead.key()));
    has(&kid.ok("hibernate", &format!("wake: vm, ref: {RECORD}")), "endpoint: { revivable: true }");
    lead.send("kid", "x");
    let ticket = format!("ticket: {}", finish(&sim, WakeOutcome::Resumed).ticket.unwrap());
    assert_eq!(code(sim.try_agent("any", &ticket)), Some(Unavailable));
    kid.exit();
    sim.jump(40 * 86_400);
    assert_eq!(lead.child("kid").address(), "me/kid-2");
    has(
        &sim.agent_with("any", &ticket).greeting["endpoint"],
        "address: me/kid, parent: me/lead, labels: { k: v }, presence: online",
    );
    assert_eq!(code(sim.try_agent("any", &ticket)), Some(Unauthorized));
    assert_eq!(sim.logged("scope_reset"), serde_json::json!([]));
}

#[test]
fn a_durable_worker_whose_spawn_or_broker_crashed_is_hibernated() {
    let sim = Sim::on_disk();
    let (lead, durable) = (sim.agent("lead"), format!("via: spawn-resume, ref: {RECORD}"));
    lead.refused(Unauthorized, "wake", &durable);
    let workers = ["one", "two"].map(|name| lead.spawn(name, "").0);
    workers[0].refused(InvalidParams, "wake", "via: channels, ref: x");
    workers.iter().for_each(|worker| drop(worker.ok("wake", &durable)));
    workers[0].close();
    sim.restart();
    ["one", "two"]
        .iter()
        .for_each(|name| has(&sim.view(name), "presence: hibernated, wake: 'hook:spawn'"));
    has(
        &sim.human().ok("spawn_end", "endpoint: one"),
        "held: true, endpoint: { presence: offline }",
    );
}

#[test]
fn a_broker_wake_outlives_its_connection_and_its_ticket_lasts_for_the_run() {
    let sim = Sim::new();
    let (thread, b) = (sim.hooked("a", "harness_session: t1"), sim.agent("b"));
    thread.ok("wake", "via: codex-queue");
    thread.ok("event", "kind: session_end");
    thread.close();
    b.send("a", "x");
    let (number, waker) = run(&sim).unwrap();
    has(&waker.request, "provider: codex-queue, ref: t1");
    let bound = sim.hello(&format!("observe: true, ticket: {}", waker.ticket.unwrap())).unwrap();
    let page = bound.ok("inbox", "offer: true");
    bound.ok("injected", &format!("seqs: [1], read: [1], hold: {}", page["hold"]));
    b.send("a", "during the run");
    sim.event(Event::Woke { run: number, outcome: WakeOutcome::Resumed });
    bound.refused(Unauthorized, "inbox", "");
    assert!(run(&sim).is_some());
    thread.hook().ok("prompted", "");
    has(&sim.view("a"), "wake: null");
}

#[test]
fn only_the_newest_waker_hears_of_mail_that_is_worth_a_turn_once_its_agent_rests() {
    let sim = Sim::new();
    let (a, b) = (sim.hooked("a", ""), sim.agent("b"));
    let wait = || {
        let waker = a.hook();
        waker.ok("wake", "via: claude-rewake");
        waker.start("wake_wait", "wait_s: 50")
    };
    a.hook().ok("event", "kind: tool");
    let (old, new) = (wait(), wait());
    has(&old.result(), "due: false, over: true");
    b.send("a", "while it works");
    assert!(new.waits());
    a.hook().confirm(&a.hook().ok("inject", ""), "");
    a.hook().ok("event", "kind: stop");
    b.ok("send", "to: a, body: thanks, kind: status");
    assert!(new.waits());
    has(&b.send("a", "news"), "deliveries: [{ idle: true, wake: claude-rewake }]");
    has(&new.result(), "due: true");
    b.send("a", "more news");
    assert!(wait().waits());
}

#[test]
fn a_worker_that_was_ended_is_not_held_again() {
    let sim = Sim::new();
    let lead = sim.agent("lead");
    let (worker, _) = lead.spawn("w", "");
    lead.ok("spawn_end", "endpoint: w");
    worker.refused(Unauthorized, "wake", "via: spawn-resume");
}
