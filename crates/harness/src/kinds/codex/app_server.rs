//! One turn through `codex app-server`. `codex exec` has no way to ask for permission.

use serde_json::{Value, json};
use skep_models::Tokens;
use skep_protocol::value::as_text;

use super::read_call;
use crate::call::{CODEX_SHELL, Call};
use crate::dialogue::{Dialogue, fail, request, response, unknown_method};
use crate::harness::Asking;
use crate::{Action, Decision, Heard, PermissionRequest, SERVER, Transcript};

pub(super) const ASKING: Asking =
    Asking { adapt, dialogue: Dialogue { open, read, decide, is_server: true } };

const MORE_PERMISSIONS: &str = "item/permissions/requestApproval";

/// The app server takes only settings, so the flags of `exec` that stand for one are spelled as that.
fn adapt(words: Vec<String>) -> Result<Vec<String>, String> {
    let (mut adapted, mut rest) = (vec!["app-server".to_owned()], words.iter());
    while let Some(word) = rest.next() {
        let (flag, joined) =
            word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
        let mut value = || joined.or_else(|| rest.next().map(String::as_str)).unwrap_or_default();
        adapted.push(match flag {
            "exec" | "--json" | "--skip-git-repo-check" => continue,
            "-c" | "--config" => format!("--config={}", value()),
            "--enable" | "--disable" => format!("{flag}={}", value()),
            "-m" | "--model" => format!("--config=model={}", Value::from(value())),
            "-s" | "--sandbox" => format!("--config=sandbox_mode={}", value()),
            _ => return Err(format!("Codex cannot ask for permission with `{flag}`; it then takes only --model, --sandbox, --config, --enable and --disable")),
        });
    }
    Ok(adapted)
}

fn open(transcript: &mut Transcript) {
    let client = json!({ "name": SERVER, "version": env!("CARGO_PKG_VERSION") });
    transcript.send(request("initialize", json!({ "clientInfo": client })));
}

fn open_thread(transcript: &mut Transcript) {
    transcript.send(json!({ "method": "initialized" }));
    let folder = transcript.turn.folder.to_string_lossy();
    let mut params =
        json!({ "cwd": folder, "approvalPolicy": "on-request", "approvalsReviewer": "user" });
    let Some(thread) = transcript.session_id() else {
        return transcript.send(request("thread/start", params));
    };
    (params["threadId"], params["excludeTurns"]) = (thread.into(), true.into());
    transcript.send(request("thread/resume", params));
}

fn read(transcript: &mut Transcript, line: &Value) {
    match (line["method"].as_str(), line["id"].as_str()) {
        (Some(method), _) if line["id"].is_null() => {
            take_notice(transcript, method, &line["params"]);
        }
        (Some(method), _) => match action(transcript, method, &line["params"]) {
            Some(action) => {
                transcript
                    .hear(Heard::Request(PermissionRequest { action, message: line.clone() }));
            }
            None => transcript.send(unknown_method(&line["id"])),
        },
        _ if !line["error"].is_null() => fail(transcript, &line["error"]),
        (_, Some("initialize")) => open_thread(transcript),
        (_, Some("thread/start" | "thread/resume")) => {
            let thread = &line["result"]["thread"]["id"];
            transcript.session(thread);
            transcript.usage().raise_total(&as_text(thread), Tokens::default());
            let input = json!([{ "type": "text", "text": transcript.turn.prompt }]);
            transcript.send(request("turn/start", json!({ "threadId": thread, "input": input })));
        }
        _ => {}
    }
}

/// Tokens are read from the rollout of each thread that is named here.
fn take_notice(transcript: &mut Transcript, method: &str, params: &Value) {
    let (item, is_own) =
        (&params["item"], params["threadId"].as_str() == transcript.session_id().as_deref());
    for thread in item["receiverThreadIds"].as_array().into_iter().flatten() {
        transcript.usage().raise_total(&as_text(thread), Tokens::default());
    }
    match method {
        "item/completed" if is_own && item["type"] == "agentMessage" => {
            transcript.says(&item["text"]);
        }
        "item/started" | "item/completed" => read_call(transcript, item),
        "error" if params["willRetry"] == true => transcript.hear(Heard::Retrying),
        "turn/completed" if is_own => {
            let turn = &params["turn"];
            if turn["status"] == "completed" {
                transcript.completes();
            } else {
                transcript.is_limited = turn["error"]["codexErrorInfo"] == "usageLimitExceeded";
                transcript.fails(&[
                    &turn["error"]["message"],
                    &format!("its turn was {}", turn["status"]).into(),
                ]);
            }
            transcript.hang_up();
        }
        _ => {}
    }
}

fn action(transcript: &Transcript, method: &str, params: &Value) -> Option<Action> {
    let whole = |tool: &str| Action::Call { tool: tool.into(), input: params.clone() };
    Some(match method {
        "item/commandExecution/requestApproval" => {
            // It also asks so for a host, and for keys to type into a command that runs.
            let is_plain = params["networkApprovalContext"].is_null()
                && params.get("kind").is_none_or(|kind| kind == "command");
            let command = Call { tool: CODEX_SHELL.into(), input: params.clone() }
                .command()
                .filter(|_| is_plain);
            command.map_or_else(
                || whole(CODEX_SHELL),
                |command| Action::Run { command, folder: params["cwd"].as_str().map(Into::into) },
            )
        }
        "item/fileChange/requestApproval" => {
            let changes = transcript
                .open_call(&params["itemId"])
                .and_then(|call| call.input["changes"].as_array());
            let edits = changes.into_iter().flatten().map(|change| {
                let (path, diff) = (as_text(&change["path"]), as_text(&change["diff"]));
                let moved = change["kind"]["move_path"].as_str().unwrap_or(&path);
                match change["kind"]["type"].as_str() {
                    Some("add") => Action::edit(&path, "", &diff),
                    Some("delete") => Action::edit(&path, &diff, ""),
                    _ => Action::Edit {
                        diff: format!("--- {path}\n+++ {moved}\n{diff}\n"),
                        paths: vec![path.as_str().into(), moved.into()],
                    },
                }
            });
            edits
                .reduce(Action::and)
                .filter(|_| params["grantRoot"].is_null())
                .unwrap_or_else(|| whole("apply_patch"))
        }
        MORE_PERMISSIONS => whole("request_permissions"),
        _ => return None,
    })
}

fn decide(PermissionRequest { message, .. }: &PermissionRequest, decision: &Decision) -> Value {
    let result = match (message["method"] == MORE_PERMISSIONS, decision) {
        (true, Decision::Allow(_)) => {
            json!({ "permissions": message["params"]["permissions"], "scope": "turn" })
        }
        (true, Decision::Deny(_)) => json!({ "permissions": {} }),
        (false, Decision::Allow(_)) => json!({ "decision": "accept" }),
        (false, Decision::Deny(_)) => json!({ "decision": "decline" }),
    };
    response(&message["id"], result)
}
