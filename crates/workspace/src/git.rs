//! Which repository a folder is in.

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
pub(crate) fn git(folder: &Path, args: &[&str]) -> io::Result<String> {
    git_with_index(folder, args, None)
}

pub(crate) fn git_with_index(
    folder: &Path,
    args: &[&str],
    index: Option<&Path>,
) -> io::Result<String> {
    let own_filters =
        ["config", "--null", "--show-scope", "--name-only", "--get-regexp", "^filter\\."];
    let listed = run(folder, &own_filters, &[], None).unwrap_or_default();
    let fields = Vec::from_iter(listed.split('\0'));
    let own = fields.chunks_exact(2).filter(|pair| ["local", "worktree"].contains(&pair[0]));
    run(folder, args, &Vec::from_iter(own.map(|pair| pair[1])), index)
}

/// Runs git with these settings made empty.
fn run(folder: &Path, args: &[&str], blanked: &[&str], index: Option<&Path>) -> io::Result<String> {
    let mut git = Command::new("git");
    git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]);
    git.args(blanked.iter().map(|name| format!("--config-env={name}=SKEP_NOTHING"))).args(args);
    git.env("SKEP_NOTHING", "").env("GIT_NO_LAZY_FETCH", "1");
    for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(inherited);
    }
    git.envs(index.map(|index| ("GIT_INDEX_FILE", index)));
    let output = git.current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|why| io::Error::other(format!("cannot run git: {why}")))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(io::Error::other(format!("git: {}", text(&output.stderr))))
    }
}

/// Puts the files of a repository, at a branch, a tag or a commit, into an empty folder. Returns the
/// commit. The folder is no repository afterwards, and so keeps no address with a password in it.
pub fn export(url: &str, revision: Option<&str>, folder: &Path) -> io::Result<String> {
    let target = folder.to_string_lossy();
    run(".".as_ref(), &["clone", "--quiet", "--no-checkout", "--", url, &target], &[], None)?;
    let name = revision.unwrap_or("HEAD");
    let resolve = |name: &str| {
        git(folder, &["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])
    };
    let commit = resolve(name).or_else(|_| resolve(&format!("origin/{name}")));
    let commit = commit
        .map_err(|_| io::Error::other(format!("it has no branch, tag or commit `{name}`")))?;
    git(folder, &["checkout", "--quiet", "--detach", &commit])?;
    std::fs::remove_dir_all(folder.join(".git")).map(|()| commit)
}

impl Workspace {
    pub fn around(folder: &Path) -> Self {
        let ask = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"];
        let (here, paths) = (resolve(folder), run(folder, &ask, &[], None).unwrap_or_default());
        // A repository's settings can name any folder as its top.
        let top = here.ancestors().find(|folder| folder.join(".git").exists());
        match paths.split_once('\n').filter(|(named, _)| top == Some(Path::new(named))) {
            Some((top, common)) => Self { top: top.into(), common: Some(common.into()) },
            None => Self { top: here, common: None },
        }
    }

    /// A folder by itself, whether or not it is in a repository.
    pub fn plain(folder: &Path) -> Self {
        Self { top: resolve(folder), common: None }
    }

    pub fn is_repository(&self) -> bool {
        self.common.is_some()
    }

    /// The name of its shared space, which is the same in every worktree.
    pub fn space(&self) -> String {
        format!("workspace:{}", self.common.as_ref().unwrap_or(&self.top).display())
    }

    /// An absolute path as it is from the top, unless it lies outside or a link that leads nowhere may take it there.
    pub fn within(&self, path: &Path) -> Option<String> {
        let path = resolve(path);
        if path.ancestors().any(Path::is_symlink) {
            return None;
        }
        Some(path.strip_prefix(&self.top).ok()?.to_str()?.to_owned())
    }
}

/// Resolves the links and dots of a path, whose end need not exist.
fn resolve(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut whole, part| {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
        whole.canonicalize().unwrap_or(whole)
    })
}
