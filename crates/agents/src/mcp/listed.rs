//! A server that a user's `mcpServers` file describes. The file is read where it is, so that the
//! keys in it are never copied.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Map, Value};
use skep_protocol::{Failure, value};
use skep_swarm::{AgentKind, Bundle, Server, mcp_servers, unknown};
use url::Url;

use crate::Environment;

/// The value of a variable or a header is a secret if its name has one of these.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// A flag's value, or one of less than [`SHORT_BYTES`], is a secret if its name ends with one of these.
const SECRET_ENDINGS: [&str; 9] = [
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWORD",
    "PASSWD",
    "AUTHORIZATION",
];
const SHORT_BYTES: usize = 8;

/// The fields that Claude, Cursor, Gemini, VS Code and Windsurf have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListedServer {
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

impl ListedServer {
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

    /// The keys among its variables, headers and flags, and within any address.
    fn secrets(self) -> Vec<String> {
        let mut named = Vec::from_iter(self.env.into_iter().chain(self.headers));
        for (at, arg) in self.args.iter().enumerate() {
            let next = self.args.get(at + 1).filter(|_| arg.starts_with('-'));
            let pair = arg.split_once('=').or(next.map(|next| (&**arg, &**next)));
            named.extend(pair.map(|(flag, value)| (flag.to_owned(), value.to_owned())));
        }
        let mut secrets = Vec::new();
        let words = named.iter().map(|(_, value)| value).chain(&self.args).chain(&self.url);
        for url in Vec::from_iter(words.filter_map(|word| Url::parse(word).ok())) {
            if let Some(password) = url.password() {
                // On its own, a password such as `postgres` would be masked in ordinary words.
                secrets.push(format!("{}:{password}", url.username()));
                if password.len() >= SHORT_BYTES && password != url.username() {
                    secrets.push(percent_decode_str(password).decode_utf8_lossy().into_owned());
                }
            }
            named.extend(url.query_pairs().into_owned());
        }
        for (_, value) in named.into_iter().filter(|(name, value)| is_secret(name, value)) {
            // The word after `Bearer` is one too.
            secrets.extend([value.rsplit(' ').next().unwrap_or_default().to_owned(), value]);
        }
        secrets
    }
}

/// A short value may be a setting, as of MAX_TOKENS or PROJECT_KEY, which would then be masked in
/// every result. It is a secret only if its name ends with what it is.
fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let is_switch = ["true", "false", "none"].contains(&&*value.to_lowercase());
    if value.starts_with("--") || is_switch {
        false
    } else if value.len() < SHORT_BYTES || name.starts_with('-') {
        SECRET_ENDINGS.iter().any(|word| name.replace(['-', '_'], "").ends_with(word))
    } else {
        SECRET_WORDS.iter().any(|word| name.contains(word))
    }
}

/// Makes text of every value, with `${NAME}`, `${env:NAME}` and `${NAME:-default}` replaced.
fn fill_in(part: &mut Value, lookup: &dyn Fn(&str) -> Option<String>) -> Result<(), String> {
    match part {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill_in(item, lookup)),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().try_for_each(|field| fill_in(field, lookup))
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
                ListedServer::find(servers, name, &file, environment)
                    .into_iter()
                    .flat_map(ListedServer::secrets),
            );
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_found_wherever_they_stand_and_settings_are_not() {
        let listed = ListedServer::deserialize(json!({
            "args": ["--api-key", "flag1", "--token=flag2", "--key-file", "keys/first.pem", "--no-token", "--verbose"],
            "env": {
                "DB_PASSWORD": "hunter2", "DATABASE_URL": "postgres://me:p%40ssword@db/shop",
                "MAX_TOKENS": "4096", "AUTH_MODE": "basic", "USE_TOKEN": "true", "PROJECT_KEY": "SHOP",
            },
            "url": "https://example.com/mcp?apiKey=query&page=1234",
        }));
        let mut secrets = listed.unwrap().secrets();
        secrets.sort();
        secrets.dedup();
        assert_eq!(secrets, ["flag1", "flag2", "hunter2", "me:p%40ssword", "p@ssword", "query"]);
    }
}
