//! Keys, and the changes that can be made to their values.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::value::{self, Data, MAX_BYTES, Oversize};
use crate::{Code, Refusal, Taint};

const MAX_KEY_BYTES: usize = 512;

/// The name of a value within a space.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, DeserializeFromStr)]
pub struct Key(Arc<str>);

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if text.is_empty() || text.len() > MAX_KEY_BYTES || text.contains(char::is_control) {
            let rule = format!("a key is 1 to {MAX_KEY_BYTES} bytes without control characters");
            return Err(Code::Invalid.because(rule));
        }
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Key {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl std::borrow::Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Where a key lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Space {
    /// The run's own context.
    Run,
    /// The swarm's lasting space, written `shared:KEY`.
    Shared,
}

impl Space {
    /// Splits the space off a key, prefix or glob.
    pub fn split(text: &str) -> (Self, &str) {
        text.strip_prefix(Self::Shared.marker()).map_or((Self::Run, text), |s| (Self::Shared, s))
    }

    /// What stands before a key of this space.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Run => "",
            Self::Shared => "shared:",
        }
    }
}

/// A key with its space.
#[derive(Debug, Clone, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Place {
    pub space: Space,
    pub key: Key,
}

impl FromStr for Place {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (space, key) = Space::split(text);
        Ok(Self { space, key: key.parse()? })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.space.marker(), self.key)
    }
}

/// What a write does. History keeps the change, not the value that results.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Replaces the value.
    Value(Data),
    /// Applies a JSON merge patch (RFC 7396).
    Merge(Data),
    /// Adds one item to a list, or starts the list.
    Append(Data),
}

impl Change {
    /// The value that the change carries.
    pub fn operand(&self) -> &Data {
        let (Self::Value(data) | Self::Merge(data) | Self::Append(data)) = self;
        data
    }

    /// The value that the change carries, to be edited.
    pub fn operand_mut(&mut self) -> &mut Data {
        let (Self::Value(data) | Self::Merge(data) | Self::Append(data)) = self;
        data
    }
}

/// The payload of `MEMORY_UPDATE`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "UpdateFields")]
pub struct Update {
    pub key: Place,
    #[serde(flatten)]
    pub change: Change,
    /// Write only if the key is at this version; 0 means absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_version: Option<u64>,
    /// Makes the write apply once for its task, however often the task runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op_id: Option<String>,
}

impl Update {
    /// An unconditional write.
    pub fn new(key: Place, change: Change) -> Self {
        Self { key, change, if_version: None, op_id: None }
    }

    /// Refuses the write unless `version` is the one that it expects.
    pub fn check_version(&self, version: u64) -> Result<(), Refusal> {
        match self.if_version {
            Some(expected) if expected != version => Err(Code::Conflict
                .because(format!("`{}` is at version {version}, not {expected}", self.key))),
            _ => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct UpdateFields {
    key: Place,
    #[serde(default, deserialize_with = "even_null")]
    value: Option<Data>,
    #[serde(default, deserialize_with = "even_null")]
    merge: Option<Data>,
    #[serde(default, deserialize_with = "even_null")]
    append: Option<Data>,
    if_version: Option<u64>,
    op_id: Option<Value>,
}

fn even_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Data>, D::Error> {
    Data::deserialize(field).map(Some)
}

impl TryFrom<UpdateFields> for Update {
    type Error = &'static str;

    fn try_from(fields: UpdateFields) -> Result<Self, Self::Error> {
        let change = match (fields.value, fields.merge, fields.append) {
            (Some(value), None, None) => Change::Value(value),
            (None, Some(patch), None) => Change::Merge(patch),
            (None, None, Some(item)) => Change::Append(item),
            _ => return Err("a write has exactly one of `value`, `merge` and `append`"),
        };
        let op_id = fields.op_id.as_ref().map(value::as_text);
        if op_id.as_ref().is_some_and(|id| id.len() > MAX_KEY_BYTES) {
            return Err("an `op_id` is at most 512 bytes");
        }
        Ok(Self { key: fields.key, change, if_version: fields.if_version, op_id })
    }
}

/// A key's current value. An absent key is null at version 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub key: Place,
    pub value: Data,
    pub version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<Taint>,
    /// The value holds something that `redact` covered in the run that wrote it.
    #[serde(skip)]
    pub is_redacted: bool,
}

/// A versioned value. Every space changes its values by these rules.
#[derive(Debug, Clone, Default)]
pub struct Cell {
    pub value: Data,
    pub version: u64,
    /// Set by a private write, until the whole value is replaced.
    pub private: Option<Taint>,
    /// No less than the value's size, so that a small change need not measure a large value.
    bytes: usize,
}

impl Cell {
    /// A cell that holds `value` at `version`.
    pub fn new(value: Data, version: u64) -> Self {
        Self { bytes: value::size(&value), value, version, private: None }
    }

    /// Says whether the write may be applied.
    pub fn check(&self, update: &Update) -> Result<(), Refusal> {
        update.check_version(self.version)?;
        let added = value::measure(update.change.operand())?;
        match (&update.change, &*self.value) {
            (Change::Value(_), _) => return Ok(()),
            (Change::Merge(_), _) | (Change::Append(_), Value::Null | Value::Array(_)) => {}
            (Change::Append(_), other) => {
                let (key, kind) = (&update.key, value::kind(other));
                let why = format!("cannot append to `{key}`: it holds {kind}, not a list");
                return Err(Code::Invalid.because(why));
            }
        }
        if self.bytes + added + 2 > MAX_BYTES {
            let mut trial = self.clone();
            trial.apply(&update.change);
            if value::size(&trial.value) > MAX_BYTES {
                return Err(Oversize::Bytes.into());
            }
        }
        Ok(())
    }

    /// Applies a change that [`Self::check`] allowed.
    pub fn apply(&mut self, change: &Change) {
        self.version += 1;
        match change {
            Change::Value(value) => {
                *self = Self::new(value.clone(), self.version);
                return;
            }
            Change::Merge(patch) => json_patch::merge(Arc::make_mut(&mut self.value), patch),
            Change::Append(item) => match Arc::make_mut(&mut self.value) {
                Value::Array(items) => items.push(Value::clone(item)),
                absent => *absent = Value::Array(vec![Value::clone(item)]),
            },
        }
        self.bytes += value::size(change.operand()) + 2;
        if self.bytes > MAX_BYTES {
            self.bytes = value::size(&self.value);
        }
    }

    /// The cell's contents under its key.
    pub fn entry(&self, key: Place) -> Entry {
        let Self { value, version, private, .. } = self.clone();
        Entry { key, value, version, private, is_redacted: false }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn write(cell: &mut Cell, update: Value) -> Result<(), Code> {
        let update: Update = serde_json::from_value(update).map_err(|_| Code::Invalid)?;
        cell.check(&update).map_err(|refusal| refusal.code)?;
        cell.apply(&update.change);
        Ok(())
    }

    #[test]
    fn each_change_makes_one_version() {
        let mut cell = Cell::default();
        write(&mut cell, json!({"key": "k", "merge": {"a": 1, "b": 2}})).unwrap();
        write(&mut cell, json!({"key": "k", "merge": {"a": null}})).unwrap();
        assert_eq!(*cell.value, json!({"b": 2}));
        write(&mut cell, json!({"key": "k", "value": null, "if_version": 2})).unwrap();
        write(&mut cell, json!({"key": "k", "append": null})).unwrap();
        assert_eq!((&*cell.value, cell.version), (&json!([null]), 4));
    }

    #[test]
    fn a_refused_write_says_which_kind_of_fault_it_has() {
        let mut cell = Cell::new(json!({"a": "x".repeat(MAX_BYTES - 10)}).into(), 1);
        let refusals = [
            (json!({"key": "k", "value": 1, "if_version": 0}), Code::Conflict),
            (json!({"key": "k", "append": 1}), Code::Invalid),
            (json!({"key": "k", "value": 1, "append": 1}), Code::Invalid),
            (json!({"key": "", "value": 1}), Code::Invalid),
            (json!({"key": "k", "merge": {"b": "more"}}), Code::TooLarge),
        ];
        for (update, code) in refusals {
            assert_eq!(write(&mut cell, update), Err(code));
        }
        assert_eq!(write(&mut cell, json!({"key": "k", "merge": {"a": "shorter now"}})), Ok(()));
    }
}
