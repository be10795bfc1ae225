//! The process table, and harness-instance keys (E.3).

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use skep_protocol::scp::Instance;

/// How `ps -o lstart=` spells a time, with dashes for its spaces.
const START: &str = "%a-%b-%-d-%H:%M:%S-%Y";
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

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        table::read(pid)
    }

    /// The very process that a key names, and not a later one with its id.
    pub fn with_key(key: &Instance) -> Option<Self> {
        Self::read(key.pid()?).filter(|it| it.key() == *key)
    }

    /// One that is hidden from this user counts. One that waits to be reaped does not.
    pub fn is_running(pid: u32) -> bool {
        let probe = i32::try_from(pid).ok().and_then(Pid::from_raw).map(test_kill_process);
        probe.is_some_and(|probe| {
            probe == Err(Errno::PERM) || (probe.is_ok() && table::is_alive(pid))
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
        table::argv(self.pid)
    }
}

#[cfg(target_os = "linux")]
use proc as table;
#[cfg(not(target_os = "linux"))]
use ps as table;

#[cfg(target_os = "linux")]
mod proc {
    use std::fs::{self, File};
    use std::io::Read;

    use rustix::time::{ClockId, clock_gettime};

    use super::{Process, Timestamp};

    /// The parent, and the start in clock ticks since the boot.
    fn stat(pid: u32) -> Option<(u32, u64)> {
        // "pid (name) state ppid …", where the name may hold anything. One read gives it all.
        let mut stat = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        let fields = stat[..length].rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(fields).ok()?.split_whitespace();
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        Some((fields.next()?.parse().ok()?, fields.nth(17)?.parse().ok()?))
    }

    pub(super) fn is_alive(pid: u32) -> bool {
        stat(pid).is_some()
    }

    pub(super) fn read(pid: u32) -> Option<Process> {
        let (parent, ticks) = stat(pid)?;
        // The `btime` of /proc/stat, which is slow to read.
        let boot = clock_gettime(ClockId::Realtime) - clock_gettime(ClockId::Boottime);
        let second =
            boot.tv_sec.checked_add_unsigned(ticks / rustix::param::clock_ticks_per_second())?;
        Some(Process { pid, parent, started: Timestamp::from_second(second).ok()? })
    }

    pub(super) fn argv(pid: u32) -> Vec<String> {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect()
    }
}

#[cfg(any(test, not(target_os = "linux")))]
mod ps {
    use super::{Process, START, time_zone};

    fn words(pid: u32, columns: &str) -> Vec<String> {
        let mut ps = std::process::Command::new("ps");
        let output = ps
            .env("LC_ALL", "C")
            .args(["-ww", "-p", &pid.to_string()])
            .args(columns.split(' ').flat_map(|it| ["-o", it]))
            .output();
        let output = output.map(|it| it.stdout).unwrap_or_default();
        String::from_utf8_lossy(&output).split_whitespace().map(Into::into).collect()
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn is_alive(_: u32) -> bool {
        true
    }

    pub(super) fn read(pid: u32) -> Option<Process> {
        let words = words(pid, "ppid= lstart=");
        let (parent, start) = words.split_first()?;
        let started = jiff::civil::DateTime::strptime(START, start.join("-"))
            .ok()?
            .to_zoned(time_zone())
            .ok()?;
        Some(Process { pid, parent: parent.parse().ok()?, started: started.timestamp() })
    }

    pub(super) fn argv(pid: u32) -> Vec<String> {
        words(pid, "args=")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_process_table_agrees_with_ps() {
        let pid = std::process::id();
        let own = Process::read(pid).unwrap();
        assert_eq!(Some(&own), ps::read(pid).as_ref());
        assert_eq!(own.argv().first(), ps::argv(pid).first());
        assert!(own.key().is_full());
    }
}
