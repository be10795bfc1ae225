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
    /// The judge's `side`, `categories` and `reason`.
    #[serde(flatten)]
    pub ruling: Box<serde_json::Map<String, serde_json::Value>>,
}

impl Code {
    pub fn because(self, message: impl ToString) -> Refusal {
        let detail = Detail { code: self, retry_after: None, ruling: Box::default() };
        Refusal { message: message.to_string(), detail }
    }
}

impl Refusal {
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
