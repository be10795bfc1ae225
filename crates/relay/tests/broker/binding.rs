//! Sections 5 and 6.6: lines, `hello`, and what each kind of connection may do.

use serde_json::json;
use skep_protocol::scp::Code::{InvalidParams, MethodNotFound, ScopeRefused, Unauthorized};
use skep_protocol::scp::{Instance, Request};
use skep_relay::{Descent, Event};

use crate::sim::{Sim, code, has, key};

#[test]
fn a_line_that_is_no_request_gets_the_answer_of_5_2() {
    for (line, expected) in [
        ("{nope", "id: null, error: { code: -32700, message: parse error, data: null }"),
        ("[1]", "id: null, error: { code: -32600, data: { code: invalid_params } }"),
        (r#"{"id":[],"method":"x"}"#, "id: null, error: { code: -32600 }"),
        (r#"{"id":"a","method":7}"#, "jsonrpc: '2.0', id: a, error: { code: -32600 }"),
        (r#"{"id":1,"method":"x","params":null}"#, "id: 1, error: { code: -32600 }"),
    ] {
        let answer = Request::parse(line.as_bytes()).unwrap_err().to_line();
        has(&serde_json::from_str(&answer).unwrap(), expected);
    }
    let ids = [r#"{"method":"x"}"#, r#"{"id":null,"method":"x"}"#]
        .map(|line| Request::parse(line.as_bytes()).unwrap().id);
    assert_eq!(ids, [None, Some(json!(null))]);
}

#[test]
fn hello_comes_first_once_and_in_this_protocol() {
    let sim = Sim::with("pairBurst: null, hopMax: 9");
    let stranger = sim.connect();
    assert_eq!(stranger.refused(Unauthorized, "nonsense", "").message, "call hello first");
    stranger.refused(InvalidParams, "hello", "protocol: scp/2, observe: true");
    stranger.refused(
        InvalidParams,
        "hello",
        "protocol: scp/1, transient: true, human: true, claim: {}",
    );
    let a = sim.agent("a");
    has(
        &a.greeting,
        "limits: { pairBurst: null, hopMax: 9, deferredSettleMs: 2000 }, broker: { policy: { state: open } }",
    );
    assert_eq!(a.greeting["limits"].as_object().unwrap().len(), 66);
    a.refused(InvalidParams, "hello", "protocol: scp/1, observe: true");
    a.refused(MethodNotFound, "nonsense", "");
}

#[test]
fn a_limit_that_is_unknown_or_cannot_be_lifted_is_refused_by_name() {
    let refusal = |json| skep_relay::limits(&json).unwrap_err();
    assert_eq!(
        refusal(json!({ "pairburst": 1 })),
        "unknown limit `pairburst`; did you mean `pairBurst`?"
    );
    assert_eq!(
        refusal(json!({ "waitMaxS": null })),
        "`waitMaxS` is a whole number up to 1000000000, not null"
    );
}

#[test]
fn hooks_and_observers_have_only_their_own_methods() {
    let sim = Sim::new();
    let a = sim.agent("a");
    let (hook, observer) = (a.hook(), sim.hello("observe: true").unwrap());
    has(&hook.greeting, "token: null, endpoint: { address: me/a }");
    has(&observer.greeting, "endpoint: null");
    for method in ["send", "inbox", "list", "nonsense"] {
        hook.refused(Unauthorized, method, "");
    }
    hook.refused(ScopeRefused, "rules", "");
    for method in ["send", "whoami", "rules", "holds"] {
        assert_eq!(
            observer.refused(Unauthorized, method, "").message,
            "this connection only observes"
        );
    }
    a.refused(Unauthorized, "peek_turn", "role: user, text: x");
    let onlooker = sim.hello(&format!("observe: true, lineage: [{}]", a.key())).unwrap();
    has(&onlooker.ok("rules", ""), "endpoint: me/a");
    has(&observer.ok("cloud_status", ""), "enabled: false");
}

#[test]
fn self_has_the_agents_powers_and_lineage_may_only_narrow() {
    let sim = Sim::new();
    let a = sim.agent("a");
    let (own, below) =
        (sim.hello(&format!("observe: true, self: [{}]", a.key())).unwrap(), a.tool());
    below.ok("rules_set", "out: ['*', ep:x]");
    below.ok("rules_set", "out: [ep:x]");
    for (method, params) in [
        ("rules_set", "scope: open"),
        ("rename", "handle: b"),
        ("leave", ""),
        ("peek_set", "level: 'on'"),
    ] {
        below.refused(ScopeRefused, method, params);
    }
    below.refused(Unauthorized, "wake", "via: channels");
    own.ok("rules_set", "scope: open");
    let named = format!("claim: {{ handle: a, lineage: [{0}] }}, self: [{0}]", a.key());
    sim.hello(&named).unwrap().ok("rename", "handle: b");
    a.close();
    has(&sim.view("b"), "presence: offline");
}

#[test]
fn the_thread_picks_among_the_endpoints_of_one_harness_instance() {
    let sim = Sim::new();
    for (name, thread) in [("one", "t1"), ("two", "t2"), ("bare", "null")] {
        sim.hooked(
            name,
            &format!("process: '{}', session: 'codex:{name}', harness_session: {thread}", key(7)),
        );
    }
    let picked = ["t2", "t9", "null"].map(|thread| {
        sim.hello(&format!("observe: true, self: ['{}'], harness_session: {thread}", key(7)))
            .unwrap()
            .address()
            .to_owned()
    });
    assert_eq!(picked, ["me/two", "me/bare", "me/one"]);
}

#[test]
fn a_client_below_an_agent_a_spawn_or_a_task_is_not_the_human() {
    let sim = Sim::new();
    let a = sim.agent("a");
    let below = |key: &str| Descent {
        ancestors: vec![Instance("pid:9:x".into()), Instance(key.into())],
        ..Descent::default()
    };
    let as_human = |descent| sim.connect_from(descent).hello("human: true, tty: true");
    let disguised = as_human(below(a.key().as_str().unwrap())).unwrap();
    assert_eq!(disguised.address(), "me/a");
    disguised.refused(Unauthorized, "holds", "");
    a.ok("grant", &format!("spawn: true, supervised: true, bind_process: '{}'", key(8)));
    assert_eq!(code(as_human(below(&key(8)))), Some(Unauthorized));
    assert_eq!(code(as_human(Descent { in_task: true, ..Descent::default() })), Some(Unauthorized));
    a.ok("leave", "");
    assert_eq!(code(as_human(below(a.key().as_str().unwrap()))), Some(Unauthorized));
    assert_eq!(as_human(below(&key(5))).unwrap().address(), "me/");
}

#[test]
fn the_human_without_a_terminal_is_unverified() {
    let sim = Sim::new();
    let (a, script) = (sim.agent("a"), sim.hello("human: true").unwrap());
    script.send("a", "hi");
    has(&a.mail()[0], "from: { address: me/, rel: 'human, no terminal', claims: { tty: false } }");
    for (method, params) in [
        ("grant", "under: a"),
        ("rules_set", "endpoint: a, scope: none"),
        ("group", "action: create, name: g"),
    ] {
        assert!(script.refused(ScopeRefused, method, params).message.starts_with("no terminal"));
    }
    a.ok("rules_set", "scope: none");
    assert_eq!(
        (script.reaches("a"), sim.human().reaches("a"), a.reaches("me/")),
        (false, true, true)
    );
}

#[test]
fn a_stopping_broker_ends_waits_and_refuses_requests() {
    let sim = Sim::new();
    let a = sim.agent("a");
    let waiting = a.start("inbox", "wait_s: 50");
    sim.event(Event::Stopping);
    has(&waiting.result(), "messages: []");
    assert_eq!(a.refused(Unauthorized, "whoami", "").message, "the relay broker is stopping");
}

#[test]
fn after_a_restart_agents_stay_present_for_a_minute_and_keep_their_mail() {
    let sim = Sim::on_disk();
    let [a, b] = sim.agents(["a", "b"]);
    a.ok("wake", "via: channels");
    b.send("a", "kept");
    sim.restart();
    sim.pass(60);
    has(&sim.view("a"), "presence: online, wake: channels");
    let back = sim.hello(&format!("resume: {}", a.greeting["token"])).unwrap();
    assert_eq!(back.texts(), ["kept"]);
    sim.pass(11);
    has(&sim.view("b"), "presence: offline");
    has(&sim.view("a"), "presence: online, wake: null");
}

#[test]
fn a_clock_that_is_set_back_holds_no_wait_up() {
    let sim = Sim::new();
    let waiting = sim.agent("a").start("inbox", "wait_s: 5");
    sim.jump(-3600);
    sim.pass(5);
    assert!(!waiting.waits());
}

#[test]
fn nothing_below_a_worker_or_a_session_that_left_passes_for_who_is_above_it() {
    let sim = Sim::new();
    let [lead, quitter] = sim.agents(["lead", "quitter"]);
    let supervisor = key(9);
    lead.ok(
        "grant",
        &format!("spawn: true, supervised: true, scope: parent, bind_process: '{supervisor}'"),
    );
    quitter.ok("leave", "");
    for lineage in [format!("['{supervisor}', {}]", lead.key()), format!("[{}]", quitter.key())] {
        for hello in [
            format!("human: true, lineage: {lineage}"),
            format!("observe: true, lineage: {lineage}"),
            format!("claim: {{ handle: free, exact: true, lineage: {lineage} }}"),
        ] {
            assert_eq!(code(sim.hello(&hello)), Some(Unauthorized), "{hello}");
        }
    }
}

#[test]
fn a_connection_that_never_says_hello_is_closed() {
    let sim = Sim::new();
    let (stranger, agent) = (sim.connect(), sim.agent("a"));
    stranger.refused(Unauthorized, "list", "");
    sim.pass(41);
    assert_eq!([stranger.is_closed(), agent.is_closed()], [true, false]);
}
