//! A git worktree of a worker's own.

use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::git::git;
use crate::{Workspace, work};

pub(crate) const FOLDER: &str = ".skep/worktrees";
pub(crate) const IGNORE_ALL: &str = "*\n";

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
        crate::replace_file(&folder.join(".gitignore"), IGNORE_ALL)?;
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

    /// The commit from which its work starts.
    pub fn base(&self) -> Option<String> {
        Workspace::plain(&self.path).fork_point(&self.checkout)
    }

    /// Whether its folder or its branch is there.
    pub fn exists(&self) -> bool {
        let branch = format!("refs/heads/{}", self.branch);
        self.path.exists() || git(&self.checkout, &["rev-parse", "--verify", &branch]).is_ok()
    }

    /// When it was made, if its folder is there.
    pub fn made(&self) -> Option<SystemTime> {
        fs::metadata(self.path.join(".git")).and_then(|link| link.modified()).ok()
    }

    /// False only if it is proven to hold nothing that an agent made.
    pub fn has_work(&self) -> bool {
        !self.is_committed()
            || work::has_history(&self.path, &self.branch, &self.checkout).unwrap_or(true)
    }

    pub fn is_committed(&self) -> bool {
        !work::has_changes(&self.path).unwrap_or(true)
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
