//! What an agent has changed, whether or not it has committed that.

use std::io;
use std::path::Path;

use crate::Workspace;
use crate::git::{git, git_with_index};

/// The lines that have been added and removed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ChangedLines {
    pub added: u64,
    pub removed: u64,
}

impl Workspace {
    /// The commit that is checked out, if there is one.
    pub fn head(&self) -> Option<String> {
        git(&self.top, &["rev-parse", "--verify", "HEAD"]).ok()
    }

    /// The latest commit that this checkout has in common with another.
    pub fn fork_point(&self, other: &Path) -> Option<String> {
        git(&self.top, &["merge-base", "HEAD", &Self::plain(other).head()?]).ok()
    }

    /// A patch from a commit to the files as they are. A file of over 1 MiB is only named.
    pub fn diff(&self, base: &str) -> io::Result<String> {
        self.compare(base, "--patch")
    }

    pub fn changed_lines(&self, base: &str) -> io::Result<ChangedLines> {
        let mut lines = ChangedLines::default();
        for file in self.compare(base, "--numstat")?.lines() {
            let mut counts = file.split('\t').map(|count| count.parse().unwrap_or(0));
            lines.added += counts.next().unwrap_or(0);
            lines.removed += counts.next().unwrap_or(0);
        }
        Ok(lines)
    }

    /// New files are named in a copy of the index, so that they count and the real one stays as it is.
    fn compare(&self, base: &str, format: &str) -> io::Result<String> {
        let (scratch, top) = (tempfile::tempdir()?, &self.top);
        let index = scratch.path().join("index");
        std::fs::copy(top.join(git(top, &["rev-parse", "--git-path", "index"])?), &index).or_else(
            |why| {
                if why.kind() == io::ErrorKind::NotFound { Ok(0) } else { Err(why) }
            },
        )?;
        git_with_index(top, &["add", "--all", "--intent-to-add"], Some(&index))?;
        let settings = ["-c", "core.bigFileThreshold=1m", "-c", "core.quotePath=false"];
        let diff = [
            "diff",
            format,
            "--no-color",
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=dirty",
            "--submodule=short",
        ];
        let rest = ["--src-prefix=a/", "--dst-prefix=b/", "--end-of-options", base, "--"];
        git_with_index(top, &[&settings[..], &diff, &rest].concat(), Some(&index))
    }
}
