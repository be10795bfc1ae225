//! The names that an expression can read.

use skep_protocol::{Data, Key};

use crate::unknown;

/// A value that an expression reads from outside.
#[derive(Debug, Clone, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Name {
    Inputs,
    #[strum(to_string = "steps.{0}")]
    Step(String),
    #[strum(to_string = "errors.{0}")]
    Error(String),
    #[strum(to_string = "context.{0}")]
    Context(Key),
    #[strum(to_string = "shared.{0}")]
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
    Run,
    Now,
    #[strum(to_string = "env.{0}")]
    Env(String),
    #[strum(to_string = "secrets.{0}")]
    Secret(String),
}

pub(crate) const ROOTS: [&str; 18] = [
    "inputs", "steps", "errors", "context", "shared", "item", "index", "change", "previous",
    "result", "event", "events", "args", "task", "env", "secrets", "run", "now",
];

impl Name {
    /// Whether `root` is only a prefix, of which `root.member` is the name.
    pub(super) fn takes_member(root: &str) -> bool {
        matches!(root, "steps" | "errors" | "context" | "shared" | "env" | "secrets")
    }

    pub(super) fn new(root: &str, member: Option<&str>) -> Result<Self, String> {
        let no_wildcard = "an expression reads one key, and `*` is no wildcard; a worker with `reads` can list keys";
        let key = |text: &str| match text.ends_with('*') {
            true => Err(no_wildcard.into()),
            false => text.parse::<Key>().map_err(|why| why.message),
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
            ("run", _) => Self::Run,
            ("now", _) => Self::Now,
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
