//! Section 10: selectors, caps, widening, groups, admins and the policy.

use skep_protocol::scp::Code::{InvalidParams, NotFound, PolicyRefused, ScopeRefused, TooLarge};

use crate::sim::{NO_GUARDS, Peer, Sim, column, has};

/// Those of `names` that a send gets through to.
fn reached<'a>(from: &Peer, names: &'a str) -> Vec<&'a str> {
    names.split(' ').filter(|name| from.reaches(name)).collect()
}

#[test]
fn each_selector_admits_what_it_names() {
    let sim = Sim::with(NO_GUARDS);
    let (top, other) = (sim.agent("top"), sim.agent_with("other", "labels: { k: v }"));
    let mid = top.child("mid");
    let (me, _sib, _uncle, _hidden) =
        (mid.child("a"), mid.child("sib"), top.child("uncle"), other.child("hidden"));
    for (selector, expected) in [
        ("'*'", "top mid sib uncle other"),
        ("other", "other"),
        ("ep:hidden", ""),
        ("'handle:*i*'", "mid sib"),
        ("harness:test", "top mid sib uncle"),
        ("label:k=v", ""),
        ("fleet:other", "other"),
        ("tree:self", "top mid sib uncle"),
        ("tree:root", "top"),
        ("tree:parent", "mid"),
        ("tree:siblings", "sib"),
        ("tree:ancestors", "top mid"),
        ("tree:ancestors:1", "mid"),
        ("'acct:*', org:x, machine:m, group:o/g", ""),
    ] {
        me.ok("rules_set", &format!("out: [{selector}]"));
        assert_eq!(
            reached(&me, "top mid sib uncle other hidden").join(" "),
            expected,
            "{selector}"
        );
    }
    for list in ["parent", "tree:ancestors:17", "group:self", "kind:system", &"a,".repeat(65)] {
        me.refused(InvalidParams, "rules_set", &format!("out: [{list}]"));
    }
}

#[test]
fn a_list_in_one_direction_keeps_the_other_to_its_own_tree() {
    let sim = Sim::new().policy("defaults: { symmetric_presets: false }");
    let [a, b] = sim.agents(["a", "b"]);
    let kid = a.child("kid");
    has(&a.ok("rules_set", "scope: none"), "rules: { in: null, out: [] }");
    assert_eq!((kid.reaches("a"), b.reaches("a"), a.reaches("kid")), (true, false, true));
}

#[test]
fn children_inherit_a_cap_and_only_the_human_lifts_it() {
    let sim = Sim::with(NO_GUARDS);
    let (human, [top, _far]) = (sim.human(), sim.agents(["top", "far"]));
    let (lead, _) = top.spawn("lead", "scope: tree");
    let (kid, _uncle) = (lead.child("kid"), top.child("uncle"));
    assert_eq!(reached(&kid, "lead top uncle far"), ["lead", "top"]);
    lead.refused(ScopeRefused, "rules_widen", "endpoint: kid, out: [ep:uncle]");
    has(&top.ok("rules_widen", "endpoint: kid, out: [ep:uncle]"), "added: ['out ep:uncle']");
    assert_eq!(reached(&kid, "uncle far"), ["uncle"]);
    top.refused(ScopeRefused, "rules_lift", "endpoint: kid, cap: 'inherited:out'");
    human.ok("rules_lift", "endpoint: kid, cap: 'inherited:out'");
    human.ok("rules_lift", "endpoint: kid, cap: 'inherited:in'");
    assert!(kid.reaches("far"));
}

#[test]
fn a_widening_is_mirrored_and_lasts_only_while_the_widener_has_the_reach() {
    let sim = Sim::with(NO_GUARDS).policy("defaults: { child_default: open }");
    let (human, [lead, far, shy]) = (sim.human(), sim.agents(["lead", "far", "shy"]));
    let [(one, _), (_two, _)] = ["one", "two"].map(|name| lead.spawn(name, "scope: parent"));
    let _hidden = far.child("hidden");
    shy.ok("rules_set", "in: [ep:lead]");
    let change = lead.ok("rules_widen", "endpoint: one, out: [two, far, hidden, shy]");
    has(
        &change,
        "added: ['out ep:two', 'out ep:far', 'out ep:shy'], clipped: ['out ep:hidden'], mirrored: [me/two]",
    );
    assert!(change["refused"][0].as_str().unwrap().contains("skep why one shy"));
    assert_eq!(reached(&one, "two far hidden shy"), ["two", "far"]);
    human.ok("rules_set", "endpoint: lead, scope: tree");
    assert_eq!(reached(&one, "two far"), ["two"]);
}

#[test]
fn a_cap_is_loosened_only_by_its_setter_one_above_it_or_an_admin() {
    let sim = Sim::new();
    let (human, [top, admin]) = (sim.human(), sim.agents(["top", "admin"]));
    let mid = top.child("mid");
    let kid = mid.child("kid");
    let cap = |by: &Peer| {
        format!(
            "endpoint: kid, cap: {}",
            by.ok("rules_set", "endpoint: kid, out: []")["caps"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()["id"]
        )
    };
    let (by_mid, by_top, by_human) = (cap(&mid), cap(&top), cap(&human));
    kid.refused(ScopeRefused, "rules_set", "endpoint: mid, scope: none");
    mid.refused(ScopeRefused, "rules_lift", &by_top);
    top.tool().refused(ScopeRefused, "rules_lift", &by_mid);
    top.ok("rules_lift", &by_mid);
    top.refused(ScopeRefused, "admin", "action: grant, subject: top, tree: top");
    human.ok("admin", "action: grant, subject: admin, tree: top");
    admin.ok("rules_lift", &by_top);
    admin.refused(ScopeRefused, "rules_lift", &by_human);
    // Authority is no exemption, but it is told why.
    assert!(
        admin
            .refused(ScopeRefused, "send", "to: kid, body: x")
            .message
            .contains("out of its default reach")
    );
}

#[test]
fn a_groups_rules_bind_its_members_and_a_new_group_of_the_name_is_another() {
    let sim = Sim::with(NO_GUARDS);
    let [lead, stranger] = sim.agents(["lead", "stranger"]);
    let [one, two, three] = ["one", "two", "three"].map(|name| lead.child(name));
    lead.ok("group", "action: create, name: g, rules: [group:self]");
    stranger.refused(NotFound, "group", "action: add, name: g");
    lead.refused(ScopeRefused, "group", "action: add, name: g, endpoint: stranger");
    [&one, &two].iter().for_each(|peer| drop(peer.ok("group", "action: add, name: g")));
    three.ok("rules_set", "out: [group:g]");
    assert_eq!(reached(&one, "two three lead group:g"), ["two", "group:g"]);
    three.refused(NotFound, "send", "to: 'group:g', body: x");
    one.refused(ScopeRefused, "group", "action: remove, name: g");
    one.refused(ScopeRefused, "group", "action: rules, name: g, rules: open");
    lead.refused(ScopeRefused, "group", "action: pin, name: g");
    lead.ok("group", "action: drop, name: g");
    lead.ok("group", "action: create, name: g");
    one.ok("group", "action: add, name: g");
    assert_eq!((one.reaches("three"), three.reaches("one")), (true, false));
}

#[test]
fn a_group_reaches_across_trees_once_pinned_and_goes_with_an_idle_tree_unless_pinned() {
    let sim = Sim::new();
    let (human, [a, b]) = (sim.human(), sim.agents(["a", "b"]));
    ["g", "idle"]
        .iter()
        .for_each(|name| drop(a.ok("group", &format!("action: create, name: {name}"))));
    human.ok("group", "action: add, name: g, endpoint: b");
    a.ok("rules_set", "out: [group:g]");
    assert!(!a.reaches("b"));
    human.ok("group", "action: pin, name: g");
    assert!(a.reaches("b"));
    [a, b].iter().for_each(|peer| peer.exit());
    sim.jump(86_400 + 601);
    assert_eq!(column(&human.ok("group", "action: ls")["groups"], "/name"), ["g"]);
}

#[test]
fn a_fan_out_is_bounded_and_must_reach_someone() {
    let sim = Sim::with("fanOutMax: 2, fanOutTotal: 2");
    let [lead, _other] = sim.agents(["lead", "other"]);
    lead.refused(NotFound, "send", "to: 'tree:children', body: x");
    let _kids = [lead.child("a"), lead.child("b")];
    lead.refused(TooLarge, "send", "to: ['tree:children', other], body: x");
    lead.child("c");
    lead.refused(TooLarge, "send", "to: 'tree:children', body: x");
}

#[test]
fn the_policy_exempts_nobody_and_its_caps_and_groups_are_fixed() {
    let sim = Sim::new().policy(
        "rules: [{ match: ep:vault, accept_from: [tree:children] }, { match: 'handle:w*', scope: parent }],
         groups: [{ name: ops, members: ['label:team=ops'] }], defaults: { human_always: false }",
    );
    let (human, [vault, lead]) = (sim.human(), sim.agents(["vault", "lead"]));
    let (worker, _sibling) = (lead.child("w"), lead.child("sibling"));
    human.refused(PolicyRefused, "send", "to: vault, body: x");
    assert!(vault.child("kid").reaches("vault"));
    assert_eq!(reached(&worker, "lead sibling me/"), ["lead"]);
    human.refused(ScopeRefused, "rules_widen", "endpoint: w, out: [sibling]");
    human.refused(ScopeRefused, "rules_lift", "endpoint: w, cap: 'policy:out'");
    let [one, two] = ["one", "two"].map(|name| sim.agent_with(name, "labels: { team: ops }"));
    one.send("group:ops", "x");
    assert_eq!(two.texts(), ["x"]);
    human.refused(ScopeRefused, "group", "action: add, name: ops, endpoint: lead");
    has(&human.ok("policy_check", "from: lead, to: vault"), "allowed: false");
    has(&lead.ok("policy", ""), "state: loaded, policy: null");
}

#[test]
fn a_faulty_policy_is_refused_with_the_field_at_fault() {
    let faults = [
        "rules: [{ match: tree:self }]",
        "rules: [{ match: '*', send_to: [parent] }]",
        "rules: [{ match: '*', sendto: [] }]",
        "groups: [{ name: g, members: [group:g] }]",
        "defaults: { rename: anyone }",
        "judge: { boundaries: [] }",
        "judge: { boundaries: [{ from: '*', to: '*' }], timeout_s: 31 }",
        "judge: { boundaries: [{ from: '*', to: '*' }], model: { id: acme/m } }",
        &format!("judge: {{ model: {{ key_env: {} }} }}", crate::sim::fake_key()),
    ];
    let said =
        faults.map(|policy| skep_relay::Policy::check(&crate::sim::yaml(policy)).unwrap_err());
    insta::assert_snapshot!(said.join("\n"));
}

#[test]
fn why_names_who_set_the_limit_and_is_only_about_ones_own_pairs() {
    let sim = Sim::with("pairBurst: 1");
    let [lead, other, _third] = sim.agents(["lead", "other", "third"]);
    let [(_one, _), (_two, _)] = ["one", "two"].map(|name| lead.spawn(name, "scope: parent"));
    let why = lead.ok("why", "from: one, to: two");
    let reason = "me/one may not send to me/two: a cap set by me/lead is [tree:parent]. They, or one above them, can \
                  lift this with `skep rules widen one --out ep:two`";
    assert_eq!((&why["allowed"], &why["reasons"][0]), (&false.into(), &reason.into()));
    other.refused(NotFound, "why", "from: lead, to: third");
    other.refused(NotFound, "why", "from: other, to: one");
    assert_eq!([(); 2].map(|()| lead.reaches("other")), [true, false]);
    has(
        &lead.ok("why", "from: lead, to: other"),
        "allowed: false, pair: { burst: { n: 1, limit: 1, window_s: 10 }, refused: { code: rate_limited } }",
    );
}

#[test]
fn why_spells_out_only_the_lists_of_the_asker_and_those_it_governs() {
    let sim = Sim::new();
    let [ann, bob] = sim.agents(["ann", "bob"]);
    bob.ok("rules_set", "in: [ep:secret-name], out: ['*']");
    let ask = |peer: &Peer| peer.ok("why", "from: ann, to: bob")["reasons"].to_string();
    assert!(!ask(&ann).contains("secret-name"), "{}", ask(&ann));
    assert!(ask(&sim.human()).contains("secret-name"));
}
