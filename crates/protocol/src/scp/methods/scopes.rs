//! Who may reach whom: rules, caps, groups, admins and the policy (10).

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::scp::{GroupView, ScopeChange, ScopeView, Why};

methods! {
    "rules": ShowRules => ScopeView;
    "rules_set": SetRules => ScopeView;
    "rules_widen": WidenRules => ScopeChange;
    "rules_lift": LiftCap => ScopeView;
    "group": ManageGroup => GroupOutcome;
    "admin": ManageAdmins => AdminList;
    "why": ExplainReach => Why;
    "policy": ShowPolicy => PolicyView;
    "policy_check": CheckPolicy => PolicyVerdict;
}

/// Limits on reach, as a client writes them. The broker reads the selectors (10.3).
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScopeLists {
    #[serde(alias = "rules")]
    pub scope: Option<PresetOrList>,
    pub allow: Option<Vec<String>>,
    pub r#in: Option<PresetOrList>,
    pub out: Option<PresetOrList>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a preset or a list of selectors")]
pub enum PresetOrList {
    Preset(String),
    List(Vec<String>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ShowRules {
    pub endpoint: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SetRules {
    pub endpoint: Option<String>,
    #[serde(flatten)]
    pub lists: ScopeLists,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WidenRules {
    pub endpoint: String,
    #[serde(default)]
    pub r#in: Vec<String>,
    #[serde(default)]
    pub out: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LiftCap {
    pub endpoint: String,
    pub cap: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ManageGroup {
    pub action: GroupAction,
    pub name: Option<String>,
    pub endpoint: Option<String>,
    #[serde(flatten)]
    pub lists: ScopeLists,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GroupAction {
    Create,
    Add,
    Remove,
    Rules,
    #[default]
    Ls,
    Show,
    Drop,
    Pin,
    Unpin,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupOutcome {
    Groups(Vec<GroupView>),
    Group(GroupView),
    Dropped(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ManageAdmins {
    pub action: AdminAction,
    pub subject: Option<String>,
    pub tree: Option<String>,
    pub group: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AdminAction {
    Grant,
    Revoke,
    #[default]
    Ls,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AdminList {
    pub admins: Vec<AdminView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AdminView {
    pub subject: String,
    #[serde(flatten)]
    pub over: AdminDomain,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminDomain {
    Tree(String),
    Group(String),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExplainReach {
    pub from: String,
    pub to: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ShowPolicy {}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PolicyView {
    #[serde(flatten)]
    pub status: PolicyStatus,
    /// Only the human is shown the document.
    pub policy: Option<Value>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyStatus {
    pub file: String,
    pub state: PolicyState,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PolicyState {
    #[default]
    Open,
    Loaded,
    Error,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CheckPolicy {
    pub from: String,
    pub to: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PolicyVerdict {
    pub allowed: bool,
    pub reason: String,
    pub file: String,
}
