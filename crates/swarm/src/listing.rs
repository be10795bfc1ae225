//! The MCP servers that another tool's settings list.

use serde_json::{Map, Value};

use crate::compile::KINDS;

/// Where Claude, Cursor and Gemini, then VS Code's own file, then its settings, have them.
const PLACES: [&str; 3] = ["/mcpServers", "/servers", "/mcp/servers"];
/// Gemini's lists of servers, in its newer and its older spelling.
const ALLOWED: [&str; 2] = ["/mcp/allowed", "/allowMCPServers"];
const EXCLUDED: [&str; 2] = ["/mcp/excluded", "/excludeMCPServers"];

/// In each server, this lists the ids of the file's `inputs` that are marked as passwords.
pub const PASSWORDS: &str = "_passwords";

/// The servers in a file, which may have comments. What the file says of them elsewhere is put into
/// each, as `disabled`, `excludeTools` and [`PASSWORDS`].
pub fn mcp_servers(text: &str) -> Result<Map<String, Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed = jsonc_parser::parse_to_serde_value::<Value>(text, &Default::default());
    let settings = parsed.map_err(|why| why.to_string())?;
    let listed = PLACES.iter().find_map(|place| settings.pointer(place)?.as_object());
    let mut servers = listed
        .or(settings.as_object().filter(|top| is_bare(top)))
        .ok_or("it has no `mcpServers`")?
        .clone();
    let list =
        |places: [&str; 2]| places.iter().find_map(|place| settings.pointer(place)?.as_array());
    for (name, server) in servers.iter_mut().filter(|(_, server)| server.is_object()) {
        let has = |names: &Vec<Value>| names.iter().any(|listed| listed == name);
        if server["enabled"] == false
            || list(EXCLUDED).is_some_and(has)
            || !list(ALLOWED).is_none_or(has)
        {
            server["disabled"] = true.into();
        }
        if let Some(inputs) = list(["/inputs", "/mcp/inputs"]) {
            let passwords = inputs.iter().filter(|input| input["password"] == true);
            server[PASSWORDS] = passwords.map(|input| input["id"].clone()).collect();
        }
        if let Some(for_all) = list(["/tools/exclude", "/excludeTools"]) {
            let own = server["excludeTools"].as_array().into_iter().flatten();
            server["excludeTools"] = own.chain(for_all).cloned().collect();
        }
    }
    Ok(servers)
}

/// A plug-in's servers stand at the top of its file.
fn is_bare(top: &Map<String, Value>) -> bool {
    let is_server = |(name, fields): (&String, &Value)| {
        !KINDS.contains(&name.as_str())
            && (fields["command"].is_string()
                || (fields["url"].is_string() && fields["type"] != "git"))
    };
    !top.is_empty() && top.iter().all(is_server)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_file_says_elsewhere_reaches_each_server() {
        let server = json!({ "command": "x" });
        let file = json!({
            "mcp": { "allowed": ["a", "b"], "excluded": ["b"] },
            "excludeTools": ["drop"],
            "mcpServers": { "a": { "command": "x", "excludeTools": ["push"] }, "b": server, "c": server },
        });
        let servers = mcp_servers(&file.to_string()).unwrap();
        assert_eq!(servers["a"], json!({ "command": "x", "excludeTools": ["push", "drop"] }));
        assert!(servers["b"]["disabled"] == true && servers["c"]["disabled"] == true);
    }

    #[test]
    fn a_plug_ins_servers_are_told_from_a_manifest() {
        assert!(mcp_servers(r#"{"notes": {"type": "http", "url": "https://h"}}"#).is_ok());
        assert!(mcp_servers(r#"{"mcp": {"url": "https://h"}}"#).is_err());
    }
}
