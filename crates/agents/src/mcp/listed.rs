//! A server that a user's `mcpServers` file describes. The file is read where it is, so that the
//! keys in it are never copied.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use skep_protocol::{Failure, value};
use skep_swarm::{AgentKind, Bundle, Server, mcp_servers, unknown};

use crate::Environment;

/// The value of a variable or a header is a secret if its name has one of these.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

const SHORTEST_SECRET: usize = 8;

/// The fields that Claude, Cursor, Gemini, VS Code and Windsurf have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listed {
    pub(super) command: Option<String>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) cwd: Option<PathBuf>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub(super) url: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
}

fn servers(file: &Path) -> Result<Map<String, Value>, String> {
    mcp_servers(&std::fs::read_to_string(file).map_err(|why| why.to_string())?)
}

impl Listed {
    pub(super) fn read(
        file: &Path,
        name: &str,
        environment: &Environment,
    ) -> Result<Self, Failure> {
        let listing =
            servers(file).and_then(|servers| Self::find(&servers, name, file, environment));
        listing.map_err(|why| {
            Failure::lasting(format!("the server `{name}` in {}: {why}", file.display()))
        })
    }

    fn find(
        servers: &Map<String, Value>,
        name: &str,
        file: &Path,
        environment: &Environment,
    ) -> Result<Self, String> {
        let mut fields =
            servers.get(name).cloned().ok_or_else(|| unknown("server", name, servers.keys()))?;
        // The editors keep the file in `.vscode` or `.cursor`.
        let lookup = |name: &str| match name {
            "workspaceFolder" => Some(file.parent()?.parent()?.display().to_string()),
            "userHome" => environment.get("HOME").map(Into::into),
            name => environment.get(name.trim_start_matches("env:")).map(Into::into),
        };
        fill_in(&mut fields, &lookup)?;
        // serde would quote the value, which may be a key.
        Self::deserialize(fields)
            .map_err(|_| "expected `command`, `args` and `env`, or `url` and `headers`".into())
    }

    fn secrets(self) -> impl Iterator<Item = String> {
        let is_secret =
            |name: &String| SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
        let values =
            self.env.into_iter().chain(self.headers).filter(move |(name, _)| is_secret(name));
        // Such as MAX_TOKENS and AUTH_ENABLED, whose values would be masked in every result.
        let values = values.filter(|(_, value)| value.len() >= SHORTEST_SECRET);
        // The word after `Bearer` is one too.
        values
            .flat_map(|(_, value)| [value.rsplit(' ').next().unwrap_or_default().to_owned(), value])
    }
}

/// Makes text of every value, with `${NAME}`, `${env:NAME}` and `${NAME:-default}` replaced.
fn fill_in(part: &mut Value, lookup: &dyn Fn(&str) -> Option<String>) -> Result<(), String> {
    match part {
        Value::Array(items) => items.iter_mut().try_for_each(|it| fill_in(it, lookup)),
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().try_for_each(|it| fill_in(it, lookup))
        }
        _ => {
            let (text, mut filled) = (value::as_text(part), String::new());
            let mut rest = text.as_str();
            while let Some((before, after)) = rest.split_once("${")
                && let Some((inner, after)) = after.split_once('}')
            {
                let (name, default) =
                    inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
                let value = lookup(name).or(default.map(Into::into));
                filled.extend([
                    before,
                    &value.ok_or_else(|| format!("it needs `{name}`, which is not set"))?,
                ]);
                rest = after;
            }
            *part = (filled + rest).into();
            Ok(())
        }
    }
}

/// The keys of a bundle's listed servers. A file that cannot be read starts no server either.
pub(crate) fn listed_secrets(bundle: &Bundle, environment: &Environment) -> Vec<String> {
    let (mut files, mut secrets) = (HashMap::new(), Vec::new());
    for swarm in bundle.swarms() {
        for agent in swarm.agents.values() {
            let AgentKind::Mcp(Server::Listed { file, name }) = &agent.kind else { continue };
            let file = swarm.folder_of(agent).join(file);
            let servers = files
                .entry(file.clone())
                .or_insert_with_key(|file| servers(file).unwrap_or_default());
            secrets.extend(
                Listed::find(servers, name, &file, environment)
                    .into_iter()
                    .flat_map(Listed::secrets),
            );
        }
    }
    secrets
}
