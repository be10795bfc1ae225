//! Section 8: injection, holding a stop, directives and the stop push.

use skep_protocol::scp::short;

use crate::sim::{Peer, Sim, column, has};

const STOP: &str = "count: true, stop: true, directives: true";

fn texts(offer: &serde_json::Value) -> Vec<String> {
    column(&offer["messages"], "/body/text")
}

#[test]
fn an_injection_keeps_to_its_bytes_and_points_to_what_can_never_fit() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    [8000, 4000, 4000, 10].iter().for_each(|bytes| drop(a.send("b", &"x".repeat(*bytes))));
    let (hook, offer) = (b.hook(), b.hook().ok("inject", ""));
    has(
        &offer,
        "messages: [{ seq: 2 }], offered: [1, 2], more: 3, unread: 4, block: false, brief: null",
    );
    has(&hook.confirm(&offer, "preamble: true"), "injected: 2, briefed: true");
    has(&hook.ok("inject", "count: true"), "unread: 3, waiting: 2, offered: []");
    has(&hook.ok("inject", ""), "offered: [3, 4], brief: true");
    hook.ok("event", "kind: session_start");
    has(&hook.ok("inject", ""), "brief: null");
}

#[test]
fn an_offer_that_is_not_confirmed_comes_back_and_the_late_confirmation_is_void() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    a.send("b", "x");
    let (hook, lost) = (b.hook(), b.hook().ok("inject", ""));
    has(&b.ok("inbox", "offer: true"), "messages: []");
    let waking = hook.start("inject", "wait_s: 50");
    sim.pass(10);
    assert_eq!(texts(&waking.result()), ["x"]);
    has(&hook.confirm(&lost, ""), "injected: 0");
}

#[test]
fn a_request_is_nudged_once_and_no_text_rides_on_a_stop() {
    let sim = Sim::with("injectMessages: 1");
    let [a, b] = sim.agents(["a", "b"]);
    (0..2).for_each(|_| drop(a.ok("send", "to: b, body: q, kind: request")));
    let hook = b.hook();
    has(
        &hook.ok("inject", STOP),
        "block: true, forced: false, messages: [], nudge: [{ seq: 1, from: me/a, unread: true }], nudge_more: 1",
    );
    has(&hook.ok("injected", "seqs: [], nudged: [1, 2]"), "nudged: 2");
    has(&hook.ok("inject", STOP), "block: false");
    has(&hook.ok("inject", &format!("{STOP}, hold_unread: true")), "block: true, forced: true");
}

#[test]
fn the_asker_hears_once_when_a_required_reply_is_given_up_or_expires() {
    let sim = Sim::new();
    let [a, stubborn, slow, quits, good] = sim.agents(["a", "stubborn", "slow", "quits", "good"]);
    let asked = a.ok(
        "send",
        "to: [stubborn, slow, quits, good], body: q, kind: request, require_reply: true, ttl_s: 60",
    );
    good.ok("send", &format!("to: a, body: done, kind: reply, reply_to: {}", asked["id"]));
    has(&good.hook().ok("inject", STOP), "awaiting: 0, block: false");
    let stop = |hook: &Peer| {
        hook.ok("inject", STOP)["block"] == true
            && hook.ok("injected", "seqs: [], stop: true")["held"].is_u64()
    };
    assert_eq!([(); 5].map(|()| stop(&stubborn.hook())), [true, true, true, false, false]);
    quits.hook().ok("event", "kind: session_end");
    sim.pass(70);
    let told = |who: &Peer, why| {
        format!(
            "{} has not given the reply that your request {} requires: {why}.",
            who.address(),
            short(asked["id"].as_str().unwrap())
        )
    };
    let held = "it stopped anyway, after being held as often as a session can be";
    assert_eq!(
        a.texts(),
        [
            "done".into(),
            told(&stubborn, held),
            told(&quits, "its session ended"),
            told(&slow, "the request has expired")
        ]
    );
}

#[test]
fn a_parents_late_message_is_restated_once_at_the_stop() {
    let sim = Sim::with("directiveHolds: 2");
    let lead = sim.agent("lead");
    let (worker, grant) = lead.spawn("w", "");
    let hook = worker.hook();
    lead.send("w", "applied");
    let offer = hook.ok("inject", "");
    has(&offer, &format!("intro: me/lead, intro_key: {}", grant["steer"]["key"]));
    hook.confirm(&offer, "intro: true");
    sim.pass(1);
    hook.ok("event", "kind: tool");
    lead.send("w", "shown too late");
    hook.confirm(&hook.ok("inject", ""), "");
    lead.send("w", "unread");
    sim.human().send("w", "not a directive");
    let restate = || {
        let stop = hook.ok("inject", STOP);
        hook.ok(
            "injected",
            &format!("seqs: {0}, restated: {0}, hold: {1}", stop["offered"], stop["hold"]),
        );
        column(&stop["directives"], "/body/text")
    };
    assert_eq!([restate(), restate()], [vec!["shown too late", "unread"], vec![]]);
    let further = ["second hold", "one too many"].map(|text| (lead.send("w", text), restate()).1);
    assert_eq!(further, [vec!["second hold"], vec![]]);
    has(&hook.ok("inject", ""), "intro: null");
}

#[test]
fn a_push_gathers_results_that_land_together() {
    let sim = Sim::new();
    let lead = sim.agent("lead");
    let [(one, _), (two, _), (_three, _)] =
        ["one", "two", "three"].map(|name| lead.spawn(name, ""));
    let _quiet = lead.spawn("quiet", "no_push: true");
    let hook = lead.hook();
    has(&hook.ok("inject", STOP), "workers: 3, worker_unread: 0, pushes_left: 20, wakeable: false");
    let waiting = hook.start("stop_wait", "wait_s: 1");
    sim.human().send("lead", "aside");
    one.send("lead", "first");
    sim.pass(2);
    two.send("lead", "second");
    sim.pass(2);
    assert!(waiting.waits());
    sim.pass(1);
    let push = waiting.result();
    assert_eq!(texts(&push), ["first", "second", "aside"]);
    has(
        &push,
        "workers: [me/one, me/two, me/three], background: [me/quiet], others: 0, others_shown: 1",
    );
    has(&hook.confirm(&push, "push: true"), "pushed: 1");
    one.send("lead", "chatter");
    has(&hook.ok("stop_wait", ""), "messages: [], pushes_left: 19");
    sim.pass(30);
    assert_eq!(texts(&hook.ok("stop_wait", "")), ["chatter"]);
}

#[test]
fn a_workers_long_message_is_left_for_the_push_which_has_a_budget() {
    let sim = Sim::with("pushes: 1, pushGapS: 0");
    let lead = sim.agent("lead");
    let ((worker, _), hook) = (lead.spawn("w", ""), lead.hook());
    worker.send("lead", &"x".repeat(9000));
    has(&hook.ok("inject", ""), "offered: []");
    hook.confirm(&hook.ok("stop_wait", "wait_s: 9"), "push: true");
    worker.send("lead", "more");
    has(&hook.ok("stop_wait", "wait_s: 9"), "messages: [], pushes_left: 0");
    hook.ok("prompted", "");
    assert_eq!(texts(&hook.ok("stop_wait", "")), ["more"]);
}

#[test]
fn a_stop_stops_waiting_for_a_prompt_a_waker_or_a_worker_that_is_gone() {
    let sim = Sim::new();
    let lead = sim.agent("lead");
    let ((worker, _), hook) = (lead.spawn("w", ""), lead.hook());
    let waiting = hook.start("stop_wait", "wait_s: 50, prompts: 0");
    lead.hook().ok("prompted", "");
    has(&waiting.result(), "prompted: true");
    let waiting = hook.start("stop_wait", "wait_s: 50");
    lead.ok("wake", "via: channels");
    has(&waiting.result(), "wakeable: true, workers: [me/w]");
    lead.ok("wake", "via: none");
    lead.ok("grant", "spawn: true, bind_process: 'pid:7:x'");
    let waiting = hook.start("stop_wait", "wait_s: 50");
    worker.exit();
    sim.pass(1);
    assert!(waiting.waits());
    sim.kill(&"pid:7:x".into());
    sim.pass(1);
    has(&waiting.result(), "workers: [], starting: 0");
}

#[test]
fn after_compaction_an_agent_is_told_who_and_what_it_had() {
    let sim = Sim::new();
    let top = sim.agent("top");
    let lead = top.child("lead");
    let _worker = lead.spawn("w", "");
    let ids = [
        top.ok("send", "to: lead, body: q, kind: request"),
        lead.ok("send", "to: w, body: q, kind: request"),
    ];
    let [owed, asked] = ids.each_ref().map(|sent| short(sent["id"].as_str().unwrap()));
    lead.hook().ok("event", "kind: session_start, source: compact");
    let expected = format!(
        "Your context was compacted. On the relay you are me/lead.\nYour parent: me/top.\nYour running workers: me/w.\n\
         Questions that wait for your reply: {owed} from me/top.\nYour questions that have no reply yet: {asked} to me/w."
    );
    assert_eq!(lead.texts()[1], expected);
}
