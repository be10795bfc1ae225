//! What a command can say about the agent that runs it (E.4, E.7).

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use skep_os::Process;
use skep_protocol::HARNESSES;
use skep_protocol::scp::{Instance, check_handle};

use crate::{RelayDir, variable};

/// How many keys a lineage has at most (E.4).
pub const LINEAGE_MAX: usize = 16;
const SHELLS: &str = "sh bash zsh dash fish ash ksh";
const WRAPPERS: &str = "env timeout nohup nice time stdbuf xargs script caffeinate flock sandbox-exec bwrap \
    codex-linux-sandbox codex-linux-san";
const INSTALLED: &str = "node_modules site-packages dist-packages .npm .bun .cache .local .cargo .volta .nvm \
    .pyenv .rbenv Cellar Applications";

fn among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_start_matches('-')
}

/// The keys of the processes above this one.
#[derive(Debug, Clone, Default)]
pub struct Attestation {
    /// The nearest comes first.
    pub lineage: Vec<Instance>,
    /// These are the processes above this one as far as the harness, which is the last. Empty if
    /// none was found.
    pub own: Vec<Instance>,
    /// If none was found, those below the first process that runs someone else's code. A script
    /// there can join as itself.
    pub script: Vec<Instance>,
    /// The harness's name where it is known, and `shell` for a person's.
    pub harness: Option<String>,
}

/// What a process is to the walk.
#[derive(Debug, PartialEq)]
enum Step {
    /// It runs no code but the agent's own.
    Pass,
    /// It is taken for the harness, which may have a name.
    Harness(Option<String>),
    /// Someone else's code.
    Foreign,
}

#[derive(Deserialize)]
struct ShimBinding {
    process: Instance,
    handle: String,
    harness: String,
}

/// Whether it is a shell, through which a harness may start its hooks (E.3).
pub fn is_shell(process: &Process) -> bool {
    process.argv().first().is_some_and(|program| among(SHELLS, base_name(program)))
}

impl Attestation {
    pub fn current(dir: &RelayDir) -> Self {
        let chain: Vec<_> =
            Process::chain(std::os::unix::process::parent_id()).take(LINEAGE_MAX).collect();
        let lineage: Vec<_> = chain.iter().map(|process| dir.key(process)).collect();
        let mut steps = chain
            .iter()
            .map(|process| (process.pid, classify(&process.argv(), &is_own_script)))
            .enumerate();
        let script = match steps.find(|(_, (_, step))| *step != Step::Pass) {
            Some((at, (2.., Step::Harness(harness)))) => {
                let own = lineage[..=at].to_vec();
                return Self { own, lineage, harness, script: Vec::new() };
            }
            Some((at, (2.., Step::Foreign))) => lineage[..at].to_vec(),
            _ => Vec::new(),
        };
        let Some(shim) = shim_binding(dir, chain.last().map(|top| top.parent)) else {
            return Self { lineage, script, ..Self::default() };
        };
        let keys: Vec<_> =
            lineage.into_iter().take(LINEAGE_MAX - 1).chain([shim.process]).collect();
        Self { lineage: keys.clone(), own: keys, harness: Some(shim.harness), script: Vec::new() }
    }
}

fn classify(argv: &[String], is_own: &dyn Fn(&str) -> bool) -> Step {
    let Some((program, args)) = argv.split_first() else { return Step::Foreign };
    let name = base_name(program);
    let named = |word: &String| {
        Some(base_name(word).to_owned()).filter(|name| HARNESSES.contains(&name.as_str()))
    };
    let first = args.first().map_or("", String::as_str);
    let script = match name {
        // A shell that was given nothing to run is a person's, and what is above it is a terminal.
        _ if among(SHELLS, name)
            && args.iter().all(|arg| among("-i -l -il --login --norc --noprofile", arg)) =>
        {
            return Step::Harness(Some("shell".into()));
        }
        _ if among(SHELLS, name) || among(WRAPPERS, name) => return Step::Pass,
        "uv" | "npm" | "pnpm" | "yarn" | "bun" | "deno" if first == "run" => &args[1..],
        "npx" | "bunx" | "pnpx" | "uvx" if among("tsx ts-node vite-node esno", first) => &args[1..],
        "bun" if first == "x" => return Step::Foreign,
        "uv" | "npm" | "pnpm" | "yarn" | "npx" | "bunx" | "pnpx" | "uvx" => return Step::Foreign,
        _ if among("node nodejs bun deno ruby perl", name) || name.starts_with("python") => args,
        _ => return Step::Harness(named(program)),
    };
    if let Some(harness) = script.iter().find_map(named) {
        return Step::Harness(Some(harness));
    }
    let mut words = script.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let (flag, value) =
            word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        let is_package = among("bun deno", name) && first == "run" && !word.contains(['/', '.']);
        match flag {
            "-c" | "-e" | "--eval" | "-p" | "--print" | "-" => return Step::Pass,
            "-m" => return Step::Foreign,
            _ if among("-r --require --import --loader --experimental-loader --preload", flag) => {
                if !value.or_else(|| words.next()).is_some_and(is_own) {
                    return Step::Foreign;
                }
            }
            _ if flag.starts_with('-') => {}
            _ => return if is_own(word) && !is_package { Step::Pass } else { Step::Foreign },
        }
    }
    Step::Pass
}

fn is_own_script(script: &str) -> bool {
    let cwd = std::env::current_dir().unwrap_or_default();
    let top = cwd.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned);
    is_in_tree(
        script,
        &Vec::from_iter([cwd, std::env::temp_dir(), "/tmp".into()].into_iter().chain(top)),
    )
}

fn is_in_tree(script: &str, roots: &[PathBuf]) -> bool {
    let path = Path::new(script);
    let is_foreign = |part: Component<'_>| {
        part == Component::ParentDir || among(INSTALLED, &part.as_os_str().to_string_lossy())
    };
    let has_scheme = script.split('/').next().is_some_and(|first| first.contains(':'));
    let is_system = ["/opt", "/usr", "/Library", "/nix"].iter().any(|root| path.starts_with(root));
    !(script.starts_with('~') || has_scheme || is_system || path.components().any(is_foreign))
        && (path.is_relative() || roots.iter().any(|root| path.starts_with(root)))
}

/// The harness that a sandbox hides, as its shim published it. `missing` is the first process above
/// that cannot be read.
fn shim_binding(dir: &RelayDir, missing: Option<u32>) -> Option<ShimBinding> {
    let marked = ["CODEX_THREAD_ID", "CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"]
        .iter()
        .any(|name| variable(name).is_some());
    let detects = variable("SCP_HARNESS_DETECT").is_none_or(|flag| flag != "0");
    if variable("SCP_HARNESS").is_none_or(|harness| harness != "codex") && !(marked && detects) {
        return None;
    }
    let key = variable("SCP_SHIM_BINDING")
        .filter(|binding| binding.len() <= 128 && binding.chars().all(|c| c.is_ascii_hexdigit()));
    let name = key
        .as_ref()
        .map(|key| format!("key-{key}"))
        .or_else(|| Some(format!("pid-{}", missing?)))?;
    let shim: ShimBinding = serde_json::from_slice(
        &std::fs::read(dir.path.join(format!("bindings/{name}.json"))).ok()?,
    )
    .ok()?;
    let is_sound = shim.process.is_full()
        && shim.process.pid() > Some(1)
        && check_handle(&shim.handle).is_ok();
    (is_sound
        && among("codex codex-desktop t3code", &shim.harness)
        && (key.is_some() || shim.process.pid() == missing))
        .then_some(shim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_passes_only_the_agents_own_code() {
        let step = |line: &str| {
            classify(&Vec::from_iter(line.split(' ').map(Into::into)), &|argv| {
                is_in_tree(argv, &["/repo".into()])
            })
        };
        for line in [
            "/bin/bash -c x",
            "timeout 5 x",
            "python3 tool.py",
            "node /repo/a.js",
            "node -e 1",
            "npx tsx a.ts",
            "npm run t",
        ] {
            assert_eq!(step(line), Step::Pass, "{line}");
        }
        for line in [
            "python3 -m pip",
            "node ../a.js",
            "node node_modules/a.js",
            "node -r /usr/x.js a.js",
            "npx jest",
            "bun x a",
            "deno run npm:a",
            "bun run vite",
            "ruby /elsewhere/a.rb",
        ] {
            assert_eq!(step(line), Step::Foreign, "{line}");
        }
        for (line, name) in [
            ("/usr/bin/claude -p x", Some("claude")),
            ("node /usr/bin/gemini", Some("gemini")),
            ("make", None),
            ("-zsh", Some("shell")),
        ] {
            assert_eq!(step(line), Step::Harness(name.map(Into::into)), "{line}");
        }
    }
}
