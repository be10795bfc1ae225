//! Gemini CLI and Qwen Code say only in their telemetry why the provider ended a reply. So a launch
//! has them write it to a private file, without prompts.

use std::fs;
use std::path::{Path, PathBuf};

use skep_relay_client::variable;

use crate::record::Folders;
use crate::{Harness, Launch, Transcript, settings};

/// The name under which the file is followed, and the end of its name on disk.
pub(super) const FILE: &str = "skep-telemetry.json";

/// How one of the two harnesses names its variables and its folders.
pub(super) struct Names {
    /// The start of its variables for telemetry.
    pub(super) telemetry: &'static str,
    /// The start of its variables that move an administrator's settings.
    pub(super) system: &'static str,
    /// Where an administrator's settings usually are, on Linux and on macOS.
    pub(super) system_folders: [&'static str; 2],
}

pub(super) fn send_to_file(
    harness: &Harness,
    names: &Names,
    transcript: &mut Transcript,
    launch: &mut Launch,
    folders: Folders<'_>,
) {
    // It has only one destination, and a user's own may be an audit log.
    if is_turned_on(harness, harness.home(), names, folders.work) {
        return;
    }
    let path = folders.scratch.join(format!("{}-{FILE}", transcript.launch_id));
    let outfile = path.to_string_lossy().into_owned();
    let settings =
        [("ENABLED", "true"), ("TARGET", "local"), ("LOG_PROMPTS", "false"), ("OUTFILE", &outfile)];
    launch
        .variables
        .extend(settings.map(|(name, value)| (format!("{}{name}", names.telemetry), value.into())));
    transcript.files.follow(FILE, path);
}

fn is_turned_on(harness: &Harness, home: Option<PathBuf>, names: &Names, work: &Path) -> bool {
    let switch = format!("{}ENABLED", names.telemetry);
    let is_on = |value: &str| matches!(value.trim().trim_matches(['"', '\'']), "true" | "1");
    let is_inherited =
        variable(&format!("{}OUTFILE", names.telemetry)).is_some_and(|path| path.ends_with(FILE));
    let by_variable = !is_inherited && variable(&switch).is_some_and(|value| is_on(&value));

    let own_folders =
        Vec::from_iter(work.ancestors().map(|folder| folder.join(harness.usual_home)).chain(home));
    let env_files = own_folders
        .iter()
        .map(PathBuf::as_path)
        .chain(work.ancestors())
        .map(|folder| folder.join(".env"));
    let by_env_file = env_files.flat_map(fs::read_to_string).any(|text| {
        let mut pairs = text
            .lines()
            .filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        pairs.any(|(name, value)| name.trim() == switch && is_on(value))
    });

    let moved = ["SETTINGS_PATH", "DEFAULTS_PATH"]
        .into_iter()
        .filter_map(|name| variable(&format!("{}{name}", names.system)));
    let folders = own_folders.into_iter().chain(names.system_folders.map(PathBuf::from));
    let usual = folders
        .flat_map(|folder| ["settings.json", "system-defaults.json"].map(|name| folder.join(name)));
    let mut settings = usual.chain(moved.map(PathBuf::from));
    by_variable
        || by_env_file
        || settings.any(|file| settings::read(&file)["telemetry"]["enabled"] == true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_own_telemetry_is_noticed_only_if_it_is_on() {
        let names =
            Names { telemetry: "MADE_UP_", system: "MADE_UP_", system_folders: ["/nowhere"; 2] };
        let harness = Harness::named("gemini").unwrap();
        for (file, text, is_on) in [
            (".env", "MADE_UP_ENABLED=false", false),
            (".env", "A=1\nexport MADE_UP_ENABLED=\"true\"", true),
            ("work/.gemini/settings.json", r#"{ "telemetry": { "enabled": false } }"#, false),
            ("work/.gemini/settings.json", r#"{ "telemetry": { "enabled": true } }"#, true),
        ] {
            let top = tempfile::tempdir().unwrap();
            fs::create_dir_all(top.path().join("work/.gemini")).unwrap();
            fs::write(top.path().join(file), text).unwrap();
            assert_eq!(
                is_turned_on(harness, None, &names, &top.path().join("work")),
                is_on,
                "{text}"
            );
        }
    }
}
