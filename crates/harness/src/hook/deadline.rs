//! Ends a hook that takes too long, wherever it is stuck.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Enough to start a broker on a busy machine, and half of what harnesses are told to allow.
const USUAL: Duration = Duration::from_secs(5);

pub(super) struct Deadline(Sender<Duration>);

impl Deadline {
    pub(super) fn start() -> io::Result<Self> {
        let (extend, extensions) = mpsc::channel();
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
            let mut left = USUAL;
            loop {
                match extensions.recv_timeout(left) {
                    Ok(more) => left = more + USUAL,
                    Err(RecvTimeoutError::Timeout) => std::process::exit(0),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self(extend))
    }

    /// Allows a wait of this long from now.
    pub(super) fn allow(&self, wait: Duration) {
        let _ = self.0.send(wait);
    }
}
