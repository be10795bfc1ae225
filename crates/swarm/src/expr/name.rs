//! The names that an expression can read.

use std::fmt;

use skep_protocol::{Data, Key};

use crate::unknown;

/// A value that an expression reads from outside.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Name {
    Inputs,
    Step(String),
    Error(String),
    Context(Key),
    Shared(Key),
    Item,
    Index,
    Change,
    Previous,
    Result,
    Event,
    Events,
    Args,
    Task,
    Env(String),
    Secret(String),
}

pub(crate) const ROOTS: [&str; 16] = [
    "inputs", "steps", "errors", "context", "shared", "item", "index", "change", "previous",
    "result", "event", "events", "args", "task", "env", "secrets",
];

impl Name {
    /// Whether `root` is only a prefix, of which `root.member` is the name.
    pub(super) fn takes_member(root: &str) -> bool {
        matches!(root, "steps" | "errors" | "context" | "shared" | "env" | "secrets")
    }

    pub(super) fn new(root: &str, member: Option<&str>) -> Result<Self, String> {
        let key = |text: &str| {
            match text.ends_with('*') {
            true => Err("an expression reads one key, and `*` is no wildcard; a worker with `reads` can list keys".into()),
            false => text.parse::<Key>().map_err(|why| why.message),
        }
        };
        Ok(match (root, member) {
            ("inputs", _) => Self::Inputs,
            ("item", _) => Self::Item,
            ("index", _) => Self::Index,
            ("change", _) => Self::Change,
            ("previous", _) => Self::Previous,
            ("result", _) => Self::Result,
            ("event", _) => Self::Event,
            ("events", _) => Self::Events,
            ("args", _) => Self::Args,
            ("task", _) => Self::Task,
            ("steps", Some(name)) => Self::Step(name.to_owned()),
            ("errors", Some(name)) => Self::Error(name.to_owned()),
            ("context", Some(name)) => Self::Context(key(name)?),
            ("shared", Some(name)) => Self::Shared(key(name)?),
            ("env", Some(name)) => Self::Env(name.to_owned()),
            ("secrets", Some(name)) => Self::Secret(name.to_owned()),
            _ if Self::takes_member(root) => {
                return Err(format!(
                    "`{root}` needs a name that is written out, as in `{root}.name` or \
                     `{root}['a/b']`; it cannot be computed"
                ));
            }
            _ => return Err(unknown("name", root, ROOTS)),
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inputs => f.write_str("inputs"),
            Self::Step(name) => write!(f, "steps.{name}"),
            Self::Error(name) => write!(f, "errors.{name}"),
            Self::Context(key) => write!(f, "context.{key}"),
            Self::Shared(key) => write!(f, "shared.{key}"),
            Self::Item => f.write_str("item"),
            Self::Index => f.write_str("index"),
            Self::Change => f.write_str("change"),
            Self::Previous => f.write_str("previous"),
            Self::Result => f.write_str("result"),
            Self::Event => f.write_str("event"),
            Self::Events => f.write_str("events"),
            Self::Args => f.write_str("args"),
            Self::Task => f.write_str("task"),
            Self::Env(name) => write!(f, "env.{name}"),
            Self::Secret(name) => write!(f, "secrets.{name}"),
        }
    }
}

/// One use of a [`Name`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Read {
    pub name: Name,
    /// The field that is read first, as `city` in `inputs.city`.
    pub field: Option<String>,
    /// It stands before `| default` or `is defined`, so it may be missing.
    pub optional: bool,
}

/// Where expressions get their values.
pub trait Lookup {
    /// The value of a name, or `None` if it is missing.
    fn get(&self, name: &Name) -> Option<Data>;

    /// One field of a name's value, if that is much cheaper to have than the whole.
    fn field(&self, _: &Name, _field: &str) -> Option<Data> {
        None
    }
}

impl<F: Fn(&Name) -> Option<Data>> Lookup for F {
    fn get(&self, name: &Name) -> Option<Data> {
        self(name)
    }
}
