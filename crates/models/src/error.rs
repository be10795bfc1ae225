//! How a call to a model fails.

use std::fmt;

use skep_protocol::Failure;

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
    Other,
}

impl ModelError {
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
