//! Asks a run's questions at the terminal, one at a time.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, TryRecvError};

use serde_json::{Map, Value};
use skep_engine::scheduler::QuestionId;
use skep_engine::view::Question;
use skep_engine::{Run, Runs};
use skep_protocol::{Answer, text};

use super::outcome::describe_field;
use crate::{exit, print};

pub(super) struct Prompt {
    runs: Runs,
    /// Started for the first question: a run that asks none leaves the keyboard alone.
    keyboard: Option<Receiver<String>>,
    /// The keyboard has ended, as with Ctrl-D.
    closed: bool,
    current: Option<Dialogue>,
    asked: HashSet<QuestionId>,
}

/// One question, and what has been typed for it: first yes or no, and after a yes each field of its form.
struct Dialogue {
    question: Question,
    verdict: Option<Answer>,
    open_fields: VecDeque<(String, Value)>,
    filled: Map<String, Value>,
}

fn read_lines() -> Receiver<String> {
    let (lines, keyboard) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    keyboard
}

/// `y` or `n`, and then the note.
fn parse(line: &str) -> Option<Answer> {
    let (word, note) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
    let approved = match word.to_lowercase().as_str() {
        "y" | "yes" => true,
        "n" | "no" => false,
        _ => return None,
    };
    Some(Answer {
        approved,
        note: Some(note.trim().to_owned()).filter(|note| !note.is_empty()),
        value: None,
    })
}

impl Dialogue {
    fn invite(&self) {
        let _ = match self.open_fields.front() {
            Some((name, field)) => {
                write!(io::stderr(), "  {} ({}): ", text::one_line(name, 80), describe_field(field))
            }
            None => write!(io::stderr(), "  Answer y or n, and a note if you like: "),
        };
    }

    /// Takes a line, and gives the answer if that is whole and fits. An empty line leaves a field out.
    fn take(&mut self, line: &str) -> Option<Answer> {
        match self.open_fields.pop_front() {
            Some(_) if line.is_empty() => {}
            Some((name, field)) => _ = self.filled.insert(name, Question::read_field(&field, line)),
            None if self.verdict.insert(parse(line)?).approved => self.open_form(),
            None => {}
        }
        let verdict = self.verdict.clone().filter(|_| self.open_fields.is_empty())?;
        let value =
            self.question.value_of(std::mem::take(&mut self.filled)).filter(|_| verdict.approved);
        let checked = self.question.check(Answer { value, ..verdict });
        if let Err(why) = &checked {
            exit::complain(why);
            self.open_form();
        }
        checked.ok()
    }

    fn open_form(&mut self) {
        let fields = self.question.form().and_then(|form| form["properties"].as_object().cloned());
        self.open_fields = fields.into_iter().flatten().collect();
    }
}

impl Prompt {
    pub(super) fn new(runs: Runs) -> Self {
        Self { runs, keyboard: None, closed: false, current: None, asked: HashSet::new() }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed
    }

    pub(super) fn is_asking(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn next(&self, run: &Run) -> Option<Question> {
        run.questions().find(|question| !self.asked.contains(&question.id)).filter(|_| !self.closed)
    }

    pub(super) fn ask(&mut self, question: Question) {
        // What was typed before the question was shown is no answer to it.
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        self.keyboard.get_or_insert_with(read_lines).try_iter().for_each(drop);
        self.asked.insert(question.id);
        // Its fields are asked for one by one.
        let mut shown = question.clone();
        shown.schema = None;
        print::note(super::questions(&[shown]));
        self.current
            .insert(Dialogue {
                question,
                verdict: None,
                open_fields: VecDeque::new(),
                filled: Map::new(),
            })
            .invite();
    }

    /// Ends the line of a question that is still on the screen.
    pub(super) fn withdraw(&mut self) {
        if self.current.take().is_some() {
            print::note("");
        }
    }

    /// Takes in what has been typed. Returns whether the person is still answering.
    pub(super) fn listen(&mut self, run: &Run) -> bool {
        let (Some(dialogue), Some(keyboard)) = (&mut self.current, &self.keyboard) else {
            return false;
        };
        match keyboard.try_recv().map(|line| dialogue.take(&line)) {
            _ if !run.questions().any(|open| open.id == dialogue.question.id) => {
                print::note("(no longer asked)");
            }
            Err(TryRecvError::Empty) => return true,
            Ok(None) => {
                dialogue.invite();
                return true;
            }
            Err(TryRecvError::Disconnected) => {
                print::note("");
                self.closed = true;
            }
            // Through the store, like anyone else's, so that only the first answer counts.
            Ok(Some(answer)) => {
                let (runs, id, question) =
                    (self.runs.clone(), run.id().clone(), dialogue.question.clone());
                tokio::spawn(async move {
                    let answered =
                        runs.answer(&id, &question, answer, skep_access::signature().ok()).await;
                    answered.unwrap_or_else(|why| exit::complain(&why.to_string()));
                });
            }
        }
        self.current = None;
        false
    }
}
