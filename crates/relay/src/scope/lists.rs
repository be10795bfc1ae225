//! The selector lists that are stored with an endpoint (10.3).

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Selector;
use crate::model::{EndpointId, GroupId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Dir {
    In,
    Out,
}

impl Dir {
    pub(crate) const BOTH: [Self; 2] = [Self::In, Self::Out];

    pub(crate) fn opposite(self) -> Self {
        if self == Self::In { Self::Out } else { Self::In }
    }
}

/// Something for each direction.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pair<T> {
    pub(crate) r#in: T,
    pub(crate) out: T,
}

impl<T> Pair<T> {
    pub(crate) fn new(mut make: impl FnMut(Dir) -> T) -> Self {
        Self { r#in: make(Dir::In), out: make(Dir::Out) }
    }
}

impl<T> Index<Dir> for Pair<T> {
    type Output = T;

    fn index(&self, dir: Dir) -> &T {
        if dir == Dir::In { &self.r#in } else { &self.out }
    }
}

impl<T> IndexMut<Dir> for Pair<T> {
    fn index_mut(&mut self, dir: Dir) -> &mut T {
        if dir == Dir::In { &mut self.r#in } else { &mut self.out }
    }
}

/// A list, or none, for each direction.
pub(crate) type Rules = Pair<Option<Vec<Entry>>>;

impl Rules {
    pub(crate) fn is_empty(&self) -> bool {
        self.r#in.is_none() && self.out.is_none()
    }

    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.r#in.iter_mut().chain(&mut self.out).flatten()
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) sel: Selector,
    /// Who widened it. It admits only what they could reach themselves.
    pub(crate) via: Option<EndpointId>,
    /// The group that a `group:` selector meant when it was set.
    pub(crate) group: Option<GroupId>,
    /// It still admits the parent's subtree when its widener is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) base: bool,
    /// It came with membership of its group, and goes with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) member: bool,
}

impl Entry {
    /// Whether both name the same endpoints, whoever added them.
    pub(crate) fn names_as(&self, other: &Self) -> bool {
        (&self.sel, &self.group) == (&other.sel, &other.group)
    }
}

impl From<Selector> for Entry {
    fn from(sel: Selector) -> Self {
        Self { sel, via: None, group: None, base: false, member: false }
    }
}

pub(crate) fn selectors(entries: &[Entry]) -> Vec<Selector> {
    entries.iter().map(|entry| entry.sel.clone()).collect()
}

/// Who set a stored cap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setter {
    /// An agent, or the human.
    Endpoint(EndpointId),
    /// The policy's `child_default`.
    Policy,
}

/// A list that was set from above.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cap {
    pub(crate) id: String,
    pub(crate) dir: Dir,
    pub(crate) by: Setter,
    pub(crate) entries: Vec<Entry>,
}

/// A widening of a cap that is not stored with the endpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    pub(crate) dir: Dir,
    /// The group whose rules it widens, or else it widens the inherited cap.
    pub(crate) group: Option<GroupId>,
    pub(crate) entry: Entry,
}

/// What an admin has authority over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Domain {
    Tree(EndpointId),
    Group(GroupId),
}

/// All that an endpoint's own row says about its reach.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Scope {
    pub(crate) rules: Rules,
    pub(crate) caps: Vec<Cap>,
    pub(crate) allowances: Vec<Allowance>,
    /// The human lifted its inherited cap.
    pub(crate) freed: Pair<bool>,
    pub(crate) groups: Vec<GroupId>,
    pub(crate) admin_of: Vec<Domain>,
}

impl Scope {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        let capped = self.caps.iter_mut().flat_map(|cap| &mut cap.entries);
        let allowed = self.allowances.iter_mut().map(|allowance| &mut allowance.entry);
        self.rules.entries_mut().chain(capped).chain(allowed)
    }

    /// Drops the widenings that `unwanted` picks.
    pub(crate) fn drop_widenings(&mut self, unwanted: impl Fn(&Entry) -> bool) {
        let keep = |entry: &Entry| entry.via.is_none() || !unwanted(entry);
        for cap in &mut self.caps {
            cap.entries.retain(keep);
        }
        self.allowances.retain(|allowance| keep(&allowance.entry));
    }

    pub(crate) fn leave(&mut self, group: &GroupId) {
        self.groups.retain(|id| id != group);
        self.allowances.retain(|allowance| allowance.group.as_ref() != Some(group));
        self.drop_widenings(|entry| entry.member && entry.group.as_ref() == Some(group));
    }
}
