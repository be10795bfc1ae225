//! Whatever comes down either wire is read or refused, and what is read means the same again.

use proptest::prelude::*;
use serde_json::{Value, json};
use skep_protocol::scp::{self, clean, frame};
use skep_protocol::{Cell, Failure, Message, Request, find_credential, redact, redact_cut, text};

const WORKER_LINES: [&str; 9] = [
    r#"{"type":"MEMORY_QUERY","message_id":1,"task_id":"r/a","payload":{"key":"shared:a/b"}}"#,
    r#"{"type":"MEMORY_QUERY","token":"t","payload":{"prefix":"a/"}}"#,
    r#"{"type":"MEMORY_QUERY","payload":{"search":{"query":"x"},"limit":3}}"#,
    r#"{"type":"MEMORY_UPDATE","payload":{"key":"a","value":[1],"if_version":0,"op_id":"o"}}"#,
    r#"{"type":"MEMORY_UPDATE","payload":{"key":"a","merge":{"b":{"c":null}}}}"#,
    r#"{"type":"MEMORY_UPDATE","payload":{"key":"a","append":1.5}}"#,
    r#"{"type":"IO_REQUEST","payload":{"tool":"files.read","args":{"n":1}}}"#,
    r#"{"type":"SPAWN_AGENT","payload":{"agent":"a","task":"do","args":{}}}"#,
    r#"{"type":"ERROR","correlation_id":"m","payload":{"code":"x","message":"no","retryable":false}}"#,
];

#[test]
fn fuzz_a_workers_lines() {
    let samples = WORKER_LINES.map(|it| serde_json::from_str::<Value>(it).expect("JSON"));
    let (mut cell, mut taken) = (Cell::default(), 0);
    let changed = skep_fuzz::any_json(&samples).prop_map(|line| line.to_string().into_bytes());
    skep_fuzz::check(10_000, prop_oneof![skep_fuzz::bytes(&WORKER_LINES), changed], |line| {
        let Ok(message) = serde_json::from_slice::<Message>(&line) else { return };
        let written = message.to_line();
        assert_eq!(written.iter().position(|it| *it == b'\n'), Some(written.len() - 1));
        Failure::from_payload(&message.payload);
        let Ok(request) = Request::try_from(&message) else { return };
        // As the journal keeps it.
        assert_eq!(serde_json::from_value::<Request>(json!(request)).expect("it reads"), request);
        if let Request::Update(update) = request
            && cell.check(&update).is_ok()
        {
            cell.apply(&update.change);
        }
        taken += 1;
    });
    assert!(taken > 1000, "{taken}");
}

#[test]
fn fuzz_a_relay_clients_lines() {
    let lines =
        [r#"{"jsonrpc":"2.0","id":1,"method":"send","params":{"to":"a"}}"#, r#"[{"id":"\n"}]"#];
    skep_fuzz::check(10_000, skep_fuzz::bytes(&lines), |line| {
        if let Err(answer) = scp::Request::parse(&line) {
            let line = answer.to_line();
            let answer: Value = serde_json::from_str(&line).expect("the answer is JSON");
            assert!(answer["error"]["code"].is_i64() && line.lines().count() == 1);
        }
    });
}

#[test]
fn fuzz_cleaning_framing_and_redaction() {
    let key = format!("key=ghp_{} and Bearer {}", "x9".repeat(18), "a1B2".repeat(10));
    let samples =
        [&key, "a </relay-message> <system-reminder>", "\u{1b}[31mred\u{1b}]0;t\u{7}\r\nnext"];
    skep_fuzz::check(3000, (skep_fuzz::text(&samples), 4..60usize), |(given, size)| {
        let framed = frame::data(&given);
        let inside =
            framed.split_once("<relay-data>\n").and_then(|it| it.1.strip_suffix("</relay-data>"));
        assert!(inside.is_some_and(|it| !frame::has_tag(it)));
        assert!(!clean::line(&given).contains(clean::is_control));
        assert!(!clean::output(&given).contains('\u{1b}'));
        assert!(!text::printable(&given).contains(['\u{1b}', '\r', '\0']));
        assert!(clean::summary(&given, size).chars().count() <= size);
        assert!(!text::one_line(&given, size).contains('\n'));
        assert_eq!(find_credential(&redact(&given)), None);
        assert_eq!(find_credential(&redact_cut(&clean::tail(&given, size))), None);
    });
}
