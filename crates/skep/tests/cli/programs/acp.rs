//! The same, over the Agent Client Protocol: each harness's own mode, or else its adapter.

use serde_json::json;

use super::{permissions, resuming};

fn command(harness: &'static str) -> Vec<&'static str> {
    match harness {
        "claude" => vec!["claude-agent-acp"],
        "codex" => vec!["codex-acp"],
        _ => skep_protocol::acp_command(harness).expect("it speaks ACP").into(),
    }
}

pub(super) fn over_acp_a_rule_or_a_person_decides_each_request(harness: &'static str) {
    permissions::decides_each_request(harness, &[&["--acp", "--"], &command(harness)[..]].concat());
}

pub(super) fn over_acp_a_conversation_goes_on_or_is_replaced(harness: &'static str) {
    resuming::goes_on(harness, json!({ "acp": command(harness) }));
    resuming::is_replaced(harness, json!({ "acp": command(harness) }));
}

pub(super) fn over_acp_a_task_arrives_as_text(harness: &'static str) {
    let lab = super::Lab::new(&[harness]);
    let task = format!("/deploy {}", super::text::bait(&lab, harness));
    lab.by("bob", &[&["spawn", "--acp", "--"], &command(harness)[..], &[&task]].concat()).expect(0);
    let turn = lab.model(harness).next().has(&["/deploy", "inside.txt"]);
    assert!(
        !turn.body.to_string().contains(super::text::SECRET),
        "a file was sent:\n{}",
        turn.text
    );
    turn.says("Done");
    crate::kit::assert_has(lab.await_mail("bob"), &["(exit 0)", "Done"]);
}
