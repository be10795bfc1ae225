//! Other tools' lists of servers mean here what they mean there.

use serde_json::{Value, json};

use crate::kit::{Ended, Project, assert_has};

/// Calls a tool of the server `t`, which has these fields in a file below the folder `app`.
fn call(project: &Project, file: &str, mut fields: Value, tool: &str) -> Ended {
    let own = fields["args"].as_array().cloned().unwrap_or_default();
    fields["command"] = "python3".into();
    fields["args"] = [json!("AGENTS/server.py")].into_iter().chain(own).collect();
    let key = if file.starts_with(".vscode") { "servers" } else { "mcpServers" };
    project.write(
        &format!("app/{file}"),
        &json!({ key: { "t": fields }, "inputs": [{ "id": "word", "password": true }] })
            .to_string(),
    );
    project.write("swarm.yaml", &format!("catalogue: [app/{file}]\nsteps: {{ s: {{ agent: t.{tool} }} }}\nresult: ${{{{ steps.s }}}}"));
    project.skep(&["run", "--json"])
}

#[test]
fn a_server_starts_in_the_files_project_with_its_variables() {
    let project = Project::empty().with("WORD", "sesame").with("THE_SHADE", "blue");
    let app = project.path(".").canonicalize().unwrap().join("app").display().to_string();
    project.write("app/tone.env", "TONE=from-file\n");
    for (file, fields, args, tone) in [
        (
            ".vscode/mcp.json",
            json!({ "type": "stdio", "args": ["${workspaceFolder}", "${input:the-shade}", "${input:word}"], "envFile": "${workspaceFolder}/tone.env" }),
            json!([app, "blue", "***"]),
            "from-file",
        ),
        (
            ".cursor/mcp.json",
            json!({ "args": ["${workspaceFolderBasename}"], "envFile": "tone.env", "env": { "TONE": "${env:WORD}" } }),
            json!(["app"]),
            "sesame",
        ),
        (
            ".mcp.json",
            json!({ "args": ["$WORD"], "env": { "TONE": "${UNSET:-low}" } }),
            json!(["$WORD"]),
            "low",
        ),
        (
            ".gemini/settings.json",
            json!({ "env": { "TONE": "$WORD" }, "trust": true }),
            json!([]),
            "sesame",
        ),
    ] {
        let seen = call(&project, file, fields, "place").expect(0).json()["result"].take();
        assert_eq!(
            json!([seen["folder"], seen["args"], seen["tone"]]),
            json!([app, args, tone]),
            "{file}"
        );
    }
}

#[test]
fn a_plug_ins_server_finds_its_own_files() {
    let project = Project::empty();
    project.write("app/.claude-plugin/plugin.json", r#"{"name": "app"}"#);
    let seen =
        call(&project, ".mcp.json", json!({ "args": ["${CLAUDE_PLUGIN_ROOT}/data"] }), "place");
    assert_has(&seen.expect(0).json()["result"]["args"], &["/app/data"]);
}

#[test]
fn a_field_that_narrows_a_server_is_honoured_or_refused_by_name() {
    for (fields, tool, why) in [
        (json!({ "excludeTools": ["pid"] }), "pid", "unknown tool `pid`"),
        (json!({ "includeTools": ["place"] }), "pid", "unknown tool `pid`"),
        (json!({ "timeout": 1000 }), "hang", "the `timeout` in its file"),
        (json!({ "sandboxEnabled": true }), "pid", "cannot honour its `sandboxEnabled`"),
        (json!({ "allowWrites": false }), "pid", "cannot honour its `allowWrites`"),
        (json!({ "args": ["${input:api-key}"] }), "pid", "the variable API_KEY"),
        (json!({ "args": ["${command:pick}"] }), "pid", "cannot fill in `${command:pick}`"),
    ] {
        let ended = call(&Project::empty(), ".gemini/settings.json", fields, tool).expect(1);
        assert_has(&ended.json()["error"], &[why]);
    }
}
