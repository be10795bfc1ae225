//! What the columns of a CSV file stand for, and how their cells are read.

use std::collections::HashSet;

use csv::StringRecord;
use serde_json::{Map, Value};
use skep_protocol::text;
use skep_swarm::{Inputs, unknown};

/// What a row is to be.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    /// A run's inputs, besides those that are given for all rows.
    Inputs(&'a Inputs, &'a Map<String, Value>),
    /// An event, from which a trigger makes these inputs.
    Event(&'a Inputs),
}

struct Column {
    /// Its place in a row.
    at: usize,
    name: String,
    /// Whether the swarm declares only numbers or booleans by this name.
    scalar: Option<Scalar>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Number,
    Boolean,
}

pub(super) struct Columns<'a> {
    shape: Shape<'a>,
    used: Vec<Column>,
    pub(super) left_out: Vec<String>,
    separator: u8,
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace([' ', '-'], "_")
}

/// `Account ID` names the input `account_id`.
pub(super) fn input_named<'a>(cell: &str, inputs: &'a Inputs) -> Option<&'a str> {
    let exact = inputs.names().find(|name| *name == cell);
    exact.or_else(|| inputs.names().find(|name| plain(name) == plain(cell)))
}

/// The schema of each property of this name, at any depth.
fn properties<'a>(name: &str, schema: &'a Value) -> Vec<&'a Value> {
    let own = schema["properties"].as_object().into_iter().flatten();
    let own = own.filter(|(it, _)| plain(it) == name).map(|(_, schema)| schema);
    let parts = schema.as_object().into_iter().flat_map(Map::values);
    let parts = parts.chain(schema.as_array().into_iter().flatten());
    own.chain(parts.flat_map(|part| properties(name, part))).collect()
}

impl Scalar {
    fn of(schema: &Value) -> Option<Self> {
        let types =
            schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |it| it);
        match Vec::from_iter(types.iter().filter_map(Value::as_str).filter(|it| *it != "null"))[..]
        {
            ["number" | "integer"] => Some(Self::Number),
            ["boolean"] => Some(Self::Boolean),
            _ => None,
        }
    }

    fn of_all(schemas: &[&Value]) -> Option<Self> {
        Self::of(schemas.first()?)
            .filter(|it| schemas.iter().all(|other| Self::of(other) == Some(*it)))
    }
}

impl<'a> Columns<'a> {
    pub(super) fn new(
        header: &StringRecord,
        shape: Shape<'a>,
        separator: u8,
    ) -> Result<Self, String> {
        let (Shape::Inputs(inputs, _) | Shape::Event(inputs)) = shape;
        let (schema, mut names) = (inputs.json_schema(), HashSet::new());
        let mut columns = Self { shape, used: Vec::new(), left_out: Vec::new(), separator };
        for (at, cell) in header.iter().enumerate() {
            let (name, scalar) = match (shape, input_named(cell, inputs)) {
                (Shape::Event(_), _) => (cell, Scalar::of_all(&properties(&plain(cell), &schema))),
                (Shape::Inputs(..), Some(name)) => (name, Scalar::of(&schema["properties"][name])),
                (Shape::Inputs(..), None) => {
                    columns.left_out.push(cell.into());
                    continue;
                }
            };
            if !names.insert(name) {
                return Err(format!("its header has the column `{name}` twice"));
            }
            columns.used.push(Column { at, name: name.into(), scalar });
        }
        // Another column may be meant for an input that has none, or be a row without a header.
        if let (Shape::Inputs(_, given), Some(other)) = (shape, columns.left_out.first()) {
            let is_open = |name: &&str| !names.contains(name) && !given.contains_key(*name);
            let open = Vec::from_iter(inputs.names().filter(is_open));
            if names.is_empty() || !open.is_empty() {
                return Err(format!(
                    "its header names an {}\nOther columns are left out only if each input has a column or an --input.",
                    unknown(
                        "input",
                        other,
                        if open.is_empty() { inputs.names().collect() } else { open }
                    )
                ));
            }
        }
        Ok(columns)
    }

    pub(super) fn row(&self, cells: &StringRecord) -> Result<Value, String> {
        let width = self.used.len() + self.left_out.len();
        if cells.len() > width {
            return Err(format!("it has {} cells, and the header {width}", cells.len()));
        }
        let mut fields = Map::new();
        for &Column { at, ref name, scalar } in &self.used {
            let cell = cells.get(at).unwrap_or_default();
            let value = match self.shape {
                Shape::Event(_) if scalar.is_none() => cell.into(),
                _ if cell.is_empty() => continue,
                Shape::Inputs(inputs, _) if inputs.takes_text(name, cell) => cell.into(),
                _ => (self.typed(cell, scalar)).map_err(|advice| {
                    format!("`{name}` is `{}`; {advice}", text::head(cell, 80))
                })?,
            };
            fields.insert(name.clone(), value);
        }
        Ok(fields.into())
    }

    /// A cell that is not to be text is a number, `true`, `false` or JSON, and nothing looser.
    fn typed(&self, cell: &str, scalar: Option<Scalar>) -> Result<Value, &'static str> {
        let number = cell.parse::<f64>().ok().filter(|it| it.is_finite());
        // Where semicolons separate, a point often groups thousands.
        let groups = |(whole, rest): (&str, &str)| {
            (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3
        };
        let parts = cell.trim_start_matches('-').split_once('.');
        if self.separator == b';' && number.is_some() && parts.is_some_and(groups) {
            return Err("its point may be a decimal one or group thousands, so drop it or add a 0");
        }
        let read = (cell.parse::<i64>().ok().map(Value::from))
            .or_else(|| cell.to_lowercase().parse::<bool>().ok().map(Value::from))
            .or_else(|| serde_json::from_str(cell).ok())
            .or(number.map(Value::from));
        read.ok_or(match scalar {
            Some(Scalar::Number) => "write a number like 1234.5, with no unit and no commas",
            Some(Scalar::Boolean) => "write true or false",
            None => "write a number, true, false or JSON",
        })
    }
}
