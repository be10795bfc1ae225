//! How a call to a model fails.

use std::fmt;
use std::time::Duration;

use skep_protocol::Failure;

use crate::Tokens;

#[derive(Debug, Clone, PartialEq)]
pub struct ModelError {
    pub failure: Failure,
    pub(crate) kind: Kind,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    /// The provider answered with an error that no wait mends.
    Refused {
        status: u16,
        complaint: String,
    },
    /// Something answered, but not as a model does.
    NotAReply,
    /// The provider is under load. It may have `asked` for a pause.
    Busy {
        status: u16,
        asked: Option<Duration>,
    },
    Unreachable,
    /// A reply began and did not end well, after so many tokens.
    BrokenOff(Tokens),
    Other,
}

impl ModelError {
    pub(crate) fn passing(kind: Kind, why: impl ToString) -> Self {
        Self { failure: Failure::passing(why), kind }
    }

    pub(crate) fn broken_off(why: impl fmt::Display) -> Self {
        Self::passing(Kind::BrokenOff(Tokens::default()), format!("its reply broke off: {why}"))
    }

    /// Adds the tokens that a reply had come to, if it broke off.
    pub(crate) fn after(self, tokens: Tokens) -> Self {
        if matches!(self.kind, Kind::BrokenOff(_)) {
            Self { kind: Kind::BrokenOff(tokens), ..self }
        } else {
            self
        }
    }

    pub(crate) fn not_a_reply(why: impl fmt::Display) -> Self {
        let why = format!("the answer is not a model's reply; check `base_url`: {why}");
        Self::passing(Kind::NotAReply, why)
    }

    /// Whether the provider was there, and the fault lies with this one request or its answer.
    pub fn is_rejection(&self) -> bool {
        matches!(self.kind, Kind::Refused { status: 400 | 413 | 422, .. } | Kind::NotAReply)
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

impl From<Failure> for ModelError {
    fn from(failure: Failure) -> Self {
        Self { failure, kind: Kind::Other }
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        error.failure
    }
}

impl std::error::Error for ModelError {}
