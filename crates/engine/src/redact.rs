//! Masks the fields that a swarm lists under `redact`, and their values wherever those come up.

use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;
use skep_agents::{MASKED, RedactedValues};
use skep_protocol::{Data, Entry, Key};
use skep_store::Version;
use skep_swarm::{Bundle, Swarm};

/// Knows which fields are listed, and the values that it has seen in them.
#[derive(Clone, Default)]
pub struct Redactor {
    /// It is absent if no swarm of the bundle lists a field.
    bundle: Option<Arc<Bundle>>,
    values: RedactedValues,
}

impl Redactor {
    pub fn new(bundle: &Arc<Bundle>) -> Self {
        let lists_any = bundle.swarms().iter().any(Swarm::redacts_any);
        Self { bundle: lists_any.then(|| bundle.clone()), ..Self::default() }
    }

    /// Gives a copy that also knows what the listed fields of `value` hold.
    pub fn knowing(&self, value: &Value) -> Self {
        let mut redactor = self.clone();
        redactor.learn(value, false);
        redactor
    }

    pub(crate) fn is_active(&self) -> bool {
        self.bundle.is_some()
    }

    pub(crate) fn lists(&self, field: &str) -> bool {
        self.bundle.iter().flat_map(|bundle| bundle.swarms()).any(|swarm| swarm.redacts(field))
    }

    /// A key counts as a field too, by its last segment.
    pub fn lists_key(&self, key: &Key) -> bool {
        key.as_str().rsplit('/').next().is_some_and(|name| self.lists(name))
    }

    /// What the listed fields of `value` hold, and this does not know yet. With `is_listed`, all of
    /// `value` is in such a field.
    pub fn unknown_values(&self, value: &Value, is_listed: bool) -> Vec<String> {
        let (mut found, mut rest) = (Vec::new(), Vec::new());
        rest.extend(self.is_active().then_some((value, is_listed)));
        while let Some((value, is_listed)) = rest.pop() {
            match value {
                Value::Array(items) => rest.extend(items.iter().map(|item| (item, is_listed))),
                Value::Object(fields) => {
                    rest.extend(
                        fields.iter().map(|(name, field)| (field, is_listed || self.lists(name))),
                    );
                }
                Value::Number(number) if is_listed => found.push(number.to_string()),
                Value::String(text) if is_listed => found.push(text.clone()),
                _ => {}
            }
        }
        found
            .retain(|text| text.len() >= RedactedValues::SHORTEST && !self.values().contains(text));
        found
    }

    /// What a text gives as the values of listed fields, as JSON or Python would write them. The text
    /// may be cut off.
    pub(crate) fn values_quoted_in(&self, text: &str) -> Vec<String> {
        const QUOTES: [char; 2] = ['"', '\''];
        let mut found = Vec::new();
        for (at, _) in text.match_indices(':').filter(|_| self.is_active()) {
            let name =
                text[..at].strip_suffix(QUOTES).and_then(|before| before.rsplit(QUOTES).next());
            if !name.is_some_and(|name| self.lists(name)) {
                continue;
            }
            let rest = text[at + 1..].trim_start();
            let json = serde_json::Deserializer::from_str(rest).into_iter().next();
            let value = json.and_then(Result::ok).unwrap_or_else(|| {
                let end = |letter| QUOTES.contains(&letter) || letter == '\n';
                Value::from(rest.trim_start_matches(QUOTES).split(end).next())
            });
            found.extend(self.unknown_values(&value, true));
        }
        found
    }

    /// Masks a text that no run has seen as data.
    pub(crate) fn stored_text(&self, text: &str) -> String {
        let mut redactor = self.clone();
        redactor.extend(self.values_quoted_in(text));
        redactor.text(text)
    }

    pub(crate) fn learn(&mut self, value: &Value, is_listed: bool) {
        self.extend(self.unknown_values(value, is_listed));
    }

    /// Masks these values from now on.
    pub fn extend(&mut self, values: impl IntoIterator<Item = String>) {
        self.values.extend(values);
    }

    /// The values that it knows, in the order in which it learned them.
    pub(crate) fn values(&self) -> &IndexSet<String> {
        self.values.values()
    }

    /// Those of the values that it knows which stand in the text.
    pub(crate) fn values_in(&self, text: &str) -> Vec<String> {
        self.values.values_in(text)
    }

    pub fn text(&self, text: &str) -> String {
        self.values.text(text)
    }

    /// How much of a text can be shown before more of it has come.
    pub(crate) fn settled(&self, text: &str) -> usize {
        self.values.settled(text)
    }

    pub(crate) fn optional_text(&self, text: Option<impl AsRef<str>>) -> Option<String> {
        text.map(|text| self.text(text.as_ref()))
    }

    pub fn value(&self, value: &Value) -> Value {
        let field = |(name, value): (&String, _)| match self.lists(name) {
            true => (name.clone(), MASKED.into()),
            false => (self.text(name), self.value(value)),
        };
        match value {
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields.iter().map(field).collect(),
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if self.values().contains(&number.to_string()) => MASKED.into(),
            _ => value.clone(),
        }
    }

    /// The same as [`Self::value`], without a copy if no field is listed.
    pub fn data(&self, data: &Data) -> Data {
        if self.is_active() { self.value(data).into() } else { data.clone() }
    }

    /// What is shown of a key's value, or of a change to it.
    pub(crate) fn under_key(&self, key: &Key, data: &Data) -> Data {
        if self.lists_key(key) { Data::new(MASKED.into()) } else { self.data(data) }
    }

    /// A shared space outlives the runs that knew the values, so its keys say if they hold any.
    fn shared(&self, key: &Key, data: &Data, is_redacted: bool) -> Data {
        if is_redacted { Data::new(MASKED.into()) } else { self.knowing(data).under_key(key, data) }
    }

    /// A key of a shared space, as it may be shown.
    pub fn shared_entry(&self, entry: Entry) -> Entry {
        Entry { value: self.shared(&entry.key.key, &entry.value, entry.is_redacted), ..entry }
    }

    /// A change to a shared space, as it may be shown.
    pub fn shared_version(&self, mut version: Version) -> Version {
        let operand = version.change.operand_mut();
        *operand = self.shared(&version.key, operand, version.is_redacted);
        version
    }
}
