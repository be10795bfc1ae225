//! Looking for anything that an agent made in its worktree, and that removing it would lose.
//!
//! `git status` is not enough. It passes over ignored files, what lies in a submodule's folder, and
//! files that the index says to trust. Each check here is an error if it cannot be made.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::{fs, io};

use crate::git::git;
use crate::worktree::{FOLDER, IGNORE_ALL};

/// What git keeps for a worktree in which nothing is under way, and no submodule was fetched.
const BOOKKEEPING: [&str; 13] = [
    "AUTO_MERGE",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "HEAD",
    "ORIG_HEAD",
    "commondir",
    "config.worktree",
    "gitdir",
    "index",
    "info",
    "logs",
    "refs",
    "reftable",
];

/// Whether the files differ in any way from the worktree's last commit.
pub(crate) fn has_changes(worktree: &Path) -> io::Result<bool> {
    let status = ["status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"];
    if !git(worktree, &status)?.is_empty() {
        return Ok(true);
    }
    let (index, mut tracked) = (git(worktree, &["ls-files", "-v", "-z"])?, HashSet::new());
    for entry in index.split_terminator('\0') {
        match entry.split_once(' ') {
            Some(("H", path)) => {
                tracked.insert(Path::new(path));
            }
            // A sparse checkout leaves these out. One that is there all the same counts as new.
            Some(("S", _)) => {}
            _ => return Ok(true),
        }
    }
    tracked.insert(Path::new(".git"));
    // skep writes this when the agent gives a worker of its own a worktree.
    let own = Path::new(FOLDER).join(".gitignore");
    if fs::read(worktree.join(&own)).is_ok_and(|text| text == IGNORE_ALL.as_bytes()) {
        tracked.insert(&own);
    }
    has_other_files(worktree, &tracked)
}

fn has_other_files(top: &Path, tracked: &HashSet<&Path>) -> io::Result<bool> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                folders.push(path);
            } else if !path.strip_prefix(top).is_ok_and(|inside| tracked.contains(inside)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether git holds work for it: a commit that `checkout` lacks, one that it left behind on no
/// branch, a stash, a fetched submodule, or a rebase that is under way.
pub(crate) fn has_history(worktree: &Path, branch: &str, checkout: &Path) -> io::Result<bool> {
    let (base, own) = (git(checkout, &["rev-parse", "HEAD"])?, format!("refs/heads/{branch}"));
    let finds = |args: &[&str]| git(worktree, args).map(|found| !found.is_empty());
    if finds(&["rev-list", "--max-count=1", "HEAD", &own, "--not", &base, "--"])?
        || finds(&["for-each-ref", "refs/worktree", "refs/bisect", "refs/rewritten"])?
    {
        return Ok(true);
    }
    let visited = git(worktree, &["rev-list", "--walk-reflogs", "HEAD", &own, "--"])?;
    let mut stranded = vec!["rev-list", "--max-count=1"];
    stranded.extend(BTreeSet::from_iter(visited.lines().chain([&*base])));
    stranded.extend(["--not", &base, "--branches", "--tags", "--remotes", "--"]);
    let stashes = git(worktree, &["stash", "list", "--format=%gs"])?;
    if finds(&stranded)? || stashes.contains(&format!(" {branch}: ")) {
        return Ok(true);
    }
    for entry in fs::read_dir(git(worktree, &["rev-parse", "--absolute-git-dir"])?)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !BOOKKEEPING.contains(&name.as_str()) && !name.starts_with("sharedindex.") {
            return Ok(true);
        }
    }
    Ok(false)
}
