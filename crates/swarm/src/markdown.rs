//! An agent that is written as Markdown: its fields in a YAML header, and its instructions below.
//!
//! One that was written for a coding harness becomes an agent of that harness, since it counts on
//! the harness's tools.

use std::path::Path;

use serde_json::{Map, Value, json};
use skep_protocol::value::as_text;

use crate::compile::KINDS;
use crate::document::plain_lines;
use crate::problem::Trail;
use crate::{Problem, parse_document};

/// Each harness, after the folder in which it keeps its agents.
const FOLDERS: [(&str, &str); 5] = [
    (".claude", "claude"),
    (".gemini", "gemini"),
    (".qwen", "qwen"),
    (".opencode", "opencode"),
    (".github", "copilot"),
];
const CLAUDE_MODELS: [&str; 6] = ["inherit", "sonnet", "opus", "haiku", "fable", "claude-"];

/// The agent's name and fields. Markdown that is about something else has none.
pub(crate) fn agent(file: &Path, text: &str) -> Result<Option<(String, Value)>, Problem> {
    let text = plain_lines(text) + "\n";
    let parts = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
    let Some((header, body)) = parts.filter(|_| !file.ends_with("SKILL.md")) else {
        return Ok(None);
    };
    // A broken header is a fault only in what is meant as an agent.
    let has = |field: &str| header.lines().any(|line| line.split(':').next() == Some(field));
    if !has("description") && !KINDS.into_iter().any(has) {
        return Ok(None);
    }
    let Value::Object(mut fields) = read_header(header)? else { return Ok(None) };
    let mut folders = file.ancestors().skip(1).take(3).filter_map(Path::file_name);
    let harness = folders
        .find_map(|folder| FOLDERS.iter().find(|(known, _)| folder == *known))
        .map(|found| found.1);
    let is_claudes =
        |model: &Value| CLAUDE_MODELS.iter().any(|start| as_text(model).starts_with(start));
    let is_own = fields.contains_key("harness")
        || (harness.is_none()
            && fields
                .iter()
                .any(|(field, value)| KINDS.contains(&field.as_str()) && !is_claudes(value)));
    let name = fields.shift_remove("name").as_ref().map(as_text);
    if !is_own && !(fields.contains_key("description") && (name.is_some() || harness.is_some())) {
        return Ok(None);
    }
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let name = name.unwrap_or_else(|| stem.trim_end_matches(".agent").into());
    let mut instructions = body.trim().to_owned();
    if !is_own {
        fields = for_harness(harness.unwrap_or("claude"), fields)?;
        // Its author meant no expression, and one could read a secret.
        instructions = instructions.replace("${{", "${{ '$' ~ '{{' }}");
    }
    fields.insert("instructions".into(), instructions.into());
    Ok(Some((name.replace(' ', "-"), fields.into())))
}

/// Claude Code writes descriptions that are not YAML, with `: ` and no quotes, and reads them back.
fn read_header(header: &str) -> Result<Value, Problem> {
    let quote = |line: &str| match line.strip_prefix("description: ") {
        Some(words) => format!("description: {}", Value::from(words)),
        None => line.into(),
    };
    let quoted = Vec::from_iter(header.lines().map(quote)).join("\n");
    parse_document(header).or_else(|problem| {
        parse_document(&quoted)
            .map_err(|_| Problem { line: problem.line.map(|line| line + 1), ..problem })
    })
}

fn for_harness(harness: &str, header: Map<String, Value>) -> Result<Map<String, Value>, Problem> {
    let (mut argv, mut fields) = (vec![harness.to_owned()], Map::new());
    for (field, value) in header {
        let list =
            value.as_array().map(|items| Vec::from_iter(items.iter().map(as_text)).join(","));
        let text = list.unwrap_or_else(|| as_text(&value).replace(", ", ","));
        match (harness, field.as_str(), text.as_str()) {
            (_, "description", _) => _ = fields.insert(field, value),
            (_, "color" | "display_name", _)
            | (_, "model", "inherit")
            | (_, "mode", "subagent" | "all")
            | (_, "kind", "local")
            | (_, "permissionMode", "default") => {}
            (_, "model", _) | ("claude", "effort", _) => argv.push(format!("--{field}={text}")),
            // `--tools` chooses only among the built-in ones.
            ("claude", "tools", _) if !text.contains("mcp__") => {
                argv.push(format!("--tools={text}"));
            }
            ("claude", "disallowedTools", _) => argv.push(format!("--disallowedTools={text}")),
            ("claude", "maxTurns", _) => argv.push(format!("--max-turns={text}")),
            ("claude", "permissionMode", "acceptEdits") => {
                _ = fields.insert("allow_edits".into(), true.into());
            }
            ("claude", "isolation", "worktree") => {
                _ = fields.insert("worktree".into(), true.into());
            }
            _ => {
                let why = format!(
                    "skep cannot give this Markdown agent's `{field}` the meaning that it has in {harness}. \
                     Take it out, or declare the agent with `harness: [{harness}, FLAGS…]`"
                );
                return Err(Problem::new(Trail::of(&field), why));
            }
        }
    }
    fields.insert("harness".into(), json!(argv));
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, text: &str) -> Option<(String, Value)> {
        agent(file.as_ref(), text).unwrap()
    }

    #[test]
    fn a_subagent_of_claude_code_keeps_its_model_and_its_tools() {
        let text = "\u{feff}---\r\nname: reviewer\r\ndescription: Use it. Example: a diff\r\ntools: Read, Grep\r\nmodel: opus\r\ncolor: red\r\n---\r\n\r\nList faults.\r\n";
        let fields = json!({
            "description": "Use it. Example: a diff",
            "harness": ["claude", "--tools=Read,Grep", "--model=opus"],
            "instructions": "List faults.",
        });
        assert_eq!(read("a.md", text), Some(("reviewer".into(), fields)));
        let refused = agent("a.md".as_ref(), "---\nname: a\ndescription: b\nhooks: {}\n---\nGo.")
            .unwrap_err();
        assert!(refused.to_string().contains("`hooks`"), "{refused}");
    }

    #[test]
    fn a_header_of_skeps_own_is_a_manifest_and_other_markdown_is_nothing() {
        let fields = json!({ "model": "default", "instructions": "In ${{ args.lang }}." });
        assert_eq!(
            read("poet.md", "---\nmodel: default\n---\nIn ${{ args.lang }}."),
            Some(("poet".into(), fields))
        );
        assert_eq!(read("README.md", "# Agents\n"), None);
        assert_eq!(read("notes.md", "---\ntitle: Notes: [draft\n---\nText"), None);
        assert_eq!(read("index.md", "---\ntitle: Agents\ndescription: Ours\n---\nText"), None);
    }
}
