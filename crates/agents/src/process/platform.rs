//! What only Linux offers. Elsewhere, a process that leaves its group is out of reach, and none can
//! be confined.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;
    use std::{fs, io};

    use landlock::{
        ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
        RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
    };
    use rustix::process::{Pid, getpid, getppid, set_child_subreaper};
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

    use crate::KEEPER_NAME;
    use crate::sandbox::Confinement;

    /// The first Landlock that has TCP ports, and the newest that skep knows.
    const NEEDED: ABI = ABI::V4;
    const KNOWN: ABI = ABI::V10;
    const DNS_PORT: u16 = 53;

    /// Confines this thread, and whatever it becomes or starts.
    pub(crate) fn restrict(to: &Confinement) -> io::Result<()> {
        let mut ports = Vec::from_iter(
            to.connect.iter().map(|port| NetPort::new(*port, AccessNet::ConnectTcp)),
        );
        if !ports.is_empty() {
            let to_names = AccessNet::ConnectTcp | AccessNet::ConnectSendUdp;
            ports.extend([NetPort::new(DNS_PORT, to_names), NetPort::new(0, AccessNet::BindUdp)]);
        }
        // With its capabilities, root could read the runner's variables, and so its secrets.
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        let restrict = || {
            Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(NEEDED))?
                .handle_access(AccessNet::from_all(NEEDED))?
                .set_compatibility(CompatLevel::BestEffort)
                .handle_access(AccessFs::from_all(KNOWN))?
                .handle_access(AccessNet::from_all(KNOWN))?
                .scope(Scope::from_all(KNOWN))?
                .create()?
                .add_rules(path_beneath_rules(&to.read, AccessFs::from_read(KNOWN)))?
                .add_rules(path_beneath_rules(
                    &to.write,
                    AccessFs::from_all(KNOWN) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
                ))?
                .add_rules(ports.into_iter().map(Ok::<_, RulesetError>))?
                .set_compatibility(CompatLevel::HardRequirement)
                .restrict_self()
        };
        restrict().map(drop).map_err(|why| match why {
            RulesetError::HandleAccesses(_) => {
                io::Error::other("this kernel has none, or an older one")
            }
            other => io::Error::other(other),
        })
    }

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

    pub(crate) fn restrict(_: &crate::sandbox::Confinement) -> io::Result<()> {
        Err(io::Error::other("this is not Linux"))
    }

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
