//! Whoever sits at a run while it is driven.

use std::time::Duration;

use crate::Run;
use crate::journal::Line;

/// Follows a run as it goes.
pub trait Observer: Send {
    /// Called after each commit with its lines, and after each [`Self::refresh_period`] with none.
    fn observe(&mut self, run: &Run, lines: &[Line]);

    /// Set if it has something to do as time passes, such as redrawing a screen.
    fn refresh_period(&self) -> Option<Duration> {
        None
    }

    /// Called with each piece of text that the task at this address writes, masked. `None` voids the earlier ones.
    fn read(&mut self, _: &Run, _address: &str, _text: Option<&str>) {}

    /// Whether to stay with a run that can only wait. If not, it is left `waiting`.
    fn attends(&self, run: &Run) -> bool;
}

/// Shows nothing, and leaves a run that can only wait.
pub struct Unattended;

impl Observer for Unattended {
    fn observe(&mut self, _: &Run, _: &[Line]) {}

    fn attends(&self, _: &Run) -> bool {
        false
    }
}
