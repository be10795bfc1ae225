//! What the fields of a JSON row stand for: inputs, or labels.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};
use skep_protocol::text;
use skep_swarm::{is_slip, unknown};

use crate::Row;
use crate::columns::{Shape, is_date, named, plain};
use crate::dates::{DateOrder, Dates};

/// So many labels are named to the user.
const MAX_NAMED: usize = 50;

pub(crate) struct Fields<'a> {
    shape: Shape<'a>,
    /// There is one for each input that is a date.
    dates: HashMap<&'a str, Dates>,
    pub(crate) labels: BTreeSet<String>,
}

impl<'a> Fields<'a> {
    pub(crate) fn survey(
        rows: impl Iterator<Item = Value>,
        shape: Shape<'a>,
        order: Option<DateOrder>,
    ) -> Self {
        let mut fields = Self { shape, dates: HashMap::new(), labels: BTreeSet::new() };
        let Shape::Inputs(inputs, _) = shape else { return fields };
        let schema = inputs.json_schema();
        for name in inputs.names().filter(|name| is_date(&schema["properties"][name])) {
            fields.dates.entry(name).or_default().given = order;
        }
        for row in rows {
            for (field, value) in row.as_object().into_iter().flatten() {
                match fields.input(field) {
                    Some(name)
                        if let Some((dates, text)) =
                            fields.dates.get_mut(name).zip(value.as_str()) =>
                    {
                        dates.note(text);
                    }
                    None if fields.labels.len() < MAX_NAMED => {
                        _ = fields.labels.insert(field.clone());
                    }
                    _ => {}
                }
            }
        }
        fields
    }

    fn input(&self, field: &str) -> Option<&'a str> {
        let names = || self.shape.inputs().names();
        names().find(|name| *name == field).or_else(|| named(field, names()))
    }

    pub(crate) fn row(&self, row: Value) -> Result<Row, String> {
        let (Shape::Inputs(inputs, given), Value::Object(fields)) = (self.shape, &row) else {
            return Ok(Row { data: row, ..Row::default() });
        };
        let (mut data, mut labels) = (Map::new(), Map::new());
        for (field, value) in fields {
            let Some(name) =
                self.input(field).filter(|name| name == field || !fields.contains_key(*name))
            else {
                labels.insert(field.clone(), value.clone());
                continue;
            };
            let value =
                match self.dates.get(name).zip(value.as_str()).filter(|(_, text)| !text.is_empty())
                {
                    Some((dates, date)) => dates
                        .read(date)
                        .map_err(|advice| {
                            format!("`{name}` is `{}`; {advice}", text::head(date, 80))
                        })?
                        .into(),
                    None => value.clone(),
                };
            if data.insert(name.into(), value).is_some() {
                return Err(format!("two of its fields name the input `{name}`"));
            }
        }
        // A misspelt input would otherwise take its default without a word.
        let lacking = Vec::from_iter(
            inputs.names().filter(|name| !data.contains_key(*name) && !given.contains_key(*name)),
        );
        let is_meant = |label: &&String| {
            data.is_empty()
                || lacking.iter().any(|name| name.len() > 3 && is_slip(&plain(label), &plain(name)))
        };
        match labels.keys().find(is_meant).filter(|_| !lacking.is_empty()) {
            Some(label) => Err(unknown("input", label, &lacking)),
            None => Ok(Row { data: data.into(), labels }),
        }
    }
}
