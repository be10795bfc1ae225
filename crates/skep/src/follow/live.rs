//! The lines at the bottom of a terminal that show what is running now.

use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use jiff::Timestamp;
use skep_engine::Run;
use skep_engine::view::Standing;
use skep_protocol::text;

use crate::print;
use crate::style::{self, BUSY, FAINT};

const MAX_STEPS: usize = 12;
/// So many lines of a task's text are shown, out of so many of its last bytes.
const TEXT_LINES: usize = 6;
const TEXT_BYTES: usize = 4000;
const FRAME: Duration = Duration::from_millis(80);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub(super) struct Live {
    terminal: Term,
    /// How many lines are on the screen.
    height: usize,
    frames: usize,
    drawn: Instant,
    /// The lines of the steps, as they last were.
    steps: Vec<String>,
    /// The task that wrote last, and the end of its text.
    writing: Option<(String, String)>,
}

impl Live {
    pub(super) fn new() -> Self {
        Self {
            terminal: Term::stderr(),
            height: 0,
            frames: 0,
            drawn: Instant::now(),
            steps: Vec::new(),
            writing: None,
        }
    }

    pub(super) fn clear(&mut self) {
        if self.height > 0 {
            let _ = self.terminal.clear_last_lines(std::mem::take(&mut self.height));
        }
    }

    pub(super) fn draw(&mut self, run: &Run) {
        if self.drawn.elapsed() < FRAME {
            return;
        }
        self.writing.take_if(|(address, _)| !run.is_at_work(address));
        let room = usize::from(self.terminal.size().0).saturating_sub(TEXT_LINES + 4);
        (self.steps, self.frames, self.drawn) =
            (self.frame(run, room.clamp(1, MAX_STEPS)), self.frames + 1, Instant::now());
        self.paint();
    }

    /// Shows a piece of text at once. Of tasks that write side by side, the first is shown until it ends.
    pub(super) fn read(&mut self, address: &str, piece: Option<&str>) {
        let (writer, text) = self.writing.get_or_insert_with(|| (address.into(), String::new()));
        if writer != address {
            return;
        }
        match piece {
            Some(piece) => *text += piece,
            None => text.clear(),
        }
        if text.len() > 2 * TEXT_BYTES {
            text.drain(..text.floor_char_boundary(text.len() - TEXT_BYTES));
        }
        self.paint();
    }

    fn paint(&mut self) {
        if console::is_dumb() {
            return;
        }
        let (rows, columns) = self.terminal.size();
        let (width, mut lines) = (usize::from(columns.max(8)) - 1, Vec::new());
        if let Some((address, text)) = &self.writing {
            let text = text::printable(text).replace('\t', "  ");
            let wrapped = textwrap::wrap(&text, width - 2);
            lines.push(format!("{FAINT}{address}{FAINT:#}"));
            lines.extend(
                wrapped[wrapped.len().saturating_sub(TEXT_LINES)..]
                    .iter()
                    .map(|line| format!("{FAINT}│{FAINT:#} {line}")),
            );
        }
        lines.extend(self.steps.iter().cloned());
        // A line that wrapped or scrolled away would throw the count of lines off.
        lines.truncate(usize::from(rows.max(2)) - 1);
        for line in &mut lines {
            *line = truncate_str(line, width, "…").into_owned();
        }
        self.clear();
        print::note(lines.join("\n"));
        self.height = lines.len();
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
