//! Claude Code.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skep_models::Tokens;
use skep_relay_client::variable;

use crate::finding::Finding;
use crate::harness::{Headless, Hooks, Point, WAIT, Wake, WakeMethod};
use crate::install::{Entry, LaunchSettings, Part, Site};
use crate::usage::{sum, tokens, with_cache};
use crate::{Harness, SERVER, Transcript, settings};

/// A waiter is ended after its timeout, and a timer holds at most 24 days.
const WAITER_SECONDS: u64 = 21 * 86_400;

pub(super) static CLAUDE: Harness = Harness {
    name: "claude",
    title: "Claude Code",
    home_variable: ("CLAUDE_CONFIG_DIR", ""),
    usual_home: ".claude",
    own_variables: &["ANTHROPIC_", "CLAUDE_", "AWS_", "CLOUD_ML_", "DISABLE_"],
    session_variables: &[
        "CLAUDECODE",
        "CLAUDE_PID",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_MESSAGING_SOCKET",
        "CLAUDE_CODE_MESSAGING_TOKEN",
    ],
    thread_variable: None,
    project_settings: &[
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".claude/agents",
        ".claude/commands",
        ".claude/skills",
        ".mcp.json",
    ],
    reloaded_settings: &[".claude/settings.json", ".claude/settings.local.json"],
    long_bytes: 24_000,
    after_install: None,
    hooks: Hooks {
        events: &[
            ("SessionStart", Point::Start),
            ("UserPromptSubmit", Point::Prompt),
            // PostToolUse misses the calls that fail.
            ("PostToolBatch", Point::Tool),
            ("Stop", Point::Stop),
            ("SubagentStop", Point::SubagentStop),
            ("SessionEnd", Point::End),
        ],
        nests: true,
        stop_cap: Some(8),
        editors: &["Edit", "MultiEdit", "Write", "NotebookEdit"],
        unmarked_delegate: None,
    },
    wake: Some(Wake {
        via: "claude-rewake",
        // Without a person, it runs a waiter in the foreground, and would hang on it.
        reaches: |_| variable("CLAUDE_CODE_SESSION_ATTENDED").is_some_and(|flag| flag == "1"),
        method: WakeMethod::ExitCode,
    }),
    headless: Headless {
        signs: &["-p", "--print"],
        words: &[
            "-p",
            "--verbose",
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
        ],
        format_flags: &["--input-format", "--output-format"],
        edits: &["--permission-mode", "acceptEdits"],
        careful: &["--permission-mode", "default"],
        plain: &["--tools=", "--strict-mcp-config", "--no-session-persistence"],
        resume: "--resume",
        write,
        read,
        record: None,
    },
    parts,
    loan,
    examine,
};

fn settings(site: &Site) -> Vec<Entry> {
    let waiter = json!({
        "type": "command", "command": site.command(WAIT), "timeout": WAITER_SECONDS,
        "asyncRewake": true,
    });
    let mut entries = site.hooks(|point, mut group| {
        if let (Point::Start | Point::Stop, Some(hooks)) = (point, group["hooks"].as_array_mut()) {
            hooks.push(waiter.clone());
        }
        group
    });
    entries.push(Entry::item(&["permissions", "allow"], format!("mcp__{SERVER}").into()));
    entries
}

fn server(site: &Site) -> Vec<Entry> {
    vec![site.server("mcpServers", json!({ "alwaysLoad": true }))]
}

fn parts(site: &Site) -> Vec<Part> {
    let state = match variable(CLAUDE.home_variable()) {
        Some(_) => site.home.join(".claude.json"),
        None => site.home.with_file_name(".claude.json"),
    };
    vec![
        Part::json(site.home.join("settings.json"), settings(site)),
        Part::json(state, server(site)),
    ]
}

fn loan(site: &Site, _: &Path) -> LaunchSettings {
    let args = vec![
        format!("--settings={}", Entry::document(&settings(site))),
        format!("--mcp-config={}", Entry::document(&server(site))),
    ];
    LaunchSettings { args, ..LaunchSettings::default() }
}

fn examine(site: &Site) -> Vec<Finding> {
    let files = [
        site.home.join("settings.json"),
        ".claude/settings.json".into(),
        ".claude/settings.local.json".into(),
    ];
    let is_on = |pointer| {
        files.iter().any(|file| settings::read(file).pointer(pointer) == Some(&true.into()))
    };
    let sandbox = (is_on("/sandbox/enabled") && !is_on("/sandbox/network/allowAllUnixSockets"))
        .then(|| {
            Finding::limit(
                "its sandbox keeps `skep` commands from the relay, so its agents use the MCP tools",
            )
        });
    let denies = |file: &&PathBuf| {
        let rules = settings::read(file)["permissions"]["deny"].clone();
        let all = ["mcp__*", "mcp__skep", "mcp__skep__*"];
        rules.as_array().into_iter().flatten().any(|rule| all.iter().any(|known| rule == known))
    };
    let denied =
        files.iter().filter(denies).map(|file| settings::hides_tools("permissions.deny", file));
    let off = files.iter().filter_map(|file| settings::switch(file, "/disableAllHooks", true));
    off.chain(denied).chain(sandbox).collect()
}

/// In a message that a client composed, it reads no `@file` and runs no `/command`.
fn write(text: &str, _: &str, _: &Path) -> String {
    let message = json!({ "role": "user", "content": text });
    format!("{}\n", json!({ "type": "user", "client_composed": true, "message": message }))
}

/// Its `input_tokens` are only those that were neither read from the cache nor written to it.
fn spent(usage: &Value) -> Tokens {
    let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let all = tokens(&input.map(|name| &usage[name]), &[&usage["output_tokens"]]);
    with_cache(all, &usage[input[1]], &usage[input[2]])
}

fn spent_by_model(usage: &Value) -> Tokens {
    let input = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
    let all = tokens(&input.map(|name| &usage[name]), &[&usage["outputTokens"]]);
    with_cache(all, &usage[input[1]], &usage[input[2]])
}

fn read(transcript: &mut Transcript, line: &Value) {
    let message = &line["message"];
    if line["type"] == "assistant" {
        transcript.usage().note_call(&message["id"], spent(&message["usage"]));
    } else if line["type"] == "result" {
        // `usage` leaves out subagents, and `modelUsage` takes in a resumed session's earlier runs.
        let (usage, models) =
            (transcript.usage(), line["model_usage_since_last_result"].as_object());
        usage.add(models.map_or_else(
            || spent(&line["usage"]),
            |models| sum(models.values().map(spent_by_model)),
        ));
        let costs =
            models.map(|models| Vec::from_iter(models.values().map(|model| &model["costUSD"])));
        for usd in costs.unwrap_or(vec![&line["total_cost_usd"]]) {
            usage.add_dollars(usd);
        }
    }
    read_result(transcript, line);
}

/// Qwen Code prints the same, but counts its tokens in another way.
pub(super) fn read_result(transcript: &mut Transcript, line: &Value) {
    transcript.session(&line["session_id"]);
    if line["type"] != "result" {
        return;
    }
    let other_than = |name: &str, good: &str| line.get(name).filter(|value| *value != good);
    let ending = other_than("subtype", "success").or(other_than("terminal_reason", "completed"));
    let ending = json!(ending.map(|ending| format!("its turn ended with {ending}")));
    transcript.continues();
    if line["is_error"] == true {
        transcript.fails(&[
            &line["errors"][0],
            &line["error"]["message"],
            &line["result"],
            &ending,
        ]);
    } else if ending.is_string() {
        transcript.says(&line["result"]);
        transcript.fails(&[&ending]);
    } else {
        transcript.says(&line["result"]);
        transcript.completes();
    }
    for denial in line["permission_denials"].as_array().into_iter().flatten() {
        transcript.denied(&denial["tool_name"], &denial["tool_input"]);
    }
}
