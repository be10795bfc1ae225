//! Sections 11, 13 and 16: titles, listing, watching, peek and the audit log.

use serde_json::Value;
use skep_protocol::scp::Code::{
    InvalidParams, NotFound, RateLimited, ScopeRefused, SecretRefused, TooLarge,
};
use skep_relay::Effect;

use crate::sim::{Peer, Sim, column, fake_key, has};

#[test]
fn a_title_is_one_clean_line_and_inference_never_replaces_a_chosen_one() {
    let sim = Sim::new();
    let a = sim.agent("a");
    let hook = a.hook();
    let infer = |from: &str, text: &str| {
        hook.ok("title_infer", &format!("from: {from}, text: \"{text}\""));
        a.ok("whoami", "")["title"].clone()
    };
    assert_eq!(
        infer("prompt", &format!("\\n use {} \\nmore", fake_key())),
        "use [redacted github token]"
    );
    assert_eq!(
        [infer("prompt", "later"), infer("summary", "one"), infer("summary", "two")][1..],
        ["one", "one"]
    );
    (0..5).for_each(|_| drop(hook.ok("prompted", "")));
    assert_eq!(infer("summary", "two"), "two");
    hook.ok("event", "kind: session_start, source: resume");
    has(&a.ok("whoami", ""), "title: two");
    hook.ok("event", "kind: session_start");
    has(&a.ok("whoami", ""), "title: null");
    has(&a.ok("title", "text: \" my\\u200b \\n task \""), "title: my task");
    assert_eq!(infer("summary", "three"), "my task");
    a.refused(TooLarge, "title", &format!("text: {}", "x".repeat(65)));
    a.refused(SecretRefused, "status", &format!("note: {}", fake_key()));
    a.refused(InvalidParams, "wake", "via: 'hook:vm'");
}

#[test]
fn an_agent_is_reminded_of_its_note_every_so_many_prompts() {
    let a = Sim::new().agent("a");
    let prompt = || a.ok("prompted", "tldr_every: 2")["tldr"] == true;
    assert_eq!([prompt(), prompt(), prompt()], [false, true, false]);
    has(&a.ok("status", "note: busy"), "status: { state: working, note: busy }");
    assert_eq!([prompt(), prompt()], [false, true]);
}

#[test]
fn seeing_follows_reach_and_an_exemption_from_above_reveals_nothing() {
    let sim = Sim::new();
    let [top, other] = sim.agents(["top", "other"]);
    let (kid, (sealed, _)) = (top.child("kid"), top.spawn("sealed", "scope: none"));
    assert_eq!(other.sees(), ["me/", "me/top", "me/other"]);
    assert_eq!(kid.sees(), ["me/", "me/top", "me/other", "me/kid"]);
    assert_eq!(sealed.sees(), ["me/", "me/sealed"]);
    has(
        &sealed.ok("rules", ""),
        "parent: null, root: null, caps: [{ by: an ancestor or admin }, {}]",
    );
    let reasons = [
        "human: the human is exempt",
        "parent: the default reach",
        "fleet:other: the default reach",
    ];
    assert_eq!(column(&kid.ok("peers", "")["peers"], "/reason"), reasons);
}

#[test]
fn an_agent_is_historic_after_an_hour_until_something_happens_to_it() {
    let sim = Sim::new();
    let (human, [a, b]) = (sim.human(), sim.agents(["a", "b"]));
    b.exit();
    let listed = |params| column(&human.ok("list", params)["endpoints"], "/address").join(" ");
    sim.jump(3601);
    assert_eq!(
        [listed(""), listed("historic: true"), listed("historic: true, presence: offline")],
        ["me/", "me/ me/a me/b", "me/b"]
    );
    human.send("b", "x");
    assert_eq!(listed("kind: agent"), "me/b");
    sim.jump(86_400);
    assert_eq!(
        [listed("historic: true"), listed("all: true, harness: test")],
        ["me/ me/a", "me/a me/b"]
    );
    has(&a.ok("whoami", ""), "historic: null");
}

#[test]
fn a_watcher_hears_only_of_what_it_can_see_and_never_a_body() {
    let sim = Sim::new();
    let [top, other] = sim.agents(["top", "other"]);
    other.ok("watch", "");
    let kid = top.child("kid");
    top.ok("send", "to: [kid, me/], body: secret");
    kid.send("top", "secret");
    kid.ok("status", "");
    top.hook().ok("event", &format!("kind: tool, tool: Bash, summary: {}", fake_key()));
    top.ok("status", "state: blocked");
    top.exit();
    let heard = sim
        .effects()
        .into_iter()
        .filter_map(|it| if let Effect::Notify(_, event) = it { Some(event) } else { None });
    let heard: Value = heard.collect();
    assert!(!heard.to_string().contains("secret"));
    has(
        &serde_json::json!({ "heard": heard }),
        "heard: [{ type: message, from: me/top, to: [me/] }, { type: activity, summary: '[redacted github token]' },
                 { type: status, status: { state: blocked } }, { type: presence, endpoint: me/top, presence: offline }]",
    );
}

fn take_turn(agent: &Peer, role: &str, text: &str) -> bool {
    agent.hook().ok("peek_turn", &format!("role: {role}, text: '{text}'"))["stored"] == true
}

#[test]
fn peek_is_off_until_the_agent_turns_it_on_and_is_audited_and_limited() {
    let sim = Sim::new();
    let [lead, stranger] = sim.agents(["lead", "stranger"]);
    let kid = lead.child("kid");
    assert!(!take_turn(&kid, "user", "early"));
    lead.refused(NotFound, "peek", "endpoint: kid");
    lead.refused(ScopeRefused, "peek_set", "endpoint: kid, level: 'on'");
    kid.ok("peek_set", "level: 'on'");
    for (role, text) in
        [("user", "first".into()), ("user", "second".into()), ("assistant", "word ".repeat(200))]
    {
        sim.pass(1);
        kid.hook().ok("event", "kind: tool, tool: Read");
        assert!(take_turn(&kid, role, &text));
    }
    let peek = lead.ok("peek", "endpoint: kid, turns: 2");
    has(
        &peek,
        "source: digest, truncated: true, turns: [{ text: second, tools: [] }, { tools: [Read] }], recent_tools: []",
    );
    assert_eq!(peek["turns"][1]["text"].as_str().unwrap().len(), 597);
    stranger.refused(NotFound, "peek", "endpoint: kid");
    lead.refused(InvalidParams, "peek", "endpoint: kid, turns: 11");
    (0..5).for_each(|_| drop(lead.ok("peek", "endpoint: kid")));
    assert_eq!(lead.refused(RateLimited, "peek", "endpoint: kid").detail.retry_after, Some(60));
    assert_eq!(column(&kid.ok("whoami", "")["peeked_by"], "/by"), ["me/lead"; 5]);
    lead.ok("peek_set", "endpoint: kid, level: 'off'");
    has(&sim.human().ok("peek", "endpoint: kid"), "source: status, turns: []");
}

#[test]
fn the_log_holds_no_body_or_token_and_shows_an_agent_no_hidden_endpoint() {
    let sim = Sim::new();
    let [top, other] = sim.agents(["top", "other"]);
    let (kid, grant) = top.spawn("hidden", "scope: tree");
    top.send("hidden", "private words");
    kid.refused(NotFound, "send", "to: other, body: private words");
    top.refused(NotFound, "send", &format!("to: {}, body: x", grant["token"]));
    top.refused(InvalidParams, "send", &format!("to: x, body: x, kind: {}", top.greeting["token"]));
    top.send("other", "x");
    let whole = sim.human().ok("log", "").to_string();
    assert!(
        whole.contains("scope_refused")
            && !["private", "krt_", "kre_"].iter().any(|it| whole.contains(it)),
        "{whole}"
    );
    let seen = other.ok("log", "");
    assert_eq!(column(&seen["rows"], "/event"), ["claim", "claim", "send"]);
    assert!(!seen.to_string().contains("hidden"));
    assert_eq!(
        column(&top.ok("log", "scope: true")["rows"], "/event"),
        ["scope_grant", "scope_place", "scope_refused"]
    );
    sim.jump(30 * 86_400 + 601);
    has(&top.ok("log", ""), "rows: []");
}

#[test]
fn a_flood_of_refusals_or_activity_is_not_kept_whole() {
    let sim = Sim::with("activityKeep: 3");
    let a = sim.agent("a");
    for _ in 0..100 {
        a.refused(InvalidParams, "send", "");
        a.ok("event", "kind: note");
    }
    assert_eq!(sim.logged("refuse").as_array().unwrap().len(), 60);
    assert_eq!(column(&a.ok("snapshot", "")["activity"], "/id"), ["98", "99", "100"]);
}
