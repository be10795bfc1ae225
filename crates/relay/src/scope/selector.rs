//! The patterns that name sets of endpoints (10.2).

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use skep_protocol::scp::{EndpointKind, is_name};

use crate::parse::quote;

#[derive(Debug, Clone, PartialEq, Eq, DeserializeFromStr, SerializeDisplay)]
pub(crate) enum Selector {
    Any,
    Endpoint(String),
    Handle(String),
    Harness(String),
    Kind(EndpointKind),
    Label(String, String),
    Group(String),
    /// A root's handle, or `*`.
    Fleet(String),
    Tree(Kin),
    /// It holds a machine's name, or `*`.
    Machine(String),
    /// A contact's name, or `*`.
    Account(String),
    /// Names an organisation or its group, and so no endpoint.
    Reserved(String),
}

/// A relation to a list's owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kin {
    Whole,
    Root,
    Parent,
    Siblings,
    Children,
    /// It may reach only so many levels.
    Ancestors(Option<u8>),
    Descendants(Option<u8>),
}

/// Words that a user may take for selectors, and what to write in their place.
const BARE_WORDS: [(&str, &str); 12] = [
    ("open", "the preset by itself"),
    ("none", "an empty list"),
    ("tree", "`tree:self`"),
    ("parent", "`tree:parent`"),
    ("self", "`tree:self`"),
    ("root", "`tree:root`"),
    ("children", "`tree:children`"),
    ("descendants", "`tree:descendants`"),
    ("ancestors", "`tree:ancestors`"),
    ("siblings", "`tree:siblings`"),
    ("human", "`kind:human`"),
    ("me", "`kind:human`"),
];

impl Selector {
    /// Whether it can admit an endpoint of another tree, leaving `group:` aside.
    pub(super) fn leaves(&self) -> bool {
        matches!(
            self,
            Self::Any | Self::Endpoint(_) | Self::Fleet(_) | Self::Machine(_) | Self::Account(_)
        )
    }

    /// Follows a renamed agent.
    pub(crate) fn rename(&mut self, old: &str, new: &str, is_root: bool) {
        match self {
            Self::Endpoint(handle) if handle == old => new.clone_into(handle),
            Self::Fleet(handle) if handle == old && is_root => new.clone_into(handle),
            _ => {}
        }
    }
}

fn kin(text: &str) -> Option<Kin> {
    let (word, levels) = match text.split_once(':') {
        Some((word, n)) => (word, Some(n.parse().ok().filter(|n| (1..=16).contains(n))?)),
        None => (text, None),
    };
    Some(match (word, levels) {
        ("self", None) => Kin::Whole,
        ("root", None) => Kin::Root,
        ("parent", None) => Kin::Parent,
        ("siblings", None) => Kin::Siblings,
        ("children", None) => Kin::Children,
        ("ancestors", _) => Kin::Ancestors(levels),
        ("descendants", _) => Kin::Descendants(levels),
        _ => return None,
    })
}

fn selector(text: &str) -> Option<Selector> {
    let is_handle = |name: &str| is_name(name, 63, "._-");
    let is_remote = |name: &str| name == "*" || name.splitn(2, '/').all(is_handle);
    Some(match text.split_once(':').unwrap_or(("ep", text)) {
        _ if text == "*" => Selector::Any,
        ("ep", name) if is_handle(name) => Selector::Endpoint(name.into()),
        ("handle", glob) if is_handle(&glob.replace('*', "0")) => Selector::Handle(glob.into()),
        ("harness", name) if is_name(name, 32, "-") => Selector::Harness(name.into()),
        ("kind", "agent") => Selector::Kind(EndpointKind::Agent),
        ("kind", "human") => Selector::Kind(EndpointKind::Human),
        ("label", pair) if pair.len() <= 1024 && !pair.contains(char::is_control) => {
            let (key, value) = pair.split_once('=').filter(|(key, _)| !key.is_empty())?;
            Selector::Label(key.into(), value.into())
        }
        ("group", name) if is_handle(name) => Selector::Group(name.into()),
        ("fleet", root) if root == "*" || is_handle(root) => Selector::Fleet(root.into()),
        ("tree", relation) => Selector::Tree(kin(relation)?),
        ("machine", name) if is_remote(name) => Selector::Machine(name.into()),
        ("acct", name) if is_remote(name) => Selector::Account(name.into()),
        ("org", name) if is_remote(name) => Selector::Reserved(text.into()),
        ("group", name) if name.contains('/') && is_remote(name) => Selector::Reserved(text.into()),
        _ => return None,
    })
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, instead)) = BARE_WORDS.iter().find(|(word, _)| *word == text) {
            return Err(format!("`{text}` is not a selector; write {instead}"));
        }
        selector(text).ok_or_else(|| {
            format!(
                "`{}` is not a selector such as *, ep:NAME, handle:GLOB, harness:NAME, kind:human, \
                 label:KEY=VALUE, group:NAME, fleet:ROOT or tree:parent",
                quote(text)
            )
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within = |levels: &Option<u8>| levels.map(|n| format!(":{n}")).unwrap_or_default();
        match self {
            Self::Any => f.write_str("*"),
            Self::Endpoint(handle) => write!(f, "ep:{handle}"),
            Self::Handle(glob) => write!(f, "handle:{glob}"),
            Self::Harness(name) => write!(f, "harness:{name}"),
            Self::Kind(kind) => write!(f, "kind:{kind}"),
            Self::Label(key, value) => write!(f, "label:{key}={value}"),
            Self::Group(name) => write!(f, "group:{name}"),
            Self::Fleet(root) => write!(f, "fleet:{root}"),
            Self::Tree(Kin::Whole) => f.write_str("tree:self"),
            Self::Tree(Kin::Root) => f.write_str("tree:root"),
            Self::Tree(Kin::Parent) => f.write_str("tree:parent"),
            Self::Tree(Kin::Siblings) => f.write_str("tree:siblings"),
            Self::Tree(Kin::Children) => f.write_str("tree:children"),
            Self::Tree(Kin::Ancestors(levels)) => write!(f, "tree:ancestors{}", within(levels)),
            Self::Tree(Kin::Descendants(levels)) => write!(f, "tree:descendants{}", within(levels)),
            Self::Machine(name) => write!(f, "machine:{name}"),
            Self::Account(name) => write!(f, "acct:{name}"),
            Self::Reserved(text) => f.write_str(text),
        }
    }
}
