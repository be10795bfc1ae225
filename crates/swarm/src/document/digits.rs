//! Reads a YAML document that has long numbers, which become text as they do in JSON.
//!
//! The YAML reader gives either a scalar's value or its spelling, as it is asked. So a first
//! reading finds where the doubtful numbers stand, and a second asks for their spellings.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Options;
use skep_protocol::number;

pub(super) fn read(
    text: &str,
    options: impl Fn() -> Options,
) -> Result<Value, serde_saphyr::Error> {
    let read = |first: &Value| {
        serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
            Part { first }.deserialize(yaml)
        })
    };
    read(&read(&Value::Null)?)
}

/// A part of the document, with what the first reading made of it. That is null during the first.
struct Part<'a> {
    first: &'a Value,
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        if !self.first.is_f64() {
            return yaml.deserialize_any(self);
        }
        let spelling = String::deserialize(yaml)?;
        Ok(number::parse(&spelling).unwrap_or_else(|| spelling.into()))
    }
}

macro_rules! scalars_are_kept {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_are_kept!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_i128<E>(self, integer: i128) -> Result<Value, E> {
        Ok((integer as f64).into())
    }

    fn visit_u128<E>(self, integer: u128) -> Result<Value, E> {
        Ok((integer as f64).into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Self { first: &self.first[list.len()] })? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(Self { first: &self.first[&key] })?;
            object.insert(key, value);
        }
        Ok(object.into())
    }
}
