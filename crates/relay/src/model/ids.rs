//! The names by which rows refer to each other.

use std::fmt;
use std::sync::Arc;

use rusqlite::types::{ToSql, ToSqlOutput};
use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub(crate) struct $name(Arc<str>);

        impl $name {
            pub(crate) fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl ToSql for $name {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                Ok((*self.0).into())
            }
        }
    )*};
}

ids! {
    EndpointId,
    MessageId,
    /// The hash of a grant's token.
    GrantId,
    /// A group's identity, which a later group of the same name does not share.
    GroupId
}

impl EndpointId {
    const HUMAN: &str = "ep_0000000000000000000000001";

    pub(crate) fn human() -> Self {
        Self::new(Self::HUMAN)
    }

    pub(crate) fn system() -> Self {
        Self::new("ep_0000000000000000000000000")
    }

    pub(crate) fn is_human(&self) -> bool {
        &*self.0 == Self::HUMAN
    }
}

impl MessageId {
    pub(crate) fn short(&self) -> &str {
        skep_protocol::scp::short(&self.0)
    }
}

impl GroupId {
    /// The identity of every group that the policy declares.
    pub(crate) fn policy() -> Self {
        Self::new("policy")
    }
}
