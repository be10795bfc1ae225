//! Section 12: hops, rates and pauses.

use skep_protocol::scp::Code::{self, InboxFull, LoopGuard, RateLimited};

use crate::sim::{Peer, Sim, has};

/// Asserts that the next send is refused by the named limit, and returns its `retry_after`.
#[track_caller]
fn stopped(from: &Peer, to: &str, code: Code, limit: &str) -> Option<u64> {
    let refusal = from.refused(code, "send", &format!("to: {to}, body: x"));
    assert!(refusal.message.contains(limit), "{refusal}");
    refusal.detail.retry_after
}

#[test]
fn a_hop_follows_what_was_read_lately() {
    let sim = Sim::with("hopMax: 1");
    let (human, [a, b, c]) = (sim.human(), sim.agents(["a", "b", "c"]));
    a.send("b", "x");
    has(&b.send("c", "x"), "hop: 0");
    b.mail();
    has(&b.ok("send", "to: [c, me/], body: x"), "hop: 1");
    [&c, &human].iter().for_each(|peer| drop(peer.mail()));
    stopped(&c, "a", LoopGuard, "hopMax");
    has(&human.send("a", "x"), "hop: 0");
    sim.pass(121);
    has(&c.send("a", "x"), "hop: 0");
}

#[test]
fn a_pair_has_a_burst_both_ways_and_a_rate_each_way() {
    let sim = Sim::with("pairBurst: 2, pairPerMinute: 2, pairPerHour: 3");
    let [a, b] = sim.agents(["a", "b"]);
    a.send("b", "x");
    sim.pass(4);
    b.send("a", "x");
    assert_eq!(stopped(&a, "b", RateLimited, "pairBurst"), Some(6));
    sim.pass(16);
    a.send("b", "x");
    assert_eq!(stopped(&a, "b", RateLimited, "pairPerMinute"), Some(40));
    sim.pass(40);
    a.send("b", "x");
    sim.pass(60);
    assert_eq!(stopped(&a, "b", RateLimited, "pairPerHour"), Some(3480));
    b.send("a", "x");
}

#[test]
fn ping_pong_pauses_the_pair_across_a_restart_and_tells_the_human() {
    let sim = Sim::on_disk();
    let [a, b] = sim.agents(["a", "b"]);
    for turn in 0..=100 {
        sim.pass(2);
        if turn % 2 == 0 {
            a.send("b", "x")
        } else {
            b.send("a", "x")
        };
    }
    sim.restart();
    let b = sim.hello(&format!("resume: {}", b.greeting["token"])).unwrap();
    assert_eq!(stopped(&b, "a", LoopGuard, "pingPongAlternations"), Some(600));
    has(&sim.human().mail()[0], "from: { address: me/relay }, hop: 0");
    sim.pass(600);
    b.send("a", "x");
}

#[test]
fn a_tree_that_floods_is_paused_but_still_reaches_the_human() {
    let sim = Sim::with("treePerMinute: 3");
    let [root, other] = sim.agents(["root", "other"]);
    let kid = root.child("kid");
    kid.ok("send", "to: [root, other, me/], body: x");
    assert_eq!(stopped(&root, "[kid, other]", LoopGuard, "treePerMinute"), Some(600));
    sim.pass(100);
    assert_eq!(stopped(&kid, "root", LoopGuard, "treePerMinute"), Some(500));
    assert!(kid.reaches("me/") && other.reaches("root"));
    assert_eq!(
        [
            root.texts()[1].starts_with("The tree of me/root"),
            sim.human().texts()[1].starts_with("The tree of me/root")
        ],
        [true; 2]
    );
}

#[test]
fn the_day_a_group_and_a_thread_each_have_a_cap() {
    let sim = Sim::with("userPerDay: 3, groupPerMinute: 1, threadMax: 1");
    let a = sim.agent("a");
    a.ok("group", "action: create, name: g");
    [a.clone(), a.child("kid")]
        .iter()
        .for_each(|peer| drop(peer.ok("group", "action: add, name: g")));
    a.send("group:g", "x");
    stopped(&a, "'group:g'", RateLimited, "groupPerMinute");
    a.ok("send", "to: kid, body: x, thread: t");
    stopped(&a, "kid, thread: t", LoopGuard, "threadMax");
    a.send("kid", "x");
    assert_eq!(stopped(&a, "kid", RateLimited, "userPerDay"), Some(3600));
    stopped(&sim.hello("human: true").unwrap(), "a", RateLimited, "userPerDay");
    sim.human().send("a", "x");
}

#[test]
fn a_full_inbox_still_takes_the_first_reply_and_a_handback() {
    let sim = Sim::with("inboxMax: 1");
    let a = sim.agent("a");
    let (worker, grant) = a.spawn("w", "");
    let reply = format!(
        "a, kind: reply, reply_to: {}",
        a.ok("send", "to: w, body: q, kind: request")["id"]
    );
    worker.send("a", "x");
    stopped(&worker, "a", InboxFull, "inboxMax");
    worker.ok("send", &format!("body: x, to: {reply}"));
    stopped(&worker, &reply, InboxFull, "inboxMax");
    a.ok("spawn_exit", &format!("grant: {}, code: 0", grant["token"]));
    assert!(a.texts()[2].starts_with("worker me/w exited (exit 0) with no final output"));
}
