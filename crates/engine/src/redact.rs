//! Masks the fields that a swarm lists under `redact`, and their values wherever those come up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;
use skep_protocol::{Data, Entry, Key, text};
use skep_store::Version;
use skep_swarm::{Bundle, Swarm};

const MASKED: &str = "***";
/// A value of this length, such as a card's check digits, is masked only where it is a whole word.
/// A shorter one is masked only in its own field, since that would garble ordinary text.
const SHORTEST: usize = 3;

/// Knows which fields are listed, and the values that it has seen in them.
#[derive(Clone, Default)]
pub struct Redactor {
    /// It is absent if no swarm of the bundle lists a field.
    bundle: Option<Arc<Bundle>>,
    values: IndexSet<String>,
    /// Each way in which a value may be written, with that value's position.
    spellings: HashMap<String, usize>,
    /// The lengths of the spellings, by their first bytes. So a text is read once, however many there are.
    lengths: HashMap<[u8; SHORTEST], BTreeSet<usize>>,
}

impl Redactor {
    pub fn new(bundle: &Arc<Bundle>) -> Self {
        let lists_any = bundle.swarms().iter().any(Swarm::redacts_any);
        Self { bundle: lists_any.then(|| bundle.clone()), ..Self::default() }
    }

    /// One that also knows what the listed fields of `value` hold.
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
        found.retain(|text| text.len() >= SHORTEST && !self.values.contains(text));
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
        for value in values {
            let spellings = text::spellings(&value);
            let (position, _) = self.values.insert_full(value);
            for spelling in spellings {
                if let Some(start) = spelling.as_bytes().first_chunk() {
                    self.lengths.entry(*start).or_default().insert(spelling.len());
                    self.spellings.insert(spelling, position);
                }
            }
        }
    }

    /// The values that it knows, in the order in which it learned them.
    pub(crate) fn values(&self) -> &IndexSet<String> {
        &self.values
    }

    /// Where each value that it knows stands in the text, with that value's position.
    fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, usize, usize)> + 'a {
        let is_word_at = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
        let value_at = move |start: usize| {
            let lengths = self.lengths.get(text.as_bytes()[start..].first_chunk()?)?;
            lengths.iter().rev().find_map(|&length| {
                let (end, position) =
                    (start + length, self.spellings.get(text.get(start..start + length)?)?);
                let is_within_word =
                    is_word_at(end) || start.checked_sub(1).is_some_and(is_word_at);
                (length > SHORTEST || !is_within_word).then_some((start, end, *position))
            })
        };
        let mut from = if self.values.is_empty() { text.len() } else { 0 };
        std::iter::from_fn(move || {
            let found = (from..text.len()).find_map(value_at)?;
            from = found.1;
            Some(found)
        })
    }

    /// Those of the values that it knows which stand in the text.
    pub(crate) fn values_in(&self, text: &str) -> Vec<String> {
        let positions = BTreeSet::from_iter(self.find(text).map(|(.., position)| position));
        positions.into_iter().map(|position| self.values[position].clone()).collect()
    }

    pub fn text(&self, text: &str) -> String {
        let (mut masked, mut from) = (String::with_capacity(text.len()), 0);
        for (start, end, _) in self.find(text) {
            masked.extend([&text[from..start], MASKED]);
            from = end;
        }
        masked + &text[from..]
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
            Value::Number(number) if self.values.contains(&number.to_string()) => MASKED.into(),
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
