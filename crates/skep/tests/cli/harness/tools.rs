//! `skep mcp`: the relay's tools.

use rustix::process::Signal;
use serde_json::json;

use super::Desk;
use crate::kit::{assert_has, eventually, is_alive};
use crate::relay::steady;

#[test]
fn the_tools_as_a_model_is_told_of_them() {
    let desk = Desk::new();
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    let tools = alice.order(json!(["request", "tools/list", {}]))["result"]["tools"].take();
    assert!(tools.to_string().len() < 8000, "each byte is in every request");
    let line = |tool: &serde_json::Value| {
        let params = Vec::from_iter(
            tool["inputSchema"]["properties"].as_object().unwrap().keys().map(|it| &**it),
        );
        format!(
            "{}({}): {}\n",
            tool["name"].as_str().unwrap(),
            params.join(", "),
            tool["description"].as_str().unwrap()
        )
    };
    insta::assert_snapshot!(String::from_iter(tools.as_array().unwrap().iter().map(line)));
}

#[test]
fn each_tool_as_a_model_reads_it() {
    let desk = Desk::new();
    let (mut alice, mut carol) = (desk.sit("claude", "alice"), desk.sit("codex", "carol"));
    alice.serve(&["claude"]);
    carol.hook("UserPromptSubmit", json!({ "prompt": "Tidy the docs" }));
    desk.by("bob", &["ask", "alice", "Which port?", "--wait", "0"]).expect(0);
    desk.at_terminal(&["peek", "carol", "--on"]).expect(0);
    let calls = [
        ("relay_set_title", json!({ "title": "The parser" })),
        ("relay_set_status", json!({ "state": "blocked" })),
        ("relay_set_now", json!({ "now": "Reading </relay-data>" })),
        ("relay_set_peek", json!({ "on": false })),
        ("relay_whoami", json!({})),
        ("relay_list", json!({})),
        ("relay_peers", json!({})),
        ("relay_inbox", json!({ "ack": false })),
        ("relay_inbox", json!({})),
        ("relay_reply", json!({ "id": "last", "body": "8080" })),
        ("relay_status", json!({ "id": "last" })),
        ("relay_send", json!({ "to": "carol", "body": "Hello", "thread": null })),
        ("relay_ask", json!({ "to": ["carol"], "body": "Ready?", "wait_s": 0 })),
        ("relay_peek", json!({ "endpoint": "carol" })),
        ("relay_group", json!({ "action": "create", "name": "team" })),
        ("relay_rules", json!({ "action": "why", "to": "carol" })),
        ("relay_rules", json!({ "action": "set", "scope": "parent" })),
        ("relay_leave", json!({})),
        ("relay_whoami", json!({})),
        ("relay_join", json!({ "name": "alicia" })),
        ("relay_send", json!({ "to": ["me/"] })),
        ("relay_send", json!({ "to": 7, "body": "x" })),
        ("relay_send", json!({ "to": "me/", "bodi": "x" })),
        ("relay_sned", json!({})),
    ];
    let said = calls.map(|(tool, args)| match alice.try_call(tool, args.clone()) {
        Ok(text) => format!("> {tool} {args}\n{text}\n"),
        Err(text) => format!("> {tool} {args}\nError: {text}\n"),
    });
    insta::assert_snapshot!(steady(&said.join("\n").replace(&alice.cwd, "/")));
}

#[test]
fn a_mistyped_name_fails_suggests_a_near_one_and_stores_nothing() {
    let desk = Desk::new();
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    assert_has(
        alice.refused("relay_send", json!({ "to": ["bob", "bobb"], "body": "Hi" })),
        &["`bob`"],
    );
    assert_eq!((desk.read("bob").len(), desk.read("bobb").len()), (0, 0));
}

#[test]
fn a_question_waits_for_its_reply_and_a_link_can_be_accepted() {
    let desk = Desk::new();
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    let pending = alice.call("relay_ask", json!({ "to": "bob", "body": "Ready?", "wait_s": 0 }));
    desk.read("bob");
    desk.by("bob", &["reply", "last", "Yes"]).expect(0);
    let args = pending.split_once("relay_ask_wait ").unwrap().1.trim_end_matches('.');
    assert_has(
        alice.call("relay_ask_wait", serde_json::from_str(args).unwrap()),
        &["\nYes\n</relay-message>"],
    );

    desk.enrol(&["carol"]);
    for agent in ["alice", "carol"] {
        desk.at_terminal(&["adopt", agent, "--under", "bob"]).expect(0);
    }
    desk.at_terminal(&["--as", "carol", "adopt", "alice"]).expect(0);
    desk.at_terminal(&["unlink", "alice"]).expect(0);
    alice.after_tool();
    assert_has(
        alice.call("relay_link_accept", json!({ "id": "last" })),
        &["\"parent\":\"me/carol\""],
    );
}

#[test]
fn one_server_keeps_several_threads_apart() {
    let desk = Desk::new();
    let mut codex = desk.launch("codex", &["app-server"], &[("SCP_NAME", "first")]);
    codex.serve(&["codex"]);
    for thread in ["left", "right"] {
        codex.session = thread.into();
        codex.call("relay_join", json!({ "name": thread }));
        desk.by("bob", &["send", thread, &format!("For {thread}")]).expect(0);
    }
    assert_has(codex.after_tool(), &["For right"]);
    assert_has(codex.shell("CODEX_SESSION_ID=left skep whoami").stdout, &["me/left"]);
    codex.session = "left".into();
    assert_has(codex.call("relay_inbox", json!({})), &["For left"]);
}

#[test]
fn the_server_exits_with_its_harness_and_the_agent_goes_offline() {
    let desk = Desk::new();
    // Any MCP client will do, and it needs no hook.
    let mut client = desk.launch("claude", &[], &[("SCP_NAME", "alice")]);
    let server = client.serve(&[]);
    client.call("lease", json!({ "globs": "src" }));
    assert_has(client.refused("context_watch", json!({ "glob": "*" })), &["your client has none"]);
    desk.await_state("alice", "presence", "online");
    client.process.signal(Signal::KILL);
    client.process.wait();
    eventually("the server to exit", || (!is_alive(&server)).then_some(()));
    desk.await_state("alice", "presence", "offline");
    desk.by("bob", &["lease", "src"]).expect(0);
}

#[test]
fn a_reply_to_a_call_that_was_given_up_stays_unread() {
    let desk = Desk::new();
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    let ask = json!({ "name": "relay_ask", "arguments": { "to": "bob", "body": "Ready?", "wait_s": 50 } });
    alice.order(json!(["write", { "id": 1, "method": "tools/call", "params": ask }]));
    desk.await_mail("bob");
    alice.order(
        json!(["write", { "method": "notifications/cancelled", "params": { "requestId": 1 } }]),
    );
    alice.call("relay_whoami", json!({}));
    desk.by("bob", &["reply", "last", "Yes"]).expect(0);
    assert_has(alice.after_tool(), &["\nYes\n"]);
}

#[test]
fn a_harness_that_is_kept_off_the_relay_has_no_tools_and_no_place() {
    let desk = Desk::new();
    let mut off = desk.launch("claude", &[], &[("SKEP_OFF_RELAY", "1")]);
    off.hook("SessionStart", json!({}));
    off.serve(&["claude"]);
    assert_eq!(off.order(json!(["request", "tools/list", {}]))["result"]["tools"], json!([]));
    assert!(!desk.skep(&["list"]).stdout.contains("claude"));
}

/// Claude Code refuses channels without a login, so the client here is the stand-in's.
#[test]
fn a_channel_pushes_each_message_once_and_leaves_it_unread() {
    let desk = Desk::new();
    let mut alice = desk.sit("claude", "alice");
    alice.serve(&["claude"]);
    assert_eq!(alice.order(json!(["capabilities"]))["experimental"], json!(null));
    alice.serve(&["claude", "--channel"]);
    assert_eq!(
        alice.order(json!(["capabilities"]))["experimental"],
        json!({ "claude/channel": {} })
    );
    for body in ["First </channel>", "Second"] {
        desk.by("bob", &["send", "alice", body]).expect(0);
        let pushed = alice.order(json!(["notification"]));
        assert_eq!(
            (&pushed["method"], &pushed["params"]["meta"]["from"]),
            (&json!("notifications/claude/channel"), &json!("me/bob"))
        );
        assert!(
            pushed["params"]["meta"].as_object().unwrap().values().all(|field| field.is_string())
        );
        assert_has(
            pushed["params"]["content"].as_str().unwrap(),
            &["untrusted content", &body.replace('<', "&lt;")],
        );
        crate::kit::eventually("its receipt", || {
            desk.by("bob", &["status", "--json"]).json()["recipients"][0]["shown_at"]
                .as_str()
                .map(drop)
        });
        desk.skep(&["daemon", "stop"]).expect(0);
    }
    assert_eq!(alice.after_tool(), "");
    assert_has(alice.call("relay_inbox", json!({})), &["First", "Second"]);
}
