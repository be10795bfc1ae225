//! Sections 6.2 to 6.10: which endpoint a claim gets, and what a new holder loses.

use skep_protocol::scp::Code::{
    InvalidParams, NotFound, ScopeRefused, SecretRefused, TooLarge, Unauthorized,
};

use crate::sim::{Sim, code, column, fake_key, has};

const DAY: i64 = 86_400;

#[test]
fn a_claims_fields_are_checked() {
    let sim = Sim::new();
    let labels = Vec::from_iter((0..17).map(|n| format!("l{n}: x"))).join(",");
    for (fields, expected) in [
        ("handle: me".into(), InvalidParams),
        ("handle: A".into(), InvalidParams),
        ("handle: _human".into(), InvalidParams),
        ("harness: a.b".into(), InvalidParams),
        ("process: '12'".into(), InvalidParams),
        ("harness_session: -x".into(), InvalidParams),
        ("ticket: kwt_1".into(), InvalidParams),
        (format!("lineage: [{}]", "x,".repeat(17)), InvalidParams),
        (format!("labels: {{{labels}}}"), TooLarge),
        (format!("model: {}", fake_key()), SecretRefused),
        (format!("labels: {{ k: {} }}", fake_key()), SecretRefused),
    ] {
        assert_eq!(code(sim.try_agent("a", &fields)), Some(expected), "{fields}");
    }
    has(&sim.hello("claim: {}").unwrap().greeting, "endpoint: { address: me/cli, harness: cli }");
}

#[test]
fn hooks_and_tools_share_an_endpoint_in_either_order_and_a_generic_name_heals() {
    let sim = Sim::new();
    let hook = sim.hooked("hook", "harness: hook");
    sim.agent("other").send("hook", "early");
    let own = format!("process: {0}, session: {0}", hook.key());
    let tools = sim.agent_with("claude", &format!("harness: claude, {own}"));
    has(
        &tools.greeting["endpoint"],
        &format!("id: {}, address: me/claude, harness: claude", hook.greeting["endpoint"]["id"]),
    );
    assert_eq!(tools.texts(), ["early"]);
    has(
        &sim.hooked("x", &format!("harness: hook, {own}")).greeting,
        "endpoint: { address: me/claude, harness: claude }",
    );
}

#[test]
fn a_hook_of_another_instance_gets_nothing_until_the_holder_has_ended() {
    let sim = Sim::new();
    let first = sim.hooked("a", "session: env:s");
    sim.agent("b").send("a", "private");
    let second = sim.hooked("a", "session: env:s");
    has(&second.ok("inject", ""), "messages: []");
    has(&second.ok("wake", "via: channels"), "changed: false");
    sim.kill(first.key());
    assert_eq!(column(&second.hook().ok("inject", "")["messages"], "/body/text"), ["private"]);
}

#[test]
fn only_an_offline_row_of_the_same_harness_and_place_is_taken_over() {
    let sim = Sim::new();
    let [a, lead] = sim.agents(["a", "lead"]);
    assert_eq!(sim.agent("a").address(), "me/a-2");
    a.exit();
    assert_eq!(sim.agent_with("a", "harness: other").address(), "me/a-3");
    assert_eq!(lead.child("a").address(), "me/a-4");
    assert_eq!(sim.agent("a").greeting["endpoint"]["id"], a.greeting["endpoint"]["id"]);
    assert_eq!(code(sim.hello(&format!("resume: {}", a.greeting["token"]))), Some(Unauthorized));
}

#[test]
fn an_incarnation_loses_groups_widenings_admin_rights_and_reply_grants() {
    let sim = Sim::new();
    let (human, [a, b]) = (sim.human(), sim.agents(["a", "b"]));
    let (kid, hidden) = (a.child("kid"), b.child("hidden"));
    a.ok("group", "action: create, name: g");
    a.ok("group", "action: add, name: g");
    a.ok("peek_set", "level: 'on'");
    human.ok("admin", "action: grant, subject: a, tree: b");
    human.ok("rules_set", "endpoint: a, in: ['*'], out: [tree:self]");
    human.ok("rules_widen", "endpoint: a, out: [ep:b]");
    let asked = hidden.send("a", "hello");
    a.send("kid", "order");
    a.exit();
    let new = sim.agent("a");
    has(&new.ok("rules", ""), "groups: [], caps: [{ dir: in }, { sels: [{ sel: 'tree:self' }] }]");
    has(&new.ok("whoami", ""), "peek: null");
    has(&human.ok("admin", "action: ls"), "admins: []");
    has(&human.ok("group", "action: show, name: g"), "group: { owner: the human }");
    new.refused(
        NotFound,
        "send",
        &format!("to: hidden, body: x, kind: reply, reply_to: {}", asked["id"]),
    );
    has(&kid.mail()[0], "relation: null");
    assert_eq!(column(&sim.logged("scope_reset"), "/endpoint"), ["me/a"]);
}

#[test]
fn a_resumed_harness_session_keeps_its_endpoint_whole() {
    let sim = Sim::new();
    let old = sim.agent_with("a", "harness: codex, harness_session: t1");
    old.ok("group", "action: create, name: g");
    old.ok("group", "action: add, name: g");
    old.exit();
    let new = sim.agent_with("other", "harness: codex-desktop, harness_session: t1");
    has(&new.ok("rules", ""), "endpoint: me/a, groups: [g]");
    has(&sim.logged("claim")[1], "detail: { resumed: true }");
}

#[test]
fn a_tree_has_a_greatest_depth_and_a_refused_claim_leaves_nothing() {
    let sim = Sim::with("depthMax: 1");
    let kid = sim.agent("a").child("kid");
    assert_eq!(
        code(sim.try_agent("deep", &format!("lineage: [{}]", kid.key()))),
        Some(ScopeRefused)
    );
    assert!(sim.view("deep").is_null());
}

#[test]
fn an_exact_claim_is_never_suffixed_and_never_takes_a_held_row() {
    let sim = Sim::new();
    let exact = |more: &str| sim.hello(&format!("claim: {{ exact: true, {more} }}"));
    let (first, second) = (exact("handle: x").unwrap(), exact("handle: x").unwrap());
    has(
        &second.greeting,
        &format!("token: null, endpoint: {{ id: {} }}", first.greeting["endpoint"]["id"]),
    );
    let [live, gone] = sim.agents(["live", "gone"]);
    gone.exit();
    for fields in [
        "handle: live, harness: test".into(),
        "handle: gone, harness: other".into(),
        format!("handle: x, lineage: [{}]", live.key()),
    ] {
        assert_eq!(code(exact(&fields)), Some(Unauthorized), "{fields}");
    }
    [first, second].iter().for_each(|peer| peer.close());
    exact("handle: x").unwrap();
    assert_eq!(sim.logged("scope_reset"), serde_json::json!([]));
}

#[test]
fn a_handle_is_given_up_after_a_month_and_a_finished_child_after_a_day() {
    let sim = Sim::new();
    let root = sim.agent("root");
    let [done, unread, running] = ["done", "unread", "running"].map(|name| root.child(name));
    root.send("unread", "x");
    [&done, &unread].iter().for_each(|peer| peer.exit());
    running.close();
    sim.jump(DAY + 601);
    assert_eq!(root.sees(), ["me/", "me/root", "me/unread", "me/running"]);
    root.exit();
    sim.jump(30 * DAY + 601);
    assert_eq!(sim.human().sees(), ["me/"]);
    assert_ne!(sim.agent("root").greeting["endpoint"]["id"], root.greeting["endpoint"]["id"]);
}

#[test]
fn a_subagent_has_an_endpoint_of_its_own_below_its_root() {
    let sim = Sim::new();
    let root = sim.agent("root");
    let claim = |process: &serde_json::Value, subagent: &str| {
        sim.hello(&format!("transient: true, claim: {{ harness: test, process: {process}, session: {}, subagent: {{ {subagent} }} }}", root.key()))
    };
    has(&root.hook().ok("subagent_title", "id: ab12cd, title: Find the bug"), "changed: false");
    assert_eq!(code(claim(root.key(), "id: ab12cd, stop: true")), Some(NotFound));
    assert_eq!(code(claim(root.key(), "id: '--'")), Some(InvalidParams));
    assert_eq!(code(claim(&"pid:5:x".into(), "id: ab12cd")), Some(Unauthorized));
    let sub = claim(root.key(), "id: ab12cd, type: Explore").unwrap();
    has(
        &sub.greeting,
        "subagent: true, created: true, endpoint: { address: me/root-explore-ab12, parent: me/root, title: Find the bug }",
    );
    assert_eq!(
        claim(root.key(), "id: ab12zz, type: Explore").unwrap().address(),
        "me/root-explore-ab12-2"
    );
    sim.agent("b").send("root", "for the root");
    has(&sub.ok("inject", ""), "messages: []");
}

#[test]
fn a_stopped_subagents_mail_goes_to_its_roots_waker_once() {
    let sim = Sim::new();
    let root = sim.agent("root");
    let sub =
        sim.hooked("x", &format!("process: {0}, session: {0}, subagent: {{ id: s1 }}", root.key()));
    root.ok("wake", "via: channels");
    sub.ok("status", "state: done");
    let waiting = root.start("inbox", "offer: true, wait_s: 10");
    has(
        &sim.human().send(sub.address(), "go on"),
        "deliveries: [{ wake: channels, state: running }]",
    );
    let page = waiting.result();
    has(&page, "messages: [{ for: { address: me/root-agent-s1, subagent: s1 }, relation: null }]");
    root.ok(
        "injected",
        &format!("seqs: [{0}], read: [{0}], hold: {1}", page["next"], page["hold"]),
    );
    has(&sub.hook().ok("inject", ""), "messages: [], unread: 1");
}
