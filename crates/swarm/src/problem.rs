//! What is wrong with a file or a plan, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use skep_protocol::text;

/// How many problems are reported at once.
pub(crate) const MAX_PROBLEMS: usize = 20;

/// The way from the top of a document to one of its values: keys, and list positions as text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Trail(pub(crate) Vec<String>);

impl Trail {
    /// The way to a field at the top of a document.
    pub(crate) fn of(field: &str) -> Self {
        Self(vec![field.into()])
    }

    /// Visits each string in `value`, which stands here, with its own trail.
    pub(crate) fn each_text(&mut self, value: &Value, visit: &mut impl FnMut(&Self, &str)) {
        let mut descend = |part: String, inner: &Value| {
            self.0.push(part);
            self.each_text(inner, visit);
            self.0.pop();
        };
        match value {
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    descend(at.to_string(), item);
                }
            }
            Value::Object(entries) => {
                for (key, entry) in entries {
                    descend(key.clone(), entry);
                }
            }
            Value::String(text) => visit(self, text),
            _ => {}
        }
    }

    pub(crate) fn to(&self, part: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([part.to_string()]).collect())
    }
}

/// One fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// A plan has no file.
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    pub(crate) trail: Trail,
    pub message: String,
}

impl Problem {
    pub(crate) fn new(trail: Trail, message: impl ToString) -> Self {
        Self { file: None, line: None, trail, message: message.to_string() }
    }

    /// A fault of a whole file.
    pub fn in_file(file: &Path, message: impl ToString) -> Self {
        Self { file: Some(file.to_owned()), ..Self::new(Trail::default(), message) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if !self.trail.0.is_empty() {
            write!(f, "{}: ", text::head(&self.trail.0.join("."), 200))?;
        }
        f.write_str(&self.message)
    }
}

/// The faults of a file or a plan, one a line. Never empty.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// Whether one letter is missing, added or wrong, or two are swapped.
pub fn is_slip(written: &str, meant: &str) -> bool {
    written.len().abs_diff(meant.len()) <= char::MAX.len_utf8()
        && strsim::damerau_levenshtein(written, meant) == 1
}

/// Says that there is no `what` called `name`, and offers the nearest of the `known` names.
pub fn unknown<S: AsRef<str>>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = S>,
) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(S::as_ref).collect();
    format!("unknown {what} `{}`; {}", text::head(name, 100), suggest(name, &known))
}

/// The known name that `name` may be a misspelling of.
pub fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let likeness = |other: &str| {
        let [a, b] = [name, other].map(|name| text::head(name, 100).to_lowercase());
        let extends = a.len().min(b.len()) >= 3 && (a.contains(&b) || b.contains(&a));
        strsim::normalized_damerau_levenshtein(&a, &b).max(if extends { 0.6 } else { 0.0 })
    };
    let scored = known.iter().rev().map(|other| (likeness(other), *other));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= 0.5).map(|best| best.1)
}

/// Offers the nearest of the `known` names, or else lists them.
pub fn suggest(name: &str, known: &[&str]) -> String {
    const LISTED: usize = 24;
    match nearest(name, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none".into(),
        None => {
            let more = if known.len() > LISTED { ", …" } else { "" };
            let names = known[..known.len().min(LISTED)].join(", ");
            format!("known: {}{more}", text::head(&names, 600))
        }
    }
}
