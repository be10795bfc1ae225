//! Asks a run's questions at the terminal, one at a time.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};

use skep_engine::scheduler::QuestionId;
use skep_engine::view::Question;
use skep_engine::{Run, Runs};
use skep_protocol::Answer;

use crate::{exit, print};

pub(super) struct Prompt {
    runs: Runs,
    /// Started for the first question: a run that asks none leaves the keyboard alone.
    keyboard: Option<Receiver<String>>,
    /// The keyboard has ended, as with Ctrl-D.
    closed: bool,
    current: Option<QuestionId>,
    asked: HashSet<QuestionId>,
}

fn read_lines() -> Receiver<String> {
    let (lines, keyboard) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    keyboard
}

fn invite() {
    let _ = write!(io::stderr(), "  Answer y or n, and a note if you like: ");
}

/// `y` or `n`, and then the note.
fn parse(line: &str) -> Option<Answer> {
    let (word, note) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
    let approved = match word.to_lowercase().as_str() {
        "y" | "yes" => true,
        "n" | "no" => false,
        _ => return None,
    };
    Some(Answer { approved, note: Some(note.trim().to_owned()).filter(|note| !note.is_empty()) })
}

impl Prompt {
    pub(super) fn new(runs: Runs) -> Self {
        Self { runs, keyboard: None, closed: false, current: None, asked: HashSet::new() }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed
    }

    pub(super) fn next(&self, run: &Run) -> Option<Question> {
        run.questions().find(|question| !self.asked.contains(&question.id)).filter(|_| !self.closed)
    }

    pub(super) fn ask(&mut self, question: &Question) {
        // What was typed before the question was shown is no answer to it.
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        self.keyboard.get_or_insert_with(read_lines).try_iter().for_each(drop);
        self.asked.insert(question.id);
        self.current = Some(question.id);
        print::note(super::questions(std::slice::from_ref(question)));
        invite();
    }

    /// Ends the line of a question that is still on the screen.
    pub(super) fn withdraw(&mut self) {
        if self.current.take().is_some() {
            print::note("");
        }
    }

    /// Takes in what has been typed. Returns whether the person is still answering.
    pub(super) fn listen(&mut self, run: &Run) -> bool {
        let (Some(question), Some(keyboard)) = (self.current, &self.keyboard) else { return false };
        match keyboard.try_recv().map(|line| parse(&line)) {
            _ if !run.questions().any(|open| open.id == question) => {
                print::note("(no longer asked)");
            }
            Err(TryRecvError::Empty) => return true,
            Ok(None) => {
                invite();
                return true;
            }
            Err(TryRecvError::Disconnected) => {
                print::note("");
                self.closed = true;
            }
            // Through the store, like anyone else's, so that only the first answer counts.
            Ok(Some(answer)) => {
                let (runs, id) = (self.runs.clone(), run.id().clone());
                tokio::spawn(async move {
                    runs.answer(&id, question, answer)
                        .await
                        .unwrap_or_else(|why| exit::complain(&why.to_string()));
                });
            }
        }
        self.current = None;
        false
    }
}
