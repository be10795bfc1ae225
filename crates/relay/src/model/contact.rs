//! Another account, and what this one allows it (14.3, 14.4).

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use skep_protocol::require;
use skep_protocol::scp::{check_handle, check_place};

use super::{Endpoint, Time};
use crate::Result;

const ROOTS: &str = "tree:root";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ContactState {
    PendingOut,
    PendingIn,
    Active,
    Blocked,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    In,
    Out,
    Both,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub(crate) account: String,
    pub(crate) url: String,
    /// This is its hub's public key. No other speaks for the account.
    pub(crate) key: String,
    pub(crate) state: ContactState,
    pub(crate) note: String,
    pub(crate) allow: Vec<Allow>,
    pub(crate) direction: Direction,
    pub(crate) limits: Rates,
    pub(crate) created: Time,
}

/// One entry of an allowlist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    pub machine: String,
    pub sel: String,
    #[serde(default)]
    pub allow_worker: bool,
}

/// A contact's own limits.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub per_minute: Option<u64>,
    pub per_hour: Option<u64>,
    pub per_day: Option<u64>,
}

impl Rates {
    pub(crate) fn all(self) -> [Option<u64>; 3] {
        [self.per_minute, self.per_hour, self.per_day]
    }
}

impl Allow {
    pub(crate) fn every_root() -> Self {
        Self { machine: "*".into(), sel: ROOTS.into(), allow_worker: false }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.machine != "*" {
            check_place("a machine", &self.machine)?;
        }
        let named = self.sel.strip_prefix("ep:").and_then(|address| address.split_once('/'));
        require!(
            named.is_some() || self.sel == ROOTS,
            InvalidParams,
            "an entry's `sel` is {ROOTS} or ep:MACHINE/HANDLE"
        );
        named.map_or(Ok(()), |(machine, handle)| {
            check_place("a machine", machine).and(check_handle(handle))
        })
    }

    fn admits(&self, row: &Endpoint) -> bool {
        let fits = match (row.is_agent(), self.sel.strip_prefix("ep:"), row.known_depth()) {
            (false, ..) => true,
            (true, None, depth) => depth == Some(0) && row.above.is_none(),
            (true, Some(handle), depth) => {
                handle == row.handle && depth.is_some_and(|depth| depth < 2 || self.allow_worker)
            }
        };
        fits && (self.machine == "*" || Some(&*self.machine) == row.place().machine)
    }

    /// Whether it admits nothing that `other` does not.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        (other.machine == "*" || other.machine == self.machine)
            && self.sel == other.sel
            && (other.allow_worker || !self.allow_worker)
    }
}

impl Contact {
    /// Whether this side has consented to hear from its hub.
    pub(crate) fn is_heard(&self) -> bool {
        matches!(self.state, ContactState::Active | ContactState::PendingOut)
    }

    /// Whether messages may go that way at all. `way` is `In` or `Out`.
    pub(crate) fn is_open(&self, way: Direction) -> bool {
        self.state == ContactState::Active && [way, Direction::Both].contains(&self.direction)
    }

    /// Whether they may, to or from one of this account's endpoints. Only a bridged machine's can.
    pub(crate) fn lets(&self, way: Direction, own: &Endpoint) -> bool {
        self.is_open(way)
            && own.mirrored.is_some()
            && !own.is_contact()
            && self.allow.iter().any(|entry| entry.admits(own))
    }
}
