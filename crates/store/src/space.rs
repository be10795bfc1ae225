//! Shared spaces and cached results.

use jiff::Timestamp;
use serde::Serialize;
use skep_protocol::{Change, Data, Key, Taint, Update};

use crate::Lease;

/// Changes to a shared space, which are made in order, and all or none.
#[derive(Debug, Clone)]
pub struct Write {
    /// An `op_id` applies once in the whole space: a repeat returns the first one's version.
    pub updates: Vec<Update>,
    /// Who wrote it, for the history.
    pub writer: String,
    pub private: Option<Taint>,
    /// The run on whose behalf it is made. A run that was taken over cannot write.
    pub lease: Option<Lease>,
}

/// One entry of a history.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Version {
    /// Its place among all the changes to its space, from 1.
    #[serde(skip)]
    pub position: u64,
    pub key: Key,
    pub version: u64,
    #[serde(flatten)]
    pub change: Change,
    pub writer: String,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<Taint>,
}

/// A result from an earlier task.
#[derive(Debug, Clone, PartialEq)]
pub struct Cached {
    pub value: Data,
    pub at: Timestamp,
    pub private: Option<Taint>,
}
