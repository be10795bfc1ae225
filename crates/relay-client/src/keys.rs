//! Keeping a process's key the same for as long as it lives.
//!
//! A key spells the process's start in local time (E.3), so it would change with the time zone, and on
//! Linux with the clock. Its agent would then be a stranger, and a stranger at a terminal is the
//! human. So the broker writes down the first key under which it knew each process, in a file named
//! after what does not change, and every later key is read from there.

use std::path::PathBuf;
use std::{fs, io};

use skep_os::Process;
use skep_protocol::scp::Instance;

use crate::RelayDir;
use crate::directory::write_whole;

const FOLDER: &str = "processes";

impl RelayDir {
    fn key_path(&self, process: &Process) -> PathBuf {
        self.path.join(FOLDER).join(process.lasting_name())
    }

    /// The key under which this relay knows a process, or would come to know it.
    pub fn key(&self, process: &Process) -> Instance {
        fs::read_to_string(self.key_path(process)).map_or_else(|_| process.key(), Instance)
    }

    /// The very process that a key names, and not a later one with its id.
    pub fn process(&self, key: &Instance) -> Option<Process> {
        Process::read(key.pid()?).filter(|process| self.key(process) == *key)
    }

    /// Does nothing for a key that names no process here, such as one from inside a sandbox.
    pub fn remember_key(&self, key: &Instance) -> io::Result<()> {
        match key.pid().and_then(Process::read) {
            Some(process) if process.fits(key) && !self.key_path(&process).exists() => {
                write_whole(&self.key_path(&process), &key.0)
            }
            _ => Ok(()),
        }
    }

    /// Deletes the keys of the processes that have ended.
    pub fn forget_ended_keys(&self) {
        for entry in fs::read_dir(self.path.join(FOLDER)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let pid = name.split('-').next().and_then(|pid| pid.parse().ok());
            let has_ended = match pid.and_then(Process::read) {
                Some(process) => process.lasting_name() != name,
                // A process that cannot be read just now may still run.
                None => !pid.is_some_and(Process::is_running),
            };
            if has_ended {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    /// The process as it would be read after the clock was set forward.
    fn after_step(process: &Process, seconds: i64) -> Process {
        let mut stepped = process.clone();
        stepped.started += SignedDuration::from_secs(seconds);
        stepped
    }

    #[test]
    fn a_key_outlasts_a_step_of_the_clock_and_not_its_process() {
        let folder = tempfile::tempdir().unwrap();
        let dir = RelayDir::at(folder.path()).unwrap();
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process::read(child.id()).unwrap();

        // Another process's key is ignored, and of those from other time zones the first stands.
        let elsewhere = after_step(&process, -900).key();
        for key in [&after_step(&process, 7).key(), &elsewhere, &process.key()] {
            dir.remember_key(key).unwrap();
        }
        dir.forget_ended_keys();
        assert_eq!(dir.key(&after_step(&process, 400 * 86_400 + 7)), elsewhere);
        assert_eq!(dir.process(&elsewhere), Some(process.clone()));

        child.kill().and_then(|()| child.wait()).unwrap();
        dir.forget_ended_keys();
        assert_eq!((dir.key(&process), dir.process(&elsewhere)), (process.key(), None));
    }
}
