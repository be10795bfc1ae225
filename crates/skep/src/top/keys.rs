//! What each key does in `skep top`.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use skep_protocol::Answer;
use skep_store::RunId;

use super::rows::Asked;
use super::screen::{Mode, Screen};

const PAGE_LINES: usize = 10;

/// What a key asks to be done outside the screen.
pub(super) enum Order {
    Quit,
    ToggleFold,
    Answer(Asked, Answer),
    Steer { to: String, text: String },
    Attach(String),
    End(String),
    Cancel(RunId),
}

fn edit(text: &mut String, key: KeyCode) {
    match key {
        KeyCode::Char(letter) => text.push(letter),
        KeyCode::Backspace => drop(text.pop()),
        _ => {}
    }
}

impl Screen {
    pub(super) fn take(&mut self, event: Event) -> Option<Order> {
        match (event, &mut self.mode) {
            (Event::Key(key), _) => return self.press(key),
            (
                Event::Paste(pasted),
                Mode::Steer { text, .. } | Mode::Answer { note: text, is_typing: true, .. },
            ) => {
                text.push_str(&pasted.replace("\r\n", "\n").replace('\r', "\n"));
            }
            _ => {}
        }
        None
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Order> {
        self.notice = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Order::Quit);
        }
        match (std::mem::take(&mut self.mode), key.code) {
            (Mode::Browse, key) => return self.browse(key),
            (_, KeyCode::Esc) => self.scroll = 0,
            (Mode::End { name, run }, KeyCode::Char('y')) => {
                return Some(run.map_or(Order::End(name), Order::Cancel));
            }
            (Mode::End { .. }, _) => {}
            (Mode::Steer { to, text }, KeyCode::Enter) => {
                return (!text.trim().is_empty()).then_some(Order::Steer { to, text });
            }
            (Mode::Steer { to, mut text }, key) => {
                edit(&mut text, key);
                self.mode = Mode::Steer { to, text };
            }
            (Mode::Answer { asked, mut note, mut is_typing, has_seen_all }, key) => {
                let words = (!note.is_empty()).then(|| note.clone());
                let mut answer = None;
                match key {
                    KeyCode::Enter => is_typing = false,
                    key if is_typing => edit(&mut note, key),
                    KeyCode::Char('w') => is_typing = true,
                    KeyCode::Char('y') if has_seen_all => {
                        answer = Some(Answer { note: words, ..Answer::plain(true) });
                    }
                    KeyCode::Char('Y') if has_seen_all && asked.always().is_some() => {
                        answer = Some(Answer::always(words));
                    }
                    KeyCode::Char('n') => {
                        answer = Some(Answer { note: words, ..Answer::plain(false) });
                    }
                    KeyCode::Down => self.scroll += 1,
                    KeyCode::PageDown => self.scroll += PAGE_LINES,
                    KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
                    KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(PAGE_LINES),
                    _ => {}
                }
                if let Some(answer) = answer {
                    self.scroll = 0;
                    return Some(Order::Answer(asked, answer));
                }
                self.mode = Mode::Answer { asked, note, is_typing, has_seen_all };
            }
        }
        None
    }

    fn browse(&mut self, key: KeyCode) -> Option<Order> {
        match key {
            KeyCode::Char('q') => return Some(Order::Quit),
            KeyCode::Char('f') => return Some(Order::ToggleFold),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.scroll += PAGE_LINES,
            KeyCode::PageDown => self.scroll = self.scroll.saturating_sub(PAGE_LINES),
            KeyCode::Char(letter) => return self.act_on_row(letter),
            _ => {}
        }
        None
    }

    fn step(&mut self, by: isize) {
        let at = self.position().map_or(0, |at| at.saturating_add_signed(by));
        if let Some(row) = self.rows.get(at) {
            (self.chosen, self.scroll) = (Some(row.key.clone()), 0);
        }
    }

    fn act_on_row(&mut self, letter: char) -> Option<Order> {
        let row = self.row()?;
        match (letter, row.asked.clone(), &row.run) {
            ('a', Some(asked), _) => {
                (self.mode, self.scroll) = (
                    Mode::Answer {
                        asked,
                        note: String::new(),
                        is_typing: false,
                        has_seen_all: false,
                    },
                    0,
                );
            }
            ('a', None, _) => {
                self.notice = Some(format!(
                    "{} has no question. Messages to you are in `skep inbox`.",
                    row.name
                ));
            }
            ('s' | 't', _, Some(_)) => {
                self.notice = Some("That is a run. Choose one of its coding agents.".into());
            }
            ('s', ..) => self.mode = Mode::Steer { to: row.key.clone(), text: String::new() },
            ('t', ..) => return Some(Order::Attach(row.name.clone())),
            ('e', _, run) => self.mode = Mode::End { name: row.name.clone(), run: run.clone() },
            _ => {}
        }
        None
    }
}
