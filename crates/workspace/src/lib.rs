//! What coding agents share in a git repository: a context space, watches on its keys, leases on
//! its files, and worktrees.

mod changes;
mod files;
mod git;
mod leases;
mod watches;
mod work;
mod worktree;

pub use changes::ChangedLines;
pub use files::replace_file;
pub use git::{Workspace, export};
pub use leases::{Holder, Lease, Leases};
pub use watches::{Changed, News, Watches};
pub use worktree::Worktree;
