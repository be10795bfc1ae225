//! Files of variables, such as `.env`.
//!
//! Nothing in a value is expanded, as in Node and VS Code. The libraries for these files expand
//! `$NAME`, which would cut a password at its `$` without a word.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::document::plain_lines;

/// A line that is empty, a comment, or a name with a value, which in quotes may go over several lines.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""(?<double>(?:[^"\\]|\\.)*)"|'(?<single>[^']*)'|(?<bare>[^\s"'][^\n]*?)?"#;
    let assignment =
        format!(r"(?:export[ \t]+)?(?<name>[A-Za-z_][\w.-]*)[ \t]*=[ \t]*?(?:{value})");
    Regex::new(&format!(
        r"\A(?:[ \t]*(?:#[^\n]*)?|[ \t]*{assignment}(?:[ \t]+(?:#[^\n]*)?)?)(?:\n|\z)"
    ))
    .expect("a pattern")
});

/// The names and values in a file, in order. An error quotes nothing, since the values are secrets.
pub fn parse_env_file(text: &str) -> Result<Vec<(String, String)>, String> {
    let (text, mut variables, mut at) = (plain_lines(text), Vec::new(), 0);
    while at < text.len() {
        let Some(entry) = ENTRY.captures(&text[at..]).filter(|entry| !entry[0].contains('\0'))
        else {
            let line = text[..at].matches('\n').count() + 1;
            return Err(format!(
                "line {line} is not NAME=VALUE, or has a quote that is not closed"
            ));
        };
        at += entry[0].len();
        let Some(name) = entry.name("name") else { continue };
        let value = match entry.name("double") {
            Some(escaped) => unescape(escaped.as_str()),
            None => entry
                .name("single")
                .or(entry.name("bare"))
                .map_or("", |value| value.as_str())
                .into(),
        };
        variables.push((name.as_str().into(), value));
    }
    Ok(variables)
}

fn unescape(text: &str) -> String {
    let pieces = text.split(r"\\").map(|piece| piece.replace(r"\n", "\n").replace("\\\"", "\""));
    Vec::from_iter(pieces).join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_they_are_written() {
        let text = "\u{feff}# keys\r\nexport A=pa$s#word # why\r\n\r\nB = \"one\\n\\\"two\\\"\"\r\nC='x\r\n\\n'\nD=\nE=two words\nF= # none";
        let read = parse_env_file(text).unwrap();
        let values = Vec::from_iter(read.iter().map(|(name, value)| format!("{name}={value}")));
        assert_eq!(
            values,
            ["A=pa$s#word", "B=one\n\"two\"", "C=x\n\\n", "D=", "E=two words", "F="]
        );
    }

    #[test]
    fn a_fault_names_its_line_and_not_its_value() {
        for bad in ["A=1\nhunter2", "A=1\nB=\"hunter2\nC=3"] {
            let why = parse_env_file(bad).unwrap_err();
            assert!(why.starts_with("line 2 ") && !why.contains("hunter2"), "{why}");
        }
    }
}
