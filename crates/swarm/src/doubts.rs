//! What a file may say, and most likely does not mean.

use crate::expr::ROOTS;
use crate::problem::Trail;
use crate::{Bundle, Problem};

const MOST: usize = 10;

impl Bundle {
    /// The texts of the main file that have an expression with a wrong marker.
    pub fn doubts(&self) -> Vec<Problem> {
        let mut doubts = Vec::new();
        Trail::default().each_text(self.document(), &mut |trail, text| {
            if has_wrong_marker(text) {
                let why = "this is plain text; an expression is written `${{ … }}`";
                doubts.push(Problem::new(trail.clone(), why));
            }
        });
        doubts.truncate(MOST);
        doubts
    }
}

fn has_wrong_marker(text: &str) -> bool {
    text.match_indices('{').any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        before.ends_with(['{', '$'])
            && !before.ends_with("${")
            && ROOTS
                .iter()
                .filter_map(|root| after.trim_start().strip_prefix(root))
                .any(|rest| rest.starts_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marker_that_is_nearly_right_is_doubted() {
        let wrong = [
            "{{ steps.a }}",
            "{{ item.a }}",
            "Dear ${inputs.name}",
            "${{ inputs.a }} {{inputs.b}}",
        ];
        assert_eq!(wrong.map(has_wrong_marker), [true; 4]);
        let right = ["${{ steps.a }}", "${HOME}", "{{ name }}", "{ steps.a }", "${{ {'a': 1} }}"];
        assert_eq!(right.map(has_wrong_marker), [false; 5]);
    }
}
