//! What `skep doctor` can find.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Sound,
    /// It works, with less than one might expect.
    Limit,
    Fault,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// What is so, and how to mend it.
    pub text: String,
}

impl Finding {
    pub fn sound(text: impl ToString) -> Self {
        Self { verdict: Verdict::Sound, text: text.to_string() }
    }

    pub fn limit(text: impl ToString) -> Self {
        Self { verdict: Verdict::Limit, text: text.to_string() }
    }

    pub fn fault(text: impl ToString) -> Self {
        Self { verdict: Verdict::Fault, text: text.to_string() }
    }
}
