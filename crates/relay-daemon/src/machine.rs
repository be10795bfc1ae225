//! The real machine, as the broker's [`Host`].

use std::path::PathBuf;

use jiff::tz::TimeZone;
use skep_os::{Process, time_zone};
use skep_relay::{Descent, Host, Login};
use skep_relay_client::RelayDir;

#[derive(Default)]
pub struct Machine {
    /// The `argv[0]` of the process below which a run's tasks stand.
    pub(crate) task_parent: &'static str,
    pub(crate) relay: Option<RelayDir>,
}

impl Host for Machine {
    fn random(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the system has randomness");
    }

    fn is_running(&self, pid: u32) -> bool {
        Process::is_running(pid)
    }

    fn descent(&self, pid: u32) -> Descent {
        // Whoever started the broker has nothing to do with what the broker starts.
        let chain: Vec<_> =
            Process::chain(pid).take_while(|process| process.pid != std::process::id()).collect();
        let mut keys = chain.iter().map(|process| match &self.relay {
            Some(dir) => dir.key(process),
            None => process.key(),
        });
        let in_task = chain
            .iter()
            .skip(1)
            .any(|process| process.argv().first().is_some_and(|name| name == self.task_parent));
        Descent { own: keys.next(), ancestors: keys.collect(), in_task }
    }

    fn real_path(&self, path: &str) -> Option<PathBuf> {
        std::fs::canonicalize(path).ok()
    }

    fn time_zone(&self) -> TimeZone {
        time_zone()
    }

    fn login(&self) -> Result<Option<Login>, String> {
        self.relay.as_ref().map_or(Ok(None), Login::read)
    }
}
