//! What a listing's place says of it: whose file it is, which folder it means, and its variables.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde_json::Value;
use skep_protocol::value;
use skep_swarm::PASSWORDS;

use super::secrets::is_secret;
use crate::Environment;

/// The folders in which tools keep their settings, at the top of a project or in the user's home.
const SETTINGS_FOLDERS: [&str; 9] = [
    ".vscode",
    ".cursor",
    ".gemini",
    ".qwen",
    ".claude",
    ".claude-plugin",
    ".github",
    ".roo",
    ".kiro",
];

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}]*?)(?::-([^}]*))?\}|\$([A-Za-z_]\w*)").expect("a pattern")
});

pub(super) struct Origin<'a> {
    file: &'a Path,
    environment: &'a Environment,
    /// The folder that the file's own tool would have open. Its servers start there.
    pub(super) project: PathBuf,
    /// The top of the plug-in or the extension, if the file is one's.
    top: PathBuf,
    /// Gemini and Qwen also fill in `$NAME`.
    is_geminis: bool,
}

impl<'a> Origin<'a> {
    /// `usual` is the agent's folder, and `open` its swarm's, which stands in for an editor's project.
    pub(super) fn new(
        file: &'a Path,
        usual: &Path,
        open: &Path,
        environment: &'a Environment,
    ) -> Self {
        let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let settings =
            file.ancestors().skip(1).take(2).find(|folder| is_named(folder, &SETTINGS_FOLDERS));
        let top = settings.unwrap_or(file).parent().unwrap_or(file);
        let is_users = environment.get("HOME").is_some_and(|home| {
            [".config", "Library", ".codeium"]
                .iter()
                .any(|folder| top.starts_with(Path::new(home).join(folder)))
                || top == Path::new(home)
        });
        let is_extension = file.ends_with("gemini-extension.json");
        let is_plug_in = is_extension || top.join(".claude-plugin").exists();
        let project = match settings.is_some() || file.ends_with(".mcp.json") {
            _ if is_users || is_plug_in => open,
            true => top,
            false => usual,
        };
        let is_geminis =
            is_extension || settings.is_some_and(|folder| is_named(folder, &[".gemini", ".qwen"]));
        Self { file, environment, project: project.into(), top: top.into(), is_geminis }
    }

    /// Cline and Roo give a timeout in seconds, and the rest in milliseconds.
    pub(super) fn counts_seconds(&self) -> bool {
        self.file.to_string_lossy().ends_with("mcp_settings.json")
            || self.file.ends_with(".roo/mcp.json")
    }

    fn look_up(&self, name: &str) -> Result<String, String> {
        let shown = |path: &Path| Ok(path.display().to_string());
        let variable = match name.split_once([':', '.']) {
            None => match name {
                "workspaceFolder" | "workspaceRoot" | "workspacePath" | "CLAUDE_PROJECT_DIR" => {
                    return shown(&self.project);
                }
                "workspaceFolderBasename" => {
                    return shown(self.project.file_name().unwrap_or_default().as_ref());
                }
                "CLAUDE_PLUGIN_ROOT" | "extensionPath" => return shown(&self.top),
                "pathSeparator" | "/" => return Ok("/".into()),
                "userHome" => "HOME".into(),
                _ => name.into(),
            },
            Some(("env", name)) => name.into(),
            // The tool would ask its user for these.
            Some(("input" | "user_config", id)) => {
                id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            }
            Some(_) => return Err(format!("skep cannot fill in `${{{name}}}`")),
        };
        self.environment.get(&variable).map(Into::into).ok_or_else(|| {
            match name.ends_with(&variable) && !name.starts_with("input") {
                true => format!("it needs `{variable}`, which is not set"),
                false => format!("it needs `{name}`; give that in the variable {variable}"),
            }
        })
    }

    /// The secrets among the values that the tool would have asked its user for.
    pub(super) fn asked_secrets(&self, fields: &Value) -> Vec<String> {
        let written = fields.to_string();
        let secret = |found: Captures<'_>| {
            let name = found.get(1)?.as_str();
            let id = name.strip_prefix("input:").or(name.strip_prefix("user_config."))?;
            let is_password =
                fields[PASSWORDS].as_array().is_some_and(|ids| ids.contains(&id.into()));
            self.look_up(name).ok().filter(|value| is_password || is_secret(id, value))
        };
        VARIABLE.captures_iter(&written).filter_map(secret).collect()
    }

    /// Makes text of every value, with its variables filled in. With `is_script`, a `$NAME` that is not
    /// set is left for the program's own shell.
    pub(super) fn fill_in(&self, part: &mut Value, is_script: bool) -> Result<(), String> {
        match part {
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.fill_in(item, is_script))
            }
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.iter_mut().try_for_each(|(name, field)| self.fill_in(field, name == "args"))
            }
            _ => {
                let (text, mut fault) = (value::as_text(part), None);
                let filled = VARIABLE.replace_all(&text, |found: &Captures<'_>| {
                    let value = match (found.get(1), found.get(2)) {
                        (Some(name), None) => self.look_up(name.as_str()),
                        (Some(name), Some(default)) => Ok(self
                            .look_up(name.as_str())
                            .ok()
                            .filter(|value| !value.is_empty())
                            .unwrap_or(default.as_str().into())),
                        (None, _) if !self.is_geminis => Ok(found[0].into()),
                        (None, _) => self
                            .look_up(&found[3])
                            .or_else(|why| is_script.then(|| found[0].into()).ok_or(why)),
                    };
                    value.map_err(|why| fault = Some(why)).unwrap_or_default()
                });
                *part = filled.into();
                fault.map_or(Ok(()), Err)
            }
        }
    }
}
