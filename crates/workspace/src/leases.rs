//! Claims on files. A lease stops nobody: it tells whoever edits the file who holds it.

use std::io;
use std::path::{Path, PathBuf};

use glob::Pattern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skep_protocol::scp::{EndpointView, Presence, State};
use skep_store::MachineState;

use crate::Workspace;

const MAX_LEASES: usize = 1000;
const MAX_GLOB_BYTES: usize = 512;
const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The glob starts at the top of the checkout, so that it means the same in every worktree.
    pub glob: String,
    pub holder: Holder,
    pub until: Timestamp,
    space: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub id: String,
    pub address: String,
    /// It has a session, with which the lease lapses. A script or a person has none.
    has_session: bool,
}

fn is_at_work(view: &EndpointView) -> bool {
    matches!(view.presence, Presence::Online | Presence::Idle)
        && view.status.as_ref().is_some_and(|status| status.state != State::Done)
}

impl From<&EndpointView> for Holder {
    fn from(view: &EndpointView) -> Self {
        Self { id: view.id.clone(), address: view.address.clone(), has_session: is_at_work(view) }
    }
}

/// A name such as `[id].tsx` matches itself too, and a folder all that is in it.
fn covers(glob: &str, path: &str) -> bool {
    let mut folders = Path::new(path).ancestors().filter_map(Path::to_str);
    folders
        .any(|folder| folder == glob || Pattern::new(glob).is_ok_and(|glob| glob.matches(folder)))
}

/// Two patterns are judged by their literal starts and ends.
fn overlap(a: &str, b: &str) -> bool {
    let ends = |glob| Some((str::split_once(glob, WILDCARDS)?.0, glob.rsplit_once(WILDCARDS)?.1));
    let is_above = |folder: &str, start: &str| !folder.contains('.') && folder.starts_with(start);
    covers(a, b)
        || covers(b, a)
        || match (ends(a), ends(b)) {
            (Some((a, y)), Some((b, z))) => {
                (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
            }
            (Some((start, _)), None) => is_above(b, start),
            (None, Some((start, _))) => is_above(a, start),
            (None, None) => false,
        }
}

impl Lease {
    /// Brings its holder's address up to date, and returns whether it still holds.
    fn holds(&mut self, relay: &[EndpointView]) -> bool {
        let view = relay.iter().find(|view| view.id == self.holder.id);
        if let Some(view) = view {
            self.holder.address.clone_from(&view.address);
        }
        Timestamp::now() < self.until && (!self.holder.has_session || view.is_some_and(is_at_work))
    }

    pub fn covers(&self, path: &str) -> bool {
        covers(&self.glob, path)
    }
}

impl std::fmt::Display for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let minutes = (self.until.as_second() - Timestamp::now().as_second() + 59) / 60;
        write!(f, "{} holds `{}` for {minutes} more min", self.holder.address, self.glob)
    }
}

/// The leases of one workspace. `relay` is always everyone who is on the relay.
pub struct Leases {
    stored: MachineState<Vec<Lease>>,
    pub workspace: Workspace,
    here: PathBuf,
}

fn stored_in(state: &Path) -> MachineState<Vec<Lease>> {
    MachineState::new(state, "leases")
}

impl Leases {
    /// Whether any lease is on record, in any workspace. It is quick to ask.
    pub fn exist(state: &Path) -> bool {
        stored_in(state).read().is_ok_and(|leases| !leases.is_empty())
    }

    /// Globs and paths are taken from `here`.
    pub fn new(state: &Path, here: &Path) -> Self {
        let workspace = Workspace::around(here);
        Self { stored: stored_in(state), workspace, here: here.to_owned() }
    }

    /// Those of every repository.
    pub fn everywhere(&self, relay: &[EndpointView]) -> io::Result<Vec<Lease>> {
        let mut leases = self.stored.read()?;
        leases.retain_mut(|lease| lease.holds(relay));
        Ok(leases)
    }

    pub fn in_force(&self, relay: &[EndpointView]) -> io::Result<Vec<Lease>> {
        let (mut leases, space) = (self.everywhere(relay)?, self.workspace.space());
        leases.retain(|lease| lease.space == space);
        Ok(leases)
    }

    fn anchor(&self, glob: &str) -> io::Result<String> {
        let refuse = |why: &str| Err(io::Error::other(format!("cannot lease `{glob}`: {why}")));
        if glob.is_empty() || glob.len() > MAX_GLOB_BYTES || glob.contains(['<', '`', '\n']) {
            return refuse("a glob has 1 to 512 bytes, on one line, with no `<` and no backtick");
        }
        if glob.contains('{') && glob.contains(',') {
            return refuse("braces are not expanded; give each glob by itself");
        }
        match (Pattern::new(glob), self.workspace.within(&self.here.join(glob))) {
            (Err(why), _) => refuse(why.msg),
            (_, None) => refuse(&format!("it is outside {}", self.workspace.top.display())),
            (_, Some(glob)) => Ok(if glob.is_empty() { "*".into() } else { glob }),
        }
    }

    /// Takes or renews all of the leases, or none.
    pub fn take(
        &self,
        globs: &[String],
        holder: &Holder,
        until: Timestamp,
        relay: &[EndpointView],
    ) -> io::Result<Vec<Lease>> {
        let space = self.workspace.space();
        let lease = |glob| Lease { glob, holder: holder.clone(), until, space: space.clone() };
        let new: Vec<_> =
            globs.iter().map(|glob| self.anchor(glob).map(lease)).collect::<io::Result<_>>()?;
        self.stored.update(|leases| {
            leases.retain_mut(|lease| lease.holds(relay));
            let meets = |old: &&Lease| new.iter().any(|lease| overlap(&lease.glob, &old.glob));
            let mut others =
                leases.iter().filter(|lease| lease.space == space && lease.holder.id != holder.id);
            if let Some(other) = others.find(meets) {
                return Err(io::Error::other(format!("{other}; ask it to let go, or wait")));
            }
            let stays =
                |old: &Lease| old.space != space || new.iter().all(|lease| lease.glob != old.glob);
            if leases.iter().filter(|lease| stays(lease)).count() + new.len() > MAX_LEASES {
                return Err(io::Error::other("there are at most 1,000 leases; use wider globs"));
            }
            leases.retain(stays);
            leases.extend(new.clone());
            Ok(new)
        })?
    }

    /// Ends the holder's leases on these globs, or on all. Without a holder, it ends anyone's.
    pub fn release(&self, globs: &[String], holder: Option<&Holder>) -> io::Result<Vec<Lease>> {
        let globs: Vec<_> =
            globs.iter().map(|glob| self.anchor(glob)).collect::<io::Result<_>>()?;
        let space = self.workspace.space();
        let is_meant = |lease: &mut Lease| {
            lease.space == space
                && holder.is_none_or(|holder| holder.id == lease.holder.id)
                && (globs.is_empty() || globs.contains(&lease.glob))
        };
        self.stored.update(|all| all.extract_if(.., is_meant).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_overlap_when_one_file_could_match_both() {
        for (a, b, expected) in [
            ("src", "src/a.rs", true),
            ("src", "src/*.rs", true),
            ("src", "*.rs", true),
            ("src/**/*.rs", "src/a.rs", true),
            ("src/*.rs", "*/lib*", true),
            ("app/[id]/page.tsx", "app/[id]/page.tsx", true),
            ("src", "src2/a.rs", false),
            ("src/*.rs", "src/*.md", false),
            ("src/*", "docs/*", false),
            ("*.rs", "README.md", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} {b}");
        }
    }
}
