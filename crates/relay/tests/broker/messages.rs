//! Section 7: sending, threads, references, the inbox, asking and receipts.

use serde_json::Value;
use skep_protocol::scp::Code::{
    InvalidParams, NotFound, NotLive, PolicyRefused, SecretRefused, TooLarge,
};
use skep_protocol::scp::short;

use crate::sim::{NO_GUARDS, Sim, column, fake_key, has};

fn short_of(sent: &Value) -> &str {
    short(sent["id"].as_str().expect("an id"))
}

#[test]
fn the_first_check_that_fails_decides() {
    let sim = Sim::with("bodyBytes: 50");
    let (a, _b) = (sim.agent_with("a", "cwd: /w"), sim.agent("b"));
    let (long, secret) = ("x".repeat(129), fake_key());
    let attach = |path: &str| format!("attachments: [{{ kind: path, path: {path} }}]");
    // Each has a second fault, which a later check would find.
    for (params, expected) in [
        (format!("hop: 1, {}", attach("/w/absent")), InvalidParams),
        (format!("{}, client_id: {long}", attach("/w/absent")), NotFound),
        (format!("{}, client_id: {long}", attach("/w/link")), InvalidParams),
        (format!("client_id: {long}, body: 7"), TooLarge),
        (format!("body: {long}, kind: shout"), TooLarge),
        (format!("body: x, mime: {long}, ttl_s: 0"), TooLarge),
        (format!("body: {secret}, ttl_s: 1.5"), InvalidParams),
        (format!("body: {secret}, to: []"), SecretRefused),
        ("body: x, to: [], reply_to: msg_x".into(), InvalidParams),
        ("body: x, to: [b, box/b]".into(), InvalidParams),
        ("body: x, to: b, thread: msg_absent".into(), NotFound),
    ] {
        a.refused(expected, "send", &params);
    }
    a.ok("send", &format!("to: a, body: x, {}", attach("/w/./f")));
    has(&a.mail()[0], "attachments: [{ kind: path, path: /w/f }]");
    let sim = sim.policy("rulez: []");
    a.refused(PolicyRefused, "send", "body: 7");
    has(&sim.human().ok("policy", ""), "state: error");
}

#[test]
fn every_form_of_a_local_address_resolves_and_one_bad_target_stops_all() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    let sent = a.ok("send", "to: [b, me/b, local/b, me/, local/], body: x");
    assert_eq!(column(&sent["deliveries"], "/address"), ["me/b", "me/"]);
    for to in ["[b, absent]", "relay", "_human", "box/b", "acme/box/b", "''"] {
        a.refused(NotFound, "send", &format!("to: {to}, body: y"));
    }
    assert_eq!(b.texts(), ["x"]);
}

#[test]
fn a_sender_is_told_when_each_recipient_will_see_it() {
    let sim = Sim::new();
    let [a, idle, gone, done] = sim.agents(["a", "idle", "gone", "done"]);
    idle.ok("wake", "via: channels");
    done.ok("status", "state: done");
    [gone, done].iter().for_each(|peer| peer.exit());
    has(
        &a.ok("send", "to: gone, body: x, live: true"),
        "warnings: null, deliveries: [{ offline: false, queued: true }]",
    );
    sim.pass(61);
    a.refused(NotLive, "send", "to: [idle, gone], body: x, live: true");
    has(
        &a.ok("send", "to: [idle, gone, done], body: x"),
        "deliveries: [{ state: running, idle: true, wake: channels }, { state: offline, offline: true }, { state: ended }],
         warnings: ['queued: no live session holds me/gone', 'queued: no live session holds me/done']",
    );
}

#[test]
fn a_thread_is_named_inherited_and_closed_to_outsiders() {
    let sim = Sim::new();
    let [a, b, c] = sim.agents(["a", "b", "c"]);
    let first = a.ok("send", "to: b, body: x, thread: plans");
    for way in [
        format!("reply_to: {}, thread: other", first["id"]),
        format!("thread: {}", first["id"]),
        format!("thread: '{}'", short_of(&first)),
    ] {
        has(&b.ok("send", &format!("to: a, body: x, {way}")), "thread: plans");
    }
    for way in [
        "thread: plans".into(),
        format!("thread: {}", first["id"]),
        format!("reply_to: {}", first["id"]),
    ] {
        c.refused(NotFound, "send", &format!("to: a, body: x, {way}"));
    }
}

#[test]
fn a_repeated_send_wakes_nobody_passes_no_guard_and_is_forgotten_after_a_day() {
    let sim = Sim::with("pairPerMinute: 1");
    let [a, b] = sim.agents(["a", "b"]);
    let (params, first) =
        ("to: b, body: x, client_id: c", a.ok("send", "to: b, body: x, client_id: c"));
    let waiting = b.start("inbox", "after: 1, wait_s: 9");
    has(&a.ok("send", params), &format!("id: {}, duplicate: true", first["id"]));
    assert!(waiting.waits());
    a.refused(InvalidParams, "send", &format!("{params}, ttl_s: 5"));
    has(&b.ok("send", "to: a, body: y, client_id: c"), "duplicate: null");
    sim.jump(86_401);
    has(&a.ok("send", params), "duplicate: null");
}

#[test]
fn a_message_is_named_by_id_suffix_number_or_last() {
    let sim = Sim::new();
    let [a, b, c] = sim.agents(["a", "b", "c"]);
    let sent = a.ok("send", "to: [b, c], body: x");
    let refusal = b.refused(InvalidParams, "message", "id: last").message;
    assert_eq!(
        refusal,
        format!(
            "a newer message arrived from me/a ({}); read it first or name the id",
            short_of(&sent)
        )
    );
    b.ok("ack", "seqs: [1]");
    for id in ["last", "1", short_of(&sent), sent["id"].as_str().unwrap()] {
        has(&b.ok("message", &format!("id: '{id}'")), "message: { seq: 1, body: { text: x } }");
    }
    for id in ["2", &short_of(&sent)[3..]] {
        has(&b.ok("message", &format!("id: '{id}'")), "message: null");
    }
    let aside = c.ok("send", &format!("to: a, body: secret, reply_to: {}", sent["id"]));
    has(&b.ok("message", &format!("id: {}", aside["id"])), "message: null");
    has(
        &b.ok("message", &format!("id: {}, member: true", aside["id"])),
        "message: { from: { address: me/c }, body: null }",
    );
}

#[test]
fn an_ambiguous_suffix_lists_its_matches() {
    let sim = Sim::with(NO_GUARDS);
    let [a, b] = sim.agents(["a", "b"]);
    let mut ends = std::collections::HashSet::new();
    let end = std::iter::repeat_with(|| short_of(&a.send("b", "x"))[2..].to_owned())
        .find(|end| !ends.insert(end.clone()))
        .unwrap();
    for (peer, method) in [(b, "message"), (a, "receipts")] {
        assert_eq!(
            peer.refused(InvalidParams, method, &format!("id: '{end}'"))
                .message
                .matches("msg_")
                .count(),
            2
        );
    }
}

#[test]
fn the_inbox_pages_waits_and_forgets() {
    let sim = Sim::with("inboxPage: 2");
    let [a, b] = sim.agents(["a", "b"]);
    let waiting = b.start("inbox", "wait_s: 500");
    sim.pass(49);
    assert!(waiting.waits());
    sim.pass(1);
    has(&waiting.result(), "messages: [], next: 0");
    let first = a.ok("send", "to: b, body: x, ttl_s: 5");
    ["y", "z"].iter().for_each(|text| drop(a.send("b", text)));
    has(&b.ok("inbox", "limit: 9"), "messages: [{ seq: 1 }, { seq: 2 }], next: 2");
    has(&b.ok("inbox", "after: 2"), "messages: [{ seq: 3 }], next: 3");
    b.refused(InvalidParams, "ack", "seqs: [1, 2, 3]");
    sim.pass(5);
    assert_eq!(b.texts(), ["y", "z"]);
    sim.jump(7 * 86_400 + 601);
    a.refused(NotFound, "receipts", &format!("id: {}", first["id"]));
    has(&a.send("b", "x"), "deliveries: [{ seq: 4 }]");
}

#[test]
fn an_ask_takes_only_a_reply_from_one_who_was_asked() {
    let sim = Sim::new();
    let [a, b, c] = sim.agents(["a", "b", "c"]);
    let asking = a.start("ask", "to: b, body: q, wait_s: 30");
    let question = b.mail()[0]["id"].clone();
    b.ok("send", &format!("to: [a, c], body: aside, reply_to: {question}"));
    c.ok("send", &format!("to: a, body: mine, kind: reply, reply_to: {question}"));
    assert!(asking.waits());
    b.ok("send", &format!("to: a, body: answer, kind: reply, reply_to: {question}"));
    has(&asking.result(), &format!("id: {question}, reply: {{ body: {{ text: answer }} }}"));
    assert_eq!(a.texts(), ["aside", "mine"]);
}

#[test]
fn an_ask_ends_when_it_expires_times_out_or_its_recipient_is_gone() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    let [expiring, patient, brief] = ["ttl_s: 3, wait_s: 50", "wait_s: 50", "wait_s: 2"]
        .map(|it| a.start("ask", &format!("to: b, body: q, {it}")));
    sim.pass(3);
    has(&expiring.result(), "expired: true");
    has(&brief.result(), "pending: true, ended: null");
    b.close();
    sim.pass(9);
    assert!(patient.waits());
    sim.pass(1);
    has(&patient.result(), "pending: true, ended: [{ address: me/b, state: offline }]");
}

#[test]
fn a_deferred_showing_counts_as_delivered_until_the_next_turn() {
    let sim = Sim::new();
    let [a, b] = sim.agents(["a", "b"]);
    let (hook, at) = (b.hook(), "'2026-01-01T00:00:00Z'");
    a.send("b", "x");
    hook.confirm(&hook.ok("inject", ""), "deferred: true");
    hook.ok("event", "kind: tool");
    sim.pass(2);
    hook.ok("event", "kind: stop");
    hook.ok("event", "kind: tool, agent: sub");
    has(&b.mail()[0], &format!("shown_at: {at}"));
    has(
        &a.ok("receipts", "id: last"),
        &format!("recipients: [{{ read_at: null, delivered_at: {at}, shown_at: {at} }}]"),
    );
    hook.ok("prompted", "");
    has(
        &a.ok("receipts", "id: last"),
        &format!("recipients: [{{ read_at: {at}, delivered_at: null }}]"),
    );
    assert!(b.texts().is_empty());
}

#[test]
fn a_required_reply_is_owed_until_it_goes_to_the_asker() {
    let sim = Sim::new();
    let [ann, bob, _cy] = sim.agents(["ann", "bob", "cy"]);
    let id = ann.ok("send", "to: bob, body: q, kind: request, require_reply: true")["id"].clone();
    for (to, awaiting) in [("cy", 1), ("ann", 0)] {
        bob.ok("send", &format!("to: {to}, body: a, kind: reply, reply_to: {id}"));
        has(&bob.ok("inject", "count: true"), &format!("awaiting: {awaiting}"));
    }
}
