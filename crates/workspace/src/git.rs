//! Which repository a folder is in.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

/// A checkout, or a plain folder outside any.
#[derive(Debug, Clone, PartialEq)]
pub struct Workspace {
    pub top: PathBuf,
    /// The git directory that all of the repository's worktrees share.
    pub(crate) common: Option<PathBuf>,
}

/// Runs git, and returns what it printed. It runs none of the repository's own programs, which a
/// sandboxed agent may have written.
pub(crate) fn git<A: AsRef<OsStr>>(folder: &Path, args: &[A]) -> io::Result<String> {
    let mut git = Command::new("git");
    git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]).args(args);
    for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(inherited);
    }
    let output = git.current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|why| io::Error::other(format!("cannot run git: {why}")))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(io::Error::other(format!("git: {}", text(&output.stderr))))
    }
}

impl Workspace {
    pub fn around(folder: &Path) -> Self {
        let ask = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"];
        match git(folder, &ask).ok().as_deref().and_then(|paths| paths.split_once('\n')) {
            Some((top, common)) => Self { top: top.into(), common: Some(common.into()) },
            None => Self { top: resolve(folder), common: None },
        }
    }

    pub fn is_repository(&self) -> bool {
        self.common.is_some()
    }

    /// The name of its shared space, which is the same in every worktree.
    pub fn space(&self) -> String {
        format!("workspace:{}", self.common.as_ref().unwrap_or(&self.top).display())
    }

    /// An absolute path as it is from the top, unless it lies outside.
    pub fn within(&self, path: &Path) -> Option<String> {
        Some(resolve(path).strip_prefix(&self.top).ok()?.to_str()?.to_owned())
    }
}

/// Without links and dots, though its end need not exist.
fn resolve(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut whole, part| {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
        whole.canonicalize().unwrap_or(whole)
    })
}
