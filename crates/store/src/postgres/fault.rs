//! Why a call to the server stopped, and whether to make it again.

use tokio_postgres::error::SqlState;

use super::address;
use crate::Error;

pub(super) enum Fault {
    /// It found that it may not go on.
    Refused(Error),
    /// The server is out of reach, or cannot write for now.
    Outage(String),
    /// It lost to another transaction.
    Conflict,
    Broken(String),
}

pub(super) type Attempt<T> = Result<T, Fault>;

impl<E: std::error::Error + 'static> From<E> for Fault {
    fn from(error: E) -> Self {
        let any: &(dyn std::error::Error + 'static) = &error;
        if let Some(deadpool_postgres::PoolError::Backend(error)) = any.downcast_ref() {
            return Self::Outage(address::explain(error));
        }
        let Some(error) = any.downcast_ref::<tokio_postgres::Error>() else {
            return Self::Broken(error.to_string());
        };
        let is_io =
            std::error::Error::source(error).is_some_and(|source| source.is::<std::io::Error>());
        let why = address::explain(error);
        match error.code() {
            Some(code) if code.code().starts_with("40") => Self::Conflict,
            // A standby, or a transaction that stood idle for a whole lease.
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
            | Some(&SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT) => Self::Outage(why),
            // The classes for a connection, a lack of resources, and a shutdown.
            Some(code) if matches!(&code.code()[..2], "08" | "53" | "57") => Self::Outage(why),
            None if error.is_closed() || is_io => Self::Outage(why),
            _ => Self::Broken(why),
        }
    }
}

impl Fault {
    pub(super) fn explain(self, store: &str) -> Error {
        let why = match self {
            Self::Refused(error) => return error,
            Self::Conflict => "a transaction lost to another".into(),
            Self::Outage(why) | Self::Broken(why) => why,
        };
        Error::Unavailable { store: store.into(), why }
    }
}
