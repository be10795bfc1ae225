//! What only Linux offers. Elsewhere, a process that leaves its group is out of reach.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;
    use std::{fs, io};

    use rustix::process::{Pid, getpid, getppid, set_child_subreaper};

    use crate::KEEPER_NAME;

    /// The running binary, even if its file has been replaced. Its short name is not `skep`, so
    /// `killall -9 skep` leaves the keeper to clean up.
    pub(crate) fn own_binary(_: &Path) -> &Path {
        Path::new("/proc/self/exe")
    }

    pub(crate) fn adopt_orphans() -> io::Result<()> {
        Ok(set_child_subreaper(Some(getpid()))?)
    }

    pub(crate) fn children() -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids =
            entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        pids.filter(|pid| parent(*pid) == Some(getpid()))
    }

    /// Whether a run started this process, however indirectly.
    pub fn is_below_keeper() -> bool {
        std::iter::successors(getppid(), |pid| parent(*pid)).any(|pid| {
            let argv = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            argv.strip_suffix(b"\0") == Some(KEEPER_NAME.as_bytes())
        })
    }

    fn parent(pid: Pid) -> Option<Pid> {
        // "pid (name) state ppid …", where the name may hold anything.
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        Pid::from_raw(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?)
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::io;
    use std::path::Path;

    use rustix::process::Pid;

    pub(crate) fn own_binary(binary: &Path) -> &Path {
        binary
    }

    pub(crate) fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn children() -> impl Iterator<Item = Pid> {
        std::iter::empty()
    }

    /// Whether a run started this process. Only its environment can tell here.
    pub fn is_below_keeper() -> bool {
        false
    }
}
