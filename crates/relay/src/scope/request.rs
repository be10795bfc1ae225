//! How a client writes lists: presets, `allow`, `in` and `out` (10.3).

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use skep_protocol::require;

use super::selector::Kin;
use super::{Dir, Pair, Selector};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Preset {
    Open,
    Tree,
    Parent,
    None,
}

impl Preset {
    pub(crate) fn list(self) -> Option<Vec<Selector>> {
        let [parent, descendants] = [Kin::Parent, Kin::Descendants(None)].map(Selector::Tree);
        match self {
            Self::Open => None,
            Self::Tree => Some(vec![parent, descendants]),
            Self::Parent => Some(vec![parent]),
            Self::None => Some(Vec::new()),
        }
    }
}

/// A preset or a list of selectors, as the list that it stands for. `open` stands for none.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ListSpec(pub(crate) Option<Vec<Selector>>);

impl ListSpec {
    pub(crate) const LONGEST: usize = 64;

    pub(crate) fn check_length(list: &[Selector]) -> Result<()> {
        require!(list.len() <= Self::LONGEST, InvalidParams, "a list holds at most 64 selectors");
        Ok(())
    }
}

impl<'de> Deserialize<'de> for ListSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = match Value::deserialize(deserializer)? {
            preset @ Value::String(_) => Preset::deserialize(preset).map(Preset::list),
            Value::Array(list) if list.len() > Self::LONGEST => {
                return Err(de::Error::custom("a list holds at most 64 selectors"));
            }
            list => Vec::deserialize(list).map(Some),
        };
        list.map(Self).map_err(de::Error::custom)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct ScopeRequest {
    #[serde(alias = "rules")]
    pub(crate) scope: Option<ListSpec>,
    pub(crate) allow: Option<Vec<Selector>>,
    pub(crate) r#in: Option<ListSpec>,
    pub(crate) out: Option<ListSpec>,
}

impl ScopeRequest {
    /// Reads the presets and the selectors.
    pub(crate) fn read(lists: &skep_protocol::scp::methods::ScopeLists) -> Result<Self> {
        crate::parse::typed(skep_protocol::value::json(lists))
    }

    /// What it asks for in each direction that it speaks of.
    pub(crate) fn lists(&self, symmetric: bool) -> Result<Pair<Option<ListSpec>>> {
        let mut preset = self.scope.clone();
        if let Some(allow) = &self.allow {
            let ListSpec(list) = preset.get_or_insert(ListSpec(Some(Vec::new())));
            require!(list.is_some(), InvalidParams, "`open` already allows; leave out `allow`");
            let list = list.get_or_insert_default();
            list.extend_from_slice(allow);
            ListSpec::check_length(list)?;
        }
        Ok(Pair::new(|dir| match dir {
            Dir::In => self.r#in.clone().or_else(|| preset.clone().filter(|_| symmetric)),
            Dir::Out => self.out.clone().or_else(|| preset.clone()),
        }))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.scope.is_none() && self.allow.is_none() && self.r#in.is_none() && self.out.is_none()
    }
}
