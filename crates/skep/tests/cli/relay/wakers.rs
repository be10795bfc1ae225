//! Waking a hibernated agent.

use serde_json::{Value, json};

use super::Relay;
use crate::kit::{assert_has, eventually};

#[test]
fn mail_for_a_hibernated_agent_runs_its_waker_without_the_body() {
    let relay = Relay::new();
    relay.write("wakers.json", r#"{ "box": ["sh", "-c", "env > environment; cat > request"] }"#);
    let _broker = relay.serve(&["--wakers", "wakers.json"]);
    let sleep = json!({ "wake": "box", "ref": "vm-7" });
    relay.connect("bob").unwrap().call_by_name::<Value>("hibernate", &sleep).unwrap();
    let sent = relay.by("ann", &["send", "bob", "for bob alone"]).expect(0).stdout;
    assert_has(sent, &["me/bob is hibernated, and is being woken"]);
    let woken = eventually("the waker to end", || {
        let log = relay.at_terminal(&["log", "--json"]).expect(0).json();
        log["rows"].as_array()?.iter().find(|row| row["event"] == "wake").cloned()
    });
    assert_eq!(woken["detail"]["ok"], true);
    let mail = &relay.by("bob", &["inbox", "--json"]).expect(0).json()["messages"][0];
    let message = json!({
        "id": mail["id"], "from": "me/ann", "kind": "message", "thread": mail["thread"],
        "created_at": mail["created_at"],
    });
    assert_eq!(
        serde_json::from_str::<Value>(&relay.lines("request").concat()).unwrap(),
        json!({
            "address": "me/bob", "handle": "bob", "provider": "box", "ref": "vm-7", "machine": null,
            "message": message, "unread": 1,
        })
    );
    assert!(!relay.lines("environment").concat().contains("for bob alone"));
}
