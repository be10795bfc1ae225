//! Reads a YAML document that has long numbers, which become text as they do in JSON.
//!
//! The YAML reader gives either a scalar's value or its spelling, as it is asked. So a first
//! reading finds where the doubtful numbers stand, and a second asks for their spellings.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Options;
use skep_protocol::number;

pub(super) fn read(
    text: &str,
    options: impl Fn() -> Options,
) -> Result<Value, serde_saphyr::Error> {
    let doubles = number::find_long(text).flat_map(str::parse::<f64>);
    let rounded = HashSet::from_iter(doubles.map(|double| double.abs().to_bits()));
    let read = |first: &Value| {
        serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
            PartReader { first, rounded: &rounded }.deserialize(yaml)
        })
    };
    read(&read(&Value::Null)?)
}

/// A part of the document, with what the first reading made of it. That is null during the first.
struct PartReader<'a> {
    first: &'a Value,
    /// The bits of the doubles, without their signs, that the document's long numbers round to.
    rounded: &'a HashSet<u64>,
}

impl<'de> DeserializeSeed<'de> for PartReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        let double = self.first.as_f64().filter(|_| self.first.is_f64());
        if !double.is_some_and(|double| self.rounded.contains(&double.abs().to_bits())) {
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

impl<'de> Visitor<'de> for PartReader<'_> {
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
        while let Some(item) =
            items.next_element_seed(Self { first: &self.first[list.len()], ..self })?
        {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(Self { first: &self.first[&key], ..self })?;
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_tagged_float_stands_beside_a_long_number() {
        let read = crate::parse_document("[!!float 3, -123456789012345678901234]").unwrap();
        assert_eq!(read, json!([3.0, "-123456789012345678901234"]));
    }
}
