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

    /// Whether it puts the run's questions to a person itself.
    fn asks_questions(&self) -> bool {
        false
    }

    /// Whether to stay when only a person can move the run on. If not, it is left `waiting`.
    fn attends(&self) -> bool;
}

/// Shows nothing, and leaves a run that needs a person waiting.
pub struct Unattended;

impl Observer for Unattended {
    fn observe(&mut self, _: &Run, _: &[Line]) {}

    fn attends(&self) -> bool {
        false
    }
}
