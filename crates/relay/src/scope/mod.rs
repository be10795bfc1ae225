//! Who may reach, see and govern whom (10, 11.2). Nothing here writes.

#![deny(clippy::disallowed_methods)]

mod authority;
mod explain;
mod lists;
mod reach;
mod request;
mod selector;

pub(crate) use lists::{Allowance, Cap, Dir, Domain, Entry, Pair, Rules, Scope, Setter, selectors};
pub(crate) use reach::{Reach, Source};
pub(crate) use request::{ListSpec, Preset, ScopeRequest};
pub(crate) use selector::Selector;
