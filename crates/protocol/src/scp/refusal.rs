//! Why a request was refused (5.5, Appendix C).

use serde::{Deserialize, Serialize};

/// The error codes of Appendix C.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    NotFound,
    InboxFull,
    RateLimited,
    LoopGuard,
    DataClassRefused,
    SecretRefused,
    PolicyRefused,
    TooLarge,
    InvalidParams,
    Unauthorized,
    MethodNotFound,
    ScopeRefused,
    Unavailable,
    JudgeRefused,
    NotLive,
}

/// A request that was understood, and changed nothing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    pub detail: Detail,
}

/// The `data` of an error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub code: Code,
    /// Seconds after which the same request may pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
    /// This is skep's own, and other brokers leave it out.
    #[serde(default, deserialize_with = "known_cause", skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<Cause>>,
    /// The judge's `side`, `categories` and `reason`.
    #[serde(flatten)]
    pub ruling: Box<serde_json::Map<String, serde_json::Value>>,
}

/// What went wrong, where a client can add advice to the code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The human has to be at a terminal for this.
    NoTerminal,
    /// The caller can reach no endpoint at this address.
    NoEndpoint(String),
    /// The broker is stopping, and has done nothing. The next one will take the request.
    Stopping,
}

fn known_cause<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Box<Cause>>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(field)?).ok())
}

impl Code {
    pub fn because(self, message: impl ToString) -> Refusal {
        let detail = Detail { code: self, retry_after: None, cause: None, ruling: Box::default() };
        Refusal { message: message.to_string(), detail }
    }
}

impl Refusal {
    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.detail.cause = Some(cause.into());
        self
    }

    pub fn code(&self) -> Code {
        self.detail.code
    }

    pub fn retry_after(mut self, seconds: u64) -> Self {
        self.detail.retry_after = Some(seconds.max(1));
        self
    }
}

/// Returns a [`Refusal`] with this code and a formatted message.
#[macro_export]
macro_rules! refuse {
    ($code:ident, $($message:tt)+) => {
        return Err($crate::scp::Code::$code.because(format_args!($($message)+)))
    };
}

/// Returns a [`Refusal`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::refuse!($code, $($message)+);
        }
    };
}
