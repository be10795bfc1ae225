//! A git worktree of a worker's own.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Workspace;
use crate::git::git;

/// It lies inside its checkout, so that a harness which trusts that folder trusts this one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    checkout: PathBuf,
}

impl Worktree {
    /// Makes `.skep/worktrees/NAME` on the branch `skep/NAME`. What an earlier worker of that name
    /// left is taken up again.
    pub fn open(workspace: &Workspace, name: &str) -> io::Result<Self> {
        let checkout = workspace.top.clone();
        if git(&checkout, &["rev-parse", "--verify", "HEAD"]).is_err() {
            return Err(io::Error::other("a worktree needs a git repository with a commit"));
        }
        let relative = format!(".skep/worktrees/{name}");
        let (path, branch) = (checkout.join(&relative), format!("skep/{name}"));
        if workspace.within(&path).as_ref() != Some(&relative) {
            return Err(io::Error::other(format!("{relative} leads through a symbolic link")));
        }
        let folder = checkout.join(".skep/worktrees");
        fs::create_dir_all(&folder)?;
        // git's list of worktrees does not bear two writers.
        let lock = fs::File::open(&folder)?;
        lock.lock()?;
        crate::ledger::replace(&folder.join(".gitignore"), "*\n")?;
        if !path.join(".git").exists() {
            let known = git(&checkout, &["rev-parse", "--verify", &format!("refs/heads/{branch}")]);
            // `--force` takes the place of a worktree whose folder was deleted.
            let add: &[&str] = match known {
                Ok(_) => &["worktree", "add", "--force", &relative, &branch],
                Err(_) => &["worktree", "add", "--force", "-b", &branch, &relative],
            };
            git(&checkout, add)?;
        }
        Ok(Self { path, branch, checkout })
    }

    /// Whether it holds a change, or a commit that the checkout lacks.
    pub fn has_work(&self) -> bool {
        git(&self.checkout, &["merge-base", "--is-ancestor", &self.branch, "HEAD"]).is_err()
            || !git(&self.path, &["status", "--porcelain"]).is_ok_and(|changes| changes.is_empty())
    }

    /// Removes it, unless it has work.
    pub fn tidy(&self) {
        let run = |args: &[&str]| git(&self.checkout, args).is_ok();
        if !self.has_work() && run(&["worktree", "remove", &self.path.to_string_lossy()]) {
            run(&["branch", "--delete", &self.branch]);
        }
    }
}

impl std::fmt::Display for Worktree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the worktree {}, on the branch {}", self.path.display(), self.branch)
    }
}
