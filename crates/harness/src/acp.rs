//! The client's side of the Agent Client Protocol, version 1, for one turn of one session.
//!
//! skep offers no files and no terminal of its own, so the agent uses its usual tools.

use serde_json::{Value, json};
use skep_models::Tokens;
use skep_protocol::AgentEvent;
use skep_protocol::value::as_text;

use crate::call::{CODEX_SHELL, Call};
use crate::dialogue::{Dialogue, fail, request, response, unknown_method};
use crate::transcript::CallEnd;
use crate::usage::{tokens, with_cache};
use crate::{Action, Decision, Heard, PermissionRequest, SERVER, Transcript};

pub(crate) static ACP: Dialogue = Dialogue { open, read, decide, is_server: true };

const VERSION: u64 = 1;
const NOT_LOGGED_IN: i64 = -32000;
/// Agents name their own modes. Some start in one where a model decides what is allowed.
const ASKING_MODES: [&str; 2] = ["default", "read-only"];
const EDITING_MODES: [&str; 4] = ["acceptEdits", "autoEdit", "auto-edit", "workspace-write"];
const FOLDER_FIELDS: [&str; 4] = ["cwd", "workdir", "directory", "dir_path"];

fn open(transcript: &mut Transcript) {
    let client = json!({ "name": SERVER, "version": env!("CARGO_PKG_VERSION") });
    let hello =
        json!({ "protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client });
    transcript.send(request("initialize", hello));
}

fn read(transcript: &mut Transcript, line: &Value) {
    let (result, error) = (&line["result"], line.get("error").filter(|error| !error.is_null()));
    match (line["method"].as_str(), line["id"].as_str(), error) {
        (Some("session/update"), ..) => take_update(transcript, &line["params"]["update"]),
        (Some("session/request_permission"), ..) => take_request(transcript, line),
        (Some(_), ..) if line["id"].is_null() => {}
        (Some(_), ..) => transcript.send(unknown_method(&line["id"])),
        (_, Some("session/load" | "session/resume"), Some(error))
            if error["code"] != NOT_LOGGED_IN =>
        {
            transcript.lacks_session();
        }
        // Codex's adapter looks for a session only when it is first prompted.
        (_, _, Some(error))
            if as_text(&error["data"]["details"]).starts_with("thread not found") =>
        {
            transcript.lacks_session();
        }
        (_, _, Some(error)) => fail(transcript, error),
        (_, Some("initialize"), _) => open_session(transcript, result),
        (_, Some("session/new" | "session/load" | "session/resume"), _) => {
            choose_mode(transcript, result);
        }
        (_, Some("session/set_mode"), _) => prompt(transcript),
        (_, Some("session/prompt"), _) => end_turn(transcript, result),
        _ => {}
    }
}

fn open_session(transcript: &mut Transcript, agent: &Value) {
    if agent["protocolVersion"] != VERSION {
        let why = format!(
            "it speaks version {} of ACP, and skep version {VERSION}",
            agent["protocolVersion"]
        );
        return fail(transcript, &json!({ "message": why }));
    }
    let can = &agent["agentCapabilities"];
    let mut params = json!({ "cwd": transcript.turn.folder.to_string_lossy(), "mcpServers": [transcript.turn.tools] });
    let method = match transcript.session_id() {
        None => "session/new",
        Some(id) => {
            params["sessionId"] = id.into();
            match (can["sessionCapabilities"]["resume"].is_object(), can["loadSession"] == true) {
                (true, _) => "session/resume",
                (_, true) => "session/load",
                _ => return transcript.lacks_session(),
            }
        }
    };
    transcript.send(request(method, params));
}

fn choose_mode(transcript: &mut Transcript, session: &Value) {
    transcript.session(&session["sessionId"]);
    let offered = Vec::from_iter(
        session["modes"]["availableModes"].as_array().into_iter().flatten().map(|mode| &mode["id"]),
    );
    let editing = EDITING_MODES.iter().filter(|_| transcript.turn.may_edit);
    match editing.chain(&ASKING_MODES).find(|mode| offered.iter().any(|id| id == *mode)) {
        Some(mode) if session["modes"]["currentModeId"] != *mode => {
            transcript.send(request(
                "session/set_mode",
                json!({ "sessionId": transcript.session_id(), "modeId": mode }),
            ));
        }
        None if !offered.is_empty() => {
            let words = format!(
                "skep knows none of its modes, so it stays in {}, where it may not ask.",
                session["modes"]["currentModeId"]
            );
            transcript.hear(Heard::Event(AgentEvent::Noted(words)));
            prompt(transcript);
        }
        _ => prompt(transcript),
    }
}

fn prompt(transcript: &mut Transcript) {
    transcript.turn.is_prompted = true;
    let prompt = json!([{ "type": "text", "text": transcript.turn.prompt }]);
    transcript.send(request(
        "session/prompt",
        json!({ "sessionId": transcript.session_id(), "prompt": prompt }),
    ));
}

/// Some agents count the cache and thoughts within the input and the output, and some apart. The total tells which.
fn spent(usage: &Value) -> Tokens {
    let count = |name: &str| tokens(&[&usage[name]], &[]).input;
    let (plain, thoughts, total) = (
        count("inputTokens") + count("outputTokens"),
        count("thoughtTokens"),
        count("totalTokens"),
    );
    let cache = count("cachedReadTokens") + count("cachedWriteTokens");
    let are_apart = total == plain + thoughts || total == plain + cache + thoughts;
    let output = count("outputTokens") + if are_apart { thoughts } else { 0 };
    let all = Tokens {
        input: count("inputTokens").max(total.saturating_sub(output)),
        output,
        ..Tokens::default()
    };
    with_cache(all, &usage["cachedReadTokens"], &usage["cachedWriteTokens"])
}

fn end_turn(transcript: &mut Transcript, result: &Value) {
    transcript.usage().add(spent(&result["usage"]));
    // Two agents give a provider's refusal as their own words, and end the turn as if all were well.
    let said = Value::from(transcript.last_message());
    let is_copilots_error = transcript.turn.vendor == Some("copilot")
        && transcript.last_message().starts_with("Error: ");
    match &result["stopReason"] {
        _ if transcript.turn.has_failed || is_copilots_error => transcript.fails(&[&said]),
        reason if reason == "end_turn" => transcript.completes(),
        reason => transcript.fails(&[&format!("its turn ended with {reason}").into()]),
    }
    transcript.hang_up();
}

fn take_update(transcript: &mut Transcript, update: &Value) {
    match update["sessionUpdate"].as_str().unwrap_or_default() {
        // A session that is loaded first plays its past again.
        _ if !transcript.turn.is_prompted => {}
        "agent_message_chunk" => {
            if let Some(id) = update["messageId"].as_str()
                && transcript.turn.message.replace(id.into()).is_none_or(|last| last != id)
            {
                transcript.continues();
            }
            transcript.goes_on(&update["content"]["text"]);
            // Qwen Code has its counts only here.
            if let Some(usage) = update.pointer("/_meta/usage") {
                let call = uuid::Uuid::new_v4().to_string();
                transcript.usage().note_call(&call.into(), spent(usage));
            }
        }
        "tool_call" | "tool_call_update" => {
            let call = merge(transcript, update);
            let id = &call["toolCallId"];
            let has_ended = matches!(call["status"].as_str(), Some("completed" | "failed"));
            if has_ended
                || call["rawInput"]
                    .as_object()
                    .is_some_and(|input| input.keys().any(|name| name != "cwd"))
            {
                show(transcript, &call);
            }
            if has_ended {
                let has_content =
                    call["content"][0]["type"] == "content" && !call["rawOutput"].is_string();
                let output = if has_content { &call["content"] } else { &call["rawOutput"] };
                transcript.returns(id, output, CallEnd::of(call["status"] == "failed", false));
                transcript.turn.calls.remove(&as_text(id));
            }
        }
        "session_info_update"
            if update["_meta"]["codex"]["threadStatus"]["type"] == "systemError" =>
        {
            transcript.continues();
            transcript.turn.has_failed = true;
        }
        "usage_update" if update["cost"]["currency"] == "USD" => {
            transcript.usage().raise_dollars(&update["cost"]["amount"]);
        }
        _ => {}
    }
}

/// Adds the fields of an update to what is known of its call, and returns all of that.
fn merge(transcript: &mut Transcript, update: &Value) -> Value {
    let call = transcript.turn.calls.entry(as_text(&update["toolCallId"])).or_insert(json!({}));
    for (name, field) in
        update.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null())
    {
        call[name] = field.clone();
    }
    call.clone()
}

fn show(transcript: &mut Transcript, call: &Value) {
    let input = call.get("rawInput").cloned().unwrap_or_else(|| json!({ "title": call["title"] }));
    let is_named_by_kind = call["kind"].is_string() && call["kind"] != "other";
    let tool = call.get("name").unwrap_or(&call[if is_named_by_kind { "kind" } else { "title" }]);
    transcript.calls(&call["toolCallId"], tool, &input);
}

/// Whether a title is, as a whole, some agent's spelling of one of skep's own tools.
fn names_own_tool(title: &str) -> bool {
    let prefixed = ["mcp__skep__", "mcp.skep.", "skep_", "skep-", "skep/"]
        .iter()
        .find_map(|prefix| title.strip_prefix(prefix));
    let tool = prefixed.or(title.strip_suffix(" (skep MCP Server)")).unwrap_or_default();
    let families = ["relay_", "context_", "memory_", "run_", "lease", "ask_user"];
    families.iter().any(|family| tool.starts_with(family))
        && tool.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}

/// Whether a command and a folder say all that a call would do. An unknown agent's other fields may add to it.
fn is_only_a_command(input: &Value, vendor: Option<&str>) -> bool {
    let is_harmless = |name: &str| {
        FOLDER_FIELDS.contains(&name) || ["command", "description", "timeout"].contains(&name)
    };
    let mut names = input.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    input["dangerouslyDisableSandbox"] != true && (vendor.is_some() || names.all(is_harmless))
}

fn take_request(transcript: &mut Transcript, line: &Value) {
    let call = merge(transcript, &line["params"]["toolCall"]);
    show(transcript, &call);
    let (input, title, vendor) =
        (&call["rawInput"], as_text(&call["title"]), transcript.turn.vendor);
    let tool = if vendor == Some("codex") { CODEX_SHELL } else { "" };
    // Gemini CLI gives the command only as the title. Others have their model's description there.
    let command = Call { tool: tool.into(), input: input.clone() }
        .command()
        .or((vendor == Some("gemini")).then(|| title.clone()));
    let blocks = call["content"].as_array().into_iter().flatten();
    let edits = blocks.filter(|block| block["type"] == "diff").map(|diff| {
        let text = |name: &str| diff[name].as_str().unwrap_or_default();
        Action::edit(text("path"), text("oldText"), text("newText"))
    });
    let action = match (call["kind"].as_str(), command, edits.reduce(Action::and)) {
        (Some("execute"), Some(command), _) if is_only_a_command(input, vendor) => {
            let folder = FOLDER_FIELDS.iter().find_map(|name| input[name].as_str());
            Action::Run { command, folder: folder.map(Into::into) }
        }
        (_, _, Some(edit)) => edit,
        (Some("edit"), ..)
            if let Some((path, diff)) = input["fileName"].as_str().zip(input["diff"].as_str()) =>
        {
            Action::Edit { paths: vec![path.into()], diff: diff.into() }
        }
        (kind, ..) => {
            // The title of a built-in tool may be the model's words, so it must not pass for a tool's name.
            let title = match kind.filter(|kind| *kind != "other" && vendor != Some("codex")) {
                Some(kind) => format!("its {kind} tool ({title})"),
                None => title,
            };
            Action::Call {
                tool: call["name"].as_str().map_or(title, Into::into),
                input: input.clone(),
            }
        }
    };
    let is_own = matches!(&action, Action::Call { tool, .. } if names_own_tool(tool));
    let request = PermissionRequest { action, message: line.clone() };
    if is_own {
        transcript.decide(&request, &Decision::Allow(None));
    } else {
        transcript.hear(Heard::Request(request));
    }
}

/// A choice that the agent would remember is never made: it could write that to its user's settings.
fn decide(request: &PermissionRequest, decision: &Decision) -> Value {
    let kind = if matches!(decision, Decision::Allow(_)) { "allow_once" } else { "reject_once" };
    let mut options = request.message["params"]["options"].as_array().into_iter().flatten();
    let outcome = match options.find(|option| option["kind"] == kind) {
        Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
        None => json!({ "outcome": "cancelled" }),
    };
    response(&request.message["id"], json!({ "outcome": outcome }))
}
