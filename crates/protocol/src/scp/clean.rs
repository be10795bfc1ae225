//! Takes out of text what a reader would not see, and cuts it to size.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::{redact, redact_cut};

/// The control characters of 7.9.
pub fn is_control(c: char) -> bool {
    match c {
        '\n' | '\r' | '\t' => false,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}' => {
            true
        }
        '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fff9}'..='\u{fffb}' => true,
        '\u{e0000}'..='\u{e007f}' => true,
        _ => c.is_control(),
    }
}

pub fn without_controls(text: &str) -> String {
    text.replace(is_control, "")
}

/// Removes controls, and leaves one space for each run of white space.
pub fn line(text: &str) -> String {
    without_controls(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first `chars` characters.
pub fn head(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// A redacted line of at most `chars` characters, for a title or a summary.
pub fn summary(text: &str, chars: usize) -> String {
    head(&line(&redact(&without_controls(text))), chars).trim_end().to_owned()
}

/// A program's output as it ended up on a terminal, without credentials (9.3).
pub fn output(text: &str) -> String {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(\x07|\x1b\\)?|[ -/]*[0-~])")
            .expect("the pattern is valid")
    });
    let plain = if text.contains('\x1b') { ESCAPES.replace_all(text, "") } else { text.into() };
    let plain = without_controls(&plain);
    let lines = plain.split('\n').map(|line| {
        let line = line.trim_end_matches('\r');
        line.rsplit_once('\r').map_or(line, |(_, last)| last)
    });
    redact_cut(&lines.collect::<Vec<_>>().join("\n")).trim_matches('\n').trim_end().to_owned()
}

/// The end of `text` in at most `bytes`, from the start of a line where that loses little (9.3).
pub fn tail(text: &str, bytes: usize) -> String {
    const NOTICE: &str = "[earlier output cut]\n";
    if text.len() <= bytes {
        return text.to_owned();
    }
    let notice = if bytes > NOTICE.len() { NOTICE } else { "" };
    let room = bytes - notice.len();
    let cut = text.ceil_char_boundary(text.len() - room);
    let line_start = text[..cut].rfind('\n').map_or(0, |at| at + 1);
    let start = match text[cut..].find('\n').map(|at| cut + at + 1) {
        _ if line_start == cut => cut,
        Some(next) if next - line_start <= room || text.len() - next >= room / 2 => next,
        _ => cut,
    };
    format!("{notice}{}", &text[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_what_a_terminal_would_show() {
        let raw = "\x1b]0;title\x07\x1b[1;32mok\x1b[0m\r\n10%\r50%\r100%\n\u{202e}done\x00\n";
        assert_eq!(output(raw), "ok\n100%\ndone");
    }

    #[test]
    fn a_tail_starts_at_a_line_unless_that_loses_most_of_it() {
        let lines = "0123456789\n".repeat(9) + "end";
        assert_eq!(tail(&lines, 41), "[earlier output cut]\n0123456789\nend");
        let long = "é".repeat(100) + "\nend";
        assert_eq!(tail(&long, 40), format!("[earlier output cut]\n{}\nend", "é".repeat(7)));
        assert_eq!(tail("abcdef", 3), "def");
        assert_eq!(tail("abc", 3), "abc");
    }
}
