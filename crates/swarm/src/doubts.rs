//! What a file may say, and most likely does not mean.

use serde_json::Value;

use crate::problem::Trail;
use crate::{Bundle, Problem};

const ROOTS: [&str; 4] = ["steps.", "inputs.", "secrets.", "event."];
const MOST: usize = 10;

impl Bundle {
    /// The texts of the main file that have an expression with a wrong marker.
    pub fn doubts(&self) -> Vec<Problem> {
        let mut doubts = Vec::new();
        look(self.document(), &mut Trail::default(), &mut doubts);
        doubts.truncate(MOST);
        doubts
    }
}

fn look(value: &Value, trail: &mut Trail, doubts: &mut Vec<Problem>) {
    let mut descend = |part: String, inner| {
        trail.0.push(part);
        look(inner, trail, doubts);
        trail.0.pop();
    };
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| descend(at.to_string(), item));
        }
        Value::Object(entries) => entries.iter().for_each(|(key, it)| descend(key.clone(), it)),
        Value::String(text) if has_wrong_marker(text) => doubts.push(Problem::new(
            trail.clone(),
            "this is plain text; an expression is written `${{ … }}`",
        )),
        _ => {}
    }
}

fn has_wrong_marker(text: &str) -> bool {
    text.match_indices('{').any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        before.ends_with(['{', '$'])
            && !before.ends_with("${")
            && ROOTS.iter().any(|root| after.trim_start().starts_with(root))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marker_that_is_nearly_right_is_doubted() {
        let wrong = ["{{ steps.a }}", "Dear ${inputs.name}", "${{ inputs.a }} {{inputs.b}}"];
        assert_eq!(wrong.map(has_wrong_marker), [true; 3]);
        let right = ["${{ steps.a }}", "${HOME}", "{{ name }}", "{ steps.a }", "${{ {'a': 1} }}"];
        assert_eq!(right.map(has_wrong_marker), [false; 5]);
    }
}
