//! Carries what tasks write, which is not journaled, from a run's owner to readers in any process.
//!
//! The owner appends it to a tape in memory, and never waits for a reader. A reader whispers how far
//! it has got, and the owner whispers what follows. Whispers may be lost, so each has its place on
//! the tape, and a reader that finds a gap asks again.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skep_protocol::{Data, value};
use skep_store::{Overheard, RunId, Store, Topic};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::journal::TaskId;

/// When a tape is longer than this, its older half is dropped.
const MAX_BYTES: usize = 2 << 20;
/// So much is whispered at once, which fits a pipe and a listener's queue.
const BURST_BYTES: usize = 16 << 10;
/// A whisper's head has four numbers.
const PIECE_BYTES: usize = Topic::LINE_BYTES - 60;
/// JSON never has this, and a whisper has no line break.
const SEPARATOR: char = '\u{1e}';
const ASK_PERIOD: Duration = Duration::from_millis(250);
/// An owner goes on whispering for so long after a reader has asked, and answers for so long after it has let go of the run.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) task: TaskId,
    pub(crate) attempt: u32,
    /// How many replies of its model had been journaled.
    pub(crate) reply: u32,
    pub(crate) said: Said,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Said {
    Text(String),
    Void,
    Progress(Data),
}

#[derive(Default)]
struct Tape {
    /// The place of the first byte that it still has.
    start: usize,
    text: String,
}

pub(crate) struct Recorder(watch::Sender<Tape>);

impl Recorder {
    pub(crate) fn start(store: Arc<dyn Store>, run: RunId) -> Self {
        let (sender, tape) = watch::channel(Tape::default());
        let asks = store.watch(Topic::ToOwner(run.clone())).overhear();
        tokio::spawn(serve(store, run, asks, tape));
        Self(sender)
    }

    pub(crate) fn record(&self, entry: &Entry) {
        self.0.send_modify(|tape| {
            tape.text += &value::json(entry).to_string();
            tape.text.push(SEPARATOR);
            if tape.text.len() > MAX_BYTES {
                let half = tape.text.floor_char_boundary(MAX_BYTES / 2);
                let cut = tape.text[..half].rfind(SEPARATOR).map_or(0, |at| at + 1);
                tape.start += tape.text.drain(..cut).as_str().len();
            }
        });
    }
}

fn numbers<const N: usize>(line: &str) -> Option<([usize; N], &str)> {
    let mut words = line.splitn(N + 1, ' ');
    let numbers = Vec::from_iter(words.by_ref().take(N).map_while(|word| word.parse().ok()));
    Some((numbers.try_into().ok()?, words.next().unwrap_or_default()))
}

async fn serve(
    store: Arc<dyn Store>,
    run: RunId,
    mut asks: Overheard,
    mut tape: watch::Receiver<Tape>,
) {
    // A later owner's tape has a higher number.
    let number = jiff::Timestamp::now().as_microsecond() as usize;
    // The first whisper is for a reader that has been asking in vain, and has no text.
    let (mut sent, mut wanted_until, mut closes, mut owes_word) = (0, Instant::now(), None, true);
    loop {
        let is_behind = {
            let (tape, is_wanted) = (tape.borrow_and_update(), Instant::now() < wanted_until);
            let (end, burst_end) =
                (tape.start + tape.text.len(), sent.max(tape.start) + BURST_BYTES);
            sent = sent.max(tape.start);
            while std::mem::take(&mut owes_word) || (is_wanted && sent < end.min(burst_end)) {
                let rest =
                    tape.text.get(sent - tape.start..).filter(|_| is_wanted).unwrap_or_default();
                let piece = &rest[..rest.floor_char_boundary(PIECE_BYTES)];
                store.whisper(
                    Topic::FromOwner(run.clone()),
                    format!("{number} {} {end} {sent} {piece}", tape.start),
                );
                sent = if piece.is_empty() && is_wanted { end } else { sent + piece.len() };
            }
            is_wanted && sent < end
        };
        tokio::select! {
            ask = asks.next() => if let Some(([asked_of, place], _)) = numbers(&ask) {
                let place = if asked_of == number { place } else { 0 };
                sent = if Instant::now() < wanted_until { sent.min(place) } else { place };
                (wanted_until, owes_word) = (Instant::now() + LINGER, true);
            },
            () = sleep(Duration::from_millis(2)), if is_behind => {}
            changed = tape.changed(), if closes.is_none() && !is_behind => closes = changed.err().map(|_| Instant::now() + LINGER),
            () = sleep_until(closes.unwrap_or(wanted_until)), if closes.is_some() => return,
        }
    }
}

/// Reads the tapes of a run's owners, one after another.
pub(crate) struct Player {
    store: Arc<dyn Store>,
    run: RunId,
    heard: Overheard,
    tape: usize,
    place: usize,
    /// How long the tape was when its owner last whispered.
    end: usize,
    unfinished: String,
    asked: Option<(Instant, usize)>,
}

impl Player {
    pub(crate) fn new(store: Arc<dyn Store>, run: RunId) -> Self {
        let heard = store.watch(Topic::FromOwner(run.clone())).overhear();
        Self {
            store,
            run,
            heard,
            tape: 0,
            place: 0,
            end: 0,
            unfinished: String::new(),
            asked: None,
        }
    }

    /// Whether it has all that the owner had when that last whispered.
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.place >= self.end
    }

    pub(crate) fn ask(&mut self) {
        self.store
            .whisper(Topic::ToOwner(self.run.clone()), format!("{} {}", self.tape, self.place));
        self.asked = Some((Instant::now(), self.place));
    }

    /// Waits for a whisper, and gives the entries that it completes. It asks only a run that `is_owned`.
    pub(crate) async fn next(&mut self, is_owned: bool) -> Vec<Entry> {
        loop {
            let ask_at = self.asked.map_or_else(Instant::now, |(at, _)| at + ASK_PERIOD);
            tokio::select! {
                biased;
                line = self.heard.next() => return self.take(&line).unwrap_or_default(),
                () = crate::driver::wake_at(Some(ask_at)), if is_owned => self.ask(),
            }
        }
    }

    fn take(&mut self, line: &str) -> Option<Vec<Entry>> {
        let ([tape, start, end, place], piece) = numbers(line)?;
        if tape > self.tape {
            (self.tape, self.place, self.asked) = (tape, 0, None);
            self.unfinished.clear();
        }
        (tape == self.tape).then_some(())?;
        if self.place < start {
            self.place = start;
            self.unfinished.clear();
        }
        self.end = end;
        let Some(known) = self.place.checked_sub(place) else {
            if self.asked.is_none_or(|(_, place)| place != self.place) {
                self.ask();
            }
            return None;
        };
        let new = piece.get(known..)?;
        self.place += new.len();
        self.unfinished += new;
        let whole = self.unfinished.len() - new.len() + new.rfind(SEPARATOR)?;
        let entries = self.unfinished.drain(..=whole);
        Some(
            entries
                .as_str()
                .split(SEPARATOR)
                .filter_map(|entry| serde_json::from_str(entry).ok())
                .collect(),
        )
    }
}
