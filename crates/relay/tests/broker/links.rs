//! Section 6.12: joining, renaming, linking and leaving.

use skep_protocol::scp::Code::{InvalidParams, NotFound, PolicyRefused, ScopeRefused};
use skep_relay::Effect;

use crate::sim::{Sim, code, column, has};

#[test]
fn a_join_renames_and_links_or_keeps_nothing() {
    let sim = Sim::new();
    let (_lead, claim) = (sim.agent("lead"), sim.claim("shell", ""));
    let join =
        |how: &str| sim.hello(&format!("transient: true, claim: {claim}, join: {{ {how} }}"));
    assert_eq!(code(join("handle: mine, under: nobody")), Some(NotFound));
    assert!(sim.view("mine").is_null() && sim.effects().is_empty());
    has(
        &join("handle: mine, under: lead").unwrap().greeting,
        "endpoint: { address: me/mine, parent: me/lead, depth: 1 }",
    );
    let Some(Effect::Mark { session, marker }) = sim.effects().pop() else { panic!("no marker") };
    assert_eq!(session, claim["session"]);
    has(&marker, "joined: true, handle: mine");
}

#[test]
fn a_claim_whose_link_is_refused_is_kept() {
    let sim = Sim::new();
    has(&sim.agent_with("a", "under: nobody").greeting, "endpoint: { parent: null }");
    has(&sim.logged("claim_under_refused")[0], "detail: { under: nobody, code: not_found }");
    has(&sim.agent_with("b", "under: me/a").greeting, "endpoint: { parent: me/a }");
}

#[test]
fn an_agent_adopts_a_root_that_it_may_message_with_its_subtree() {
    let sim = Sim::new()
        .policy("rules: [{ match: ep:vault, accept_from: [] }], defaults: { child_default: tree }");
    let [lead, other, _vault, shy] = sim.agents(["lead", "other", "vault", "shy"]);
    let kid = other.child("kid");
    shy.ok("rules_set", "scope: none");
    lead.refused(NotFound, "adopt", "endpoint: shy");
    lead.refused(PolicyRefused, "adopt", "endpoint: vault");
    lead.refused(ScopeRefused, "adopt", "endpoint: other, parent: shy");
    lead.refused(InvalidParams, "adopt", "endpoint: box/other");
    kid.refused(ScopeRefused, "adopt", "endpoint: other");
    has(
        &lead.tool().ok("adopt", "endpoint: other"),
        "parent: me/lead, endpoint: { depth: 1, scope: tree }",
    );
    has(&sim.view("kid"), "depth: 2");
    sim.human().refused(ScopeRefused, "adopt", "endpoint: lead, parent: kid");
    other.refused(ScopeRefused, "unlink", "");
    has(
        &sim.human().ok("unlink", "endpoint: other"),
        "parent: me/lead, endpoint: { depth: 0, scope: open }",
    );
    sim.human().refused(InvalidParams, "unlink", "endpoint: other");
}

#[test]
fn anothers_worker_is_asked_and_accepts_only_as_a_root() {
    let sim = Sim::new().policy("defaults: { unlink: self }");
    let top = sim.agent("top");
    let [one, two] = ["one", "two"].map(|name| top.child(name));
    one.tool().refused(ScopeRefused, "adopt", "endpoint: two");
    let accept = format!("id: {}", one.ok("adopt", "endpoint: two")["requested"]);
    has(&two.mail()[0], "kind: request, link: { parent: me/one }");
    two.refused(ScopeRefused, "link_accept", &accept);
    two.ok("unlink", "");
    two.tool().refused(ScopeRefused, "link_accept", &accept);
    has(&two.ok("link_accept", &accept), "parent: me/one, endpoint: { depth: 2 }");
    one.refused(InvalidParams, "send", "to: two, body: x, link: { parent: me/one }");
}

#[test]
fn a_rename_takes_the_selectors_that_named_it_along() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    b.ok("rules_set", "in: [ep:a, fleet:a], out: ['*']");
    a.ok("rename", "handle: anna");
    has(&b.ok("rules", ""), "rules: { in: ['ep:anna', 'fleet:anna'] }");
    assert_eq!((a.reaches("b"), sim.agent("a").reaches("b")), (true, false));
    let refusal = a.child("kid").refused(ScopeRefused, "rename", "handle: free");
    assert_eq!(refusal.message, "spawned by me/anna; its name is set by the spawner");
}

#[test]
fn only_the_human_or_the_same_session_takes_a_name_over() {
    let sim = Sim::new();
    let [old, new] = sim.agents(["old", "new"]);
    old.child("kid").send("old", "unread");
    old.exit();
    new.refused(InvalidParams, "rename", "handle: old");
    new.refused(ScopeRefused, "rename", "handle: old, take_over: true");
    has(
        &sim.human().ok("rename", "endpoint: new, handle: old, take_over: true"),
        "address: me/old",
    );
    has(&new.mail()[0], "body: { text: unread }, relation: child");
    has(&sim.logged("take_over")[0], "detail: { from: new, to: old, children: 1, by: human }");
}

#[test]
fn one_that_leaves_is_offline_at_once_and_joins_again_with_its_mail() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    let other = sim.hello(&format!("resume: {}", a.greeting["token"])).unwrap();
    b.send("a", "kept");
    a.child("kid").refused(ScopeRefused, "leave", "");
    has(&a.ok("leave", ""), "presence: offline");
    assert_eq!((a.is_closed(), other.is_closed()), (false, true));
    b.refused(skep_protocol::scp::Code::NotLive, "send", "to: a, body: x, live: true");
    let back = sim.hello(&format!("transient: true, claim: {}, join: {{}}", a.claim)).unwrap();
    assert_eq!(column(&back.ok("inject", "")["messages"], "/body/text"), ["kept"]);
}
