//! A git worktree of a worker's own.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Workspace;
use crate::git::git;

const FOLDER: &str = ".skep/worktrees";

/// It lies inside its checkout, so that a harness which trusts that folder trusts this one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    checkout: PathBuf,
}

impl Worktree {
    /// `.skep/worktrees/NAME` on the branch `skep/NAME`, which need not exist.
    pub fn at(workspace: &Workspace, name: &str) -> Self {
        let checkout = workspace.top.clone();
        Self { path: checkout.join(FOLDER).join(name), branch: format!("skep/{name}"), checkout }
    }

    /// Makes it. What an earlier worker of that name left is taken up again.
    pub fn open(workspace: &Workspace, name: &str) -> io::Result<Self> {
        let Self { path, branch, checkout } = Self::at(workspace, name);
        if !workspace.is_repository() || git(&checkout, &["rev-parse", "--verify", "HEAD"]).is_err()
        {
            return Err(io::Error::other("a worktree needs a git repository with a commit"));
        }
        let relative = format!("{FOLDER}/{name}");
        if workspace.within(&path).as_ref() != Some(&relative) {
            return Err(io::Error::other(format!("{relative} leads through a symbolic link")));
        }
        let folder = checkout.join(FOLDER);
        fs::create_dir_all(&folder)?;
        // git's list of worktrees does not bear two writers.
        let lock = fs::File::open(&folder)?;
        lock.lock()?;
        crate::ledger::replace(&folder.join(".gitignore"), "*\n")?;
        if !path.join(".git").exists() {
            let known = git(&checkout, &["rev-parse", "--verify", &format!("refs/heads/{branch}")]);
            // `--force` takes the place of a worktree whose folder was deleted.
            let add: &[&str] = match known {
                Ok(_) => &["worktree", "add", "--force", "--no-checkout", &relative, &branch],
                Err(_) => {
                    &["worktree", "add", "--force", "--no-checkout", "-b", &branch, &relative]
                }
            };
            git(&checkout, add)?;
            // From inside, where its branch may have settings of its own.
            git(&path, &["reset", "--hard", "--no-recurse-submodules"])?;
        }
        Ok(Self { path, branch, checkout })
    }

    /// Whether it holds a change, or a commit that the checkout lacks.
    pub fn has_work(&self) -> bool {
        let is_merged = |commit: &str| {
            git(&self.checkout, &["merge-base", "--is-ancestor", commit, "HEAD"]).is_ok()
        };
        !(is_merged(&self.branch)
            && git(&self.path, &["rev-parse", "HEAD"]).is_ok_and(|head| is_merged(&head))
            && self.is_committed())
    }

    pub fn is_committed(&self) -> bool {
        let status =
            ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"];
        git(&self.path, &status).is_ok_and(|changes| changes.is_empty())
    }

    /// Removes it, unless it has work.
    pub fn tidy(&self) {
        // git looks for changes once more, so this too runs under the worktree's own settings.
        let remove = ["worktree", "remove", &self.path.to_string_lossy()];
        if !self.has_work() && git(&self.path, &remove).is_ok() {
            let _ = git(&self.checkout, &["branch", "--delete", &self.branch]);
        }
    }
}

impl std::fmt::Display for Worktree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the worktree {}, on the branch {}", self.path.display(), self.branch)
    }
}
