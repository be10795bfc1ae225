//! Gemini CLI and Qwen Code say only in their telemetry why the provider ended a reply. So a launch
//! has them write it to a private file, without prompts.

use std::fs;
use std::path::Path;

use skep_relay::unix::variable;

use crate::record::Folders;
use crate::{Harness, Launch, Transcript, doctor};

/// The name under which the file is followed, and the end of its name on disk.
pub(super) const FILE: &str = "skep-telemetry.json";

/// `prefix` starts the names of the harness's variables, and `system` has an administrator's settings.
pub(super) fn send_to_file(
    harness: &Harness,
    (prefix, system): (&str, &str),
    transcript: &mut Transcript,
    launch: &mut Launch,
    folders: Folders<'_>,
) {
    // It has only one destination, and a user's own may be an audit log.
    if is_turned_on(harness, (prefix, system), folders.work) {
        return;
    }
    let path = folders.scratch.join(format!("{}-{FILE}", transcript.launch_id));
    let outfile = path.to_string_lossy().into_owned();
    let settings =
        [("ENABLED", "true"), ("TARGET", "local"), ("LOG_PROMPTS", "false"), ("OUTFILE", &outfile)];
    launch
        .variables
        .extend(settings.map(|(name, value)| (format!("{prefix}{name}"), value.into())));
    transcript.files.follow(FILE, path);
}

fn is_turned_on(harness: &Harness, (prefix, system): (&str, &str), work: &Path) -> bool {
    let switch = format!("{prefix}ENABLED");
    let is_inherited =
        variable(&format!("{prefix}OUTFILE")).is_some_and(|path| path.ends_with(FILE));
    let by_variable = variable(&switch).is_some_and(|value| value == "true" || value == "1");
    let folders = [work.join(harness.usual_home), system.into()].into_iter().chain(harness.home());
    let by_file = |folder: &Path| {
        let has_setting =
            |name| doctor::settings(&folder.join(name))["telemetry"]["enabled"] == true;
        ["settings.json", "system-defaults.json"].into_iter().any(has_setting)
            || fs::read_to_string(folder.join(".env")).is_ok_and(|text| text.contains(&switch))
    };
    (by_variable && !is_inherited) || folders.chain([work.into()]).any(|folder| by_file(&folder))
}
