//! The process table, and the harness-instance keys of scp/1 (E.3).

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use skep_protocol::scp::Instance;

use crate::system;

/// How `ps -o lstart=` spells a time, with dashes for its spaces.
pub(crate) const START: &str = "%a-%b-%-d-%H:%M:%S-%Y";
/// No real chain of processes is this long.
const LONGEST_CHAIN: usize = 256;

/// A process that has not exited.
#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub started: Timestamp,
}

/// The machine's time zone.
pub fn time_zone() -> TimeZone {
    // `TimeZone::system` first indexes every zone there is, which would double the cost of a send.
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
        let file =
            std::fs::read("/etc/localtime").ok().filter(|_| std::env::var_os("TZ").is_none());
        file.and_then(|data| TimeZone::tzif("Local", &data).ok()).unwrap_or_else(TimeZone::system)
    });
    ZONE.clone()
}

/// To the second, in that zone.
pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(time_zone()).strftime("%F %T").to_string()
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        system::read(pid)
    }

    /// The very process that a key names, and not a later one with its id.
    pub fn with_key(key: &Instance) -> Option<Self> {
        Self::read(key.pid()?).filter(|it| it.key() == *key)
    }

    /// One that is hidden from this user counts. One that waits to be reaped does not.
    pub fn is_running(pid: u32) -> bool {
        let probe = i32::try_from(pid).ok().and_then(Pid::from_raw).map(test_kill_process);
        probe.is_some_and(|probe| {
            probe == Err(Errno::PERM) || (probe.is_ok() && system::is_alive(pid))
        })
    }

    /// The process and those above it, as far as they can be read.
    pub fn chain(pid: u32) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::read(pid), |it| Self::read(it.parent)).take(LONGEST_CHAIN)
    }

    pub fn key(&self) -> Instance {
        Instance(format!("pid:{}:{}", self.pid, self.started.to_zoned(time_zone()).strftime(START)))
    }

    /// Its command line. Empty if that cannot be read.
    pub fn argv(&self) -> Vec<String> {
        system::argv(self.pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::portable;

    #[test]
    fn the_process_table_agrees_with_ps() {
        let pid = std::process::id();
        let own = Process::read(pid).unwrap();
        assert_eq!(Some(&own), portable::read(pid).as_ref());
        assert_eq!(own.argv().first(), portable::argv(pid).first());
        assert!(own.key().is_full());
    }
}
