//! Where nothing marks a subagent's hooks, they are known by their time: they run between the start
//! and the end of the call that delegates. A file has one byte for each such call in flight.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use skep_relay_client::RelayDir;

use super::payload::Payload;
use crate::Harness;
use crate::harness::Point;

pub(super) struct Delegation(Option<(&'static str, PathBuf)>);

impl Delegation {
    pub(super) fn of(dir: &RelayDir, harness: &Harness, pid: u32) -> Self {
        let file = || dir.path.join(format!("delegating-{pid}"));
        Self(harness.hooks.unmarked_delegate.map(|tool| (tool, file())))
    }

    /// Takes note of an event, and returns whether it may be a subagent's.
    pub(super) fn hides(&self, point: Point, payload: &Payload) -> io::Result<bool> {
        let Some((tool, path)) = &self.0 else { return Ok(false) };
        let delegates = payload.calls.iter().any(|call| call.tool == *tool);
        let step = match point {
            Point::Delegate if delegates => 1,
            Point::Tool if delegates => -1,
            Point::Delegate | Point::Tool => return Ok(point == Point::Delegate || path.exists()),
            // No call outlasts its turn, though one that is cancelled never says so.
            _ if path.exists() => return fs::remove_file(path).map(|()| false),
            _ => return Ok(false),
        };
        let file = File::options().create(true).append(true).open(path)?;
        file.lock()?;
        let calls = file.metadata()?.len().saturating_add_signed(step);
        if calls == 0 { fs::remove_file(path) } else { file.set_len(calls) }.map(|()| calls > 0)
    }
}
