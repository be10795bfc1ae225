//! Why a call to the server stopped, and whether to make it again.

use deadpool_postgres::PoolError;
use tokio_postgres::error::SqlState;

use super::address;
use crate::Error;
use crate::error::Fault;

#[derive(PartialEq)]
pub(super) enum FaultKind {
    /// The work found that it may not go on.
    Refused,
    /// The server is out of reach, or cannot write for now.
    Outage,
    /// The transaction lost to another.
    Conflict,
    Broken,
}

pub(super) fn kind(fault: &Fault) -> FaultKind {
    if let Some(PoolError::Backend(_)) = fault.downcast_ref() {
        return FaultKind::Outage;
    }
    let Some(error) = fault.downcast_ref::<tokio_postgres::Error>() else {
        return if fault.is::<Error>() { FaultKind::Refused } else { FaultKind::Broken };
    };
    let is_io = fault.source().is_some_and(|source| source.is::<std::io::Error>());
    match error.code() {
        Some(code) if code.code().starts_with("40") => FaultKind::Conflict,
        // A standby, or a transaction that stood idle for a whole lease.
        Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
        | Some(&SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT) => FaultKind::Outage,
        // The classes for a connection, a lack of resources, and a shutdown.
        Some(code) if matches!(&code.code()[..2], "08" | "53" | "57") => FaultKind::Outage,
        None if error.is_closed() || is_io => FaultKind::Outage,
        _ => FaultKind::Broken,
    }
}

pub(super) fn explain(fault: Fault, store: &str) -> Error {
    let cause = match fault.downcast() {
        Ok(refusal) => return *refusal,
        Err(cause) => cause,
    };
    let why = match (cause.downcast_ref(), cause.downcast_ref()) {
        _ if kind(&cause) == FaultKind::Conflict => "a transaction lost to another".into(),
        (Some(PoolError::Backend(error)), _) | (_, Some(error)) => address::explain(error),
        _ => cause.to_string(),
    };
    Error::Unavailable { store: store.into(), why }
}
