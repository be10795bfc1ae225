//! Collects problems while the checks go on.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use skep_protocol::{Place, text, value};

use crate::problem::{MAX_PROBLEMS, Trail};
use crate::{Glob, Problem, Problems, Read, Template, habits, unknown};

/// A method that returns `None` has reported why.
#[derive(Default)]
pub(super) struct Checker {
    problems: Vec<Problem>,
    /// Whether the document is one that a run has stored, and must still open.
    pub(super) is_stored: bool,
}

impl Checker {
    /// What `check` builds, unless it found a problem on the way.
    pub(super) fn run<T>(check: impl FnOnce(&mut Self) -> Option<T>) -> Result<T, Problems> {
        let mut checker = Self::default();
        check(&mut checker).filter(|_| !checker.has_problems()).ok_or(Problems(checker.problems))
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Whether further problems would go unreported.
    pub(super) fn is_full(&self) -> bool {
        self.problems.len() >= MAX_PROBLEMS
    }

    pub(super) fn report(&mut self, trail: &Trail, message: impl ToString) {
        let problem = Problem::new(trail.clone(), text::head(&message.to_string(), 1000));
        if !self.is_full() && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub(super) fn refuse<T>(&mut self, trail: &Trail, message: impl ToString) -> Option<T> {
        self.report(trail, message);
        None
    }

    pub(super) fn accept<T>(
        &mut self,
        trail: &Trail,
        result: Result<T, impl ToString>,
    ) -> Option<T> {
        result.map_err(|why| self.report(trail, why)).ok()
    }

    /// Reports each of `fields` that is given, as having no meaning `here`.
    pub(super) fn forbid(&mut self, trail: &Trail, here: &str, fields: &[(&str, bool)]) {
        for (field, _) in fields.iter().filter(|(_, given)| *given) {
            self.report(&trail.to(field), format!("`{field}` has no meaning {here}"));
        }
    }

    /// Reads one of the structs of [`crate::file`].
    pub(super) fn fields<T: DeserializeOwned>(&mut self, json: &Value, trail: &Trail) -> Option<T> {
        if !json.is_object() {
            let why =
                format!("expected fields, as in `name: value`, but found {}", value::kind(json));
            return self.refuse(trail, why);
        }
        let error = match serde_path_to_error::deserialize(json) {
            Ok(fields) => return Some(fields),
            Err(error) => error,
        };
        let trail = error.path().iter().fold(trail.clone(), |trail, segment| match segment {
            Segment::Seq { index } => trail.to(index),
            Segment::Map { key } => trail.to(key),
            Segment::Enum { .. } | Segment::Unknown => trail,
        });
        self.refuse(&trail, reword(&error.inner().to_string()))
    }

    pub(super) fn glob(&mut self, pattern: &str, trail: &Trail) -> Option<Glob> {
        if pattern.contains("${{") {
            return self.refuse(trail, "a glob is written out: it cannot hold `${{ }}`");
        }
        self.accept(trail, pattern.parse::<Place>()).map(|_| Glob::new(pattern))
    }

    pub(super) fn globs(&mut self, patterns: &[String], trail: &Trail) -> Vec<Glob> {
        let glob = |(at, text): (usize, &String)| self.glob(text, &trail.to(at));
        patterns.iter().enumerate().filter_map(glob).collect()
    }

    pub(super) fn template(
        &mut self,
        json: &Value,
        trail: &Trail,
        mut allow: impl FnMut(&Read) -> Result<(), String>,
    ) -> Option<Template> {
        let parsed = Template::parse(json, trail, &mut allow);
        let template =
            parsed.map_err(|problem| self.report(&problem.trail, problem.message)).ok()?;
        if let Some(why) = template.misreading().filter(|_| !self.is_stored) {
            return self.refuse(trail, why);
        }
        Some(template)
    }
}

/// Puts serde's messages in a user's words. It lists the names that it knows between backquotes.
pub(crate) fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2).filter(|name| *name != "$schema");
    let what = [("unknown field", "field"), ("unknown variant", "value")];
    match (what.iter().find(|(start, _)| message.starts_with(start)), quoted.next()) {
        (Some((_, "field")), Some(name)) if let Some(advice) = habits::for_field(name) => advice,
        (Some((_, what)), Some(name)) => unknown(what, name, quoted),
        _ => {
            let Some((found, expected)) = message.rsplit_once(", expected ") else {
                return message.to_owned();
            };
            let plain = |words: &str| match words {
                "a sequence" | "sequence" => "a list".to_owned(),
                "u32" | "u64" => "a whole number from 0".to_owned(),
                "u16" => "a number from 0 to 65535".to_owned(),
                "i32" => "a whole number".to_owned(),
                "f64" => "a number".to_owned(),
                _ if words == "map" || words.starts_with("struct ") => "a map".to_owned(),
                _ => words.to_owned(),
            };
            let found = found.split_once(": ").map_or(found, |(_, found)| found);
            format!("expected {}, but found {}", plain(expected), plain(found))
        }
    }
}

/// Step and input names are read in expressions, as in `steps.name`.
pub(super) fn is_identifier(name: &str) -> Result<(), &'static str> {
    let valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.len() <= 128
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    valid.then_some(()).ok_or("a name is up to 128 letters, digits and `_`, with no digit first")
}
