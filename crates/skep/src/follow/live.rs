//! The lines at the bottom of a terminal that show what is running now.

use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use jiff::Timestamp;
use skep_engine::Run;
use skep_engine::view::Standing;

use crate::print;
use crate::style::{self, BUSY, FAINT};

const MAX_STEPS: usize = 12;
const FRAME: Duration = Duration::from_millis(80);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub(super) struct Live {
    terminal: Term,
    /// How many lines are on the screen.
    height: usize,
    frames: usize,
    drawn: Instant,
}

impl Live {
    pub(super) fn new() -> Self {
        Self { terminal: Term::stderr(), height: 0, frames: 0, drawn: Instant::now() }
    }

    pub(super) fn clear(&mut self) {
        if self.height > 0 {
            let _ = self.terminal.clear_last_lines(std::mem::take(&mut self.height));
        }
    }

    pub(super) fn draw(&mut self, run: &Run) {
        if self.drawn.elapsed() < FRAME || console::is_dumb() {
            return;
        }
        let (rows, columns) = self.terminal.size();
        let mut lines = self.frame(run, MAX_STEPS.min(usize::from(rows).saturating_sub(3)));
        // A line that wrapped would throw the count of lines off.
        for line in &mut lines {
            *line = truncate_str(line, usize::from(columns.max(2)) - 1, "…").into_owned();
        }
        self.clear();
        print::note(lines.join("\n"));
        (self.height, self.frames, self.drawn) = (lines.len(), self.frames + 1, Instant::now());
    }

    fn frame(&self, run: &Run, room: usize) -> Vec<String> {
        let (steps, now) = (run.tree(0), Timestamp::now());
        let among = |wanted: &[Standing]| {
            steps.iter().filter(|step| wanted.contains(&step.standing)).collect::<Vec<_>>()
        };
        let (busy, pending) =
            (among(&[Standing::Running, Standing::Waiting]), among(&[Standing::Pending]));
        let shown = busy.iter().chain(&pending).take(room).map(|step| {
            let mark = match step.standing {
                Standing::Running => {
                    format!("{BUSY}{}{BUSY:#}", SPINNER[self.frames % SPINNER.len()])
                }
                standing => style::mark(standing),
            };
            format!("{mark} {}", style::node(step, now))
        });
        let ended = steps.len() - busy.len() - pending.len();
        shown
            .chain([format!(
                "{FAINT}{ended} of {} ended{FAINT:#}",
                style::count(steps.len() as u64, "step")
            )])
            .collect()
    }
}
