//! References, and the plain part of a schema, which both versions of OpenAPI and every model's
//! provider read alike. It admits all that the whole schema does.

use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use skep_protocol::text;

use crate::bridge::body::file_schema;

/// An operation's schemas are described to this depth, and in so many parts together. References may
/// form a cycle.
const DEPTH: usize = 5;
const PARTS: usize = 200;
pub(super) const DESCRIPTION_BYTES: usize = 500;
const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

/// What a reference leads to. One into another file leads nowhere.
pub(super) fn resolve<'a>(document: &'a Value, value: &'a Value) -> &'a Value {
    let next = |value: &&'a Value| {
        let pointer = percent_decode_str(value["$ref"].as_str()?.strip_prefix('#')?);
        document.pointer(&pointer.decode_utf8().ok()?)
    };
    std::iter::successors(Some(value), next).take(16).last().unwrap_or(value)
}

/// OpenAPI 3.0 marks a file by its `format`, and 3.1 by its `contentMediaType`.
pub(super) fn is_file(schema: &Value) -> bool {
    schema["format"] == "binary"
        || (schema["contentMediaType"].is_string() && schema["contentEncoding"].is_null())
}

/// The schema itself, and the choices that it is made of.
fn with_choices<'a>(document: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    let schema = resolve(document, schema);
    let choices = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .filter_map(|word| schema[word].as_array())
        .flatten();
    choices.map(|choice| resolve(document, choice)).chain([schema])
}

/// The fields of a form that are a file, or a list of files.
pub(super) fn file_fields<'a>(
    document: &'a Value,
    form: &'a Value,
) -> impl Iterator<Item = &'a str> {
    let fields =
        with_choices(document, form).filter_map(|form| form["properties"].as_object()).flatten();
    let has_file = |field: &'a Value| {
        with_choices(document, field)
            .any(|choice| is_file(choice) || is_file(resolve(document, &choice["items"])))
    };
    fields.filter(move |(_, field)| has_file(field)).map(|(name, _)| name.as_str())
}

pub(super) struct Describer<'a> {
    document: &'a Value,
    parts: usize,
    takes_files: bool,
}

impl<'a> Describer<'a> {
    pub(super) fn new(document: &'a Value) -> Self {
        Self { document, parts: PARTS, takes_files: false }
    }

    /// `about` is a description from outside the schema.
    pub(super) fn describe(&mut self, schema: &'a Value, about: &Value) -> Value {
        described(self.part(schema, DEPTH), about)
    }

    /// Describes a form whose fields may be files.
    pub(super) fn describe_with_files(&mut self, schema: &'a Value, about: &Value) -> Value {
        self.takes_files = true;
        self.describe(schema, about)
    }

    fn part(&mut self, written: &'a Value, depth: usize) -> Value {
        let Some(left) = self.parts.checked_sub(1) else { return json!({}) };
        self.parts = left;
        let (schema, mut plain) = (resolve(self.document, written), Map::new());
        if self.takes_files && is_file(schema) {
            return file_schema();
        }
        let is_nullable = schema["nullable"] == true || written["nullable"] == true;
        let is_type = |kind: &Value| TYPES.iter().any(|name| kind == name);
        for (word, value) in schema.as_object().into_iter().flatten() {
            let kept = match (word.as_str(), value) {
                ("type", _) if is_nullable && is_type(value) && value != "null" => {
                    json!([value, "null"])
                }
                ("type", _) if is_type(value) => value.clone(),
                ("type", Value::Array(types)) if !types.is_empty() && types.iter().all(is_type) => {
                    value.clone()
                }
                ("enum", Value::Array(words))
                    if !is_nullable && (1..=100).contains(&words.len()) =>
                {
                    value.clone()
                }
                ("default", _) if skep_protocol::value::size(value) <= DESCRIPTION_BYTES => {
                    value.clone()
                }
                _ if depth == 0 => continue,
                ("items", Value::Object(_)) if schema["prefixItems"].is_null() => {
                    self.part(value, depth - 1)
                }
                ("properties", Value::Object(fields)) => {
                    let field = |(name, child): (&String, _)| {
                        (self.parts > 0).then(|| (name.clone(), self.part(child, depth - 1)))
                    };
                    Value::Object(fields.iter().map_while(field).collect())
                }
                // A field that only responses have is not required of a request.
                ("required", Value::Array(names)) => {
                    let is_sent = |name: &&str| {
                        schema["properties"].get(name).is_some_and(|property| {
                            resolve(self.document, property)["readOnly"] != true
                        })
                    };
                    json!(IndexSet::<&str>::from_iter(
                        names.iter().take(PARTS).filter_map(Value::as_str).filter(is_sent)
                    ))
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(choices))
                    if !is_nullable && (1..=self.parts).contains(&choices.len()) =>
                {
                    choices.iter().map(|choice| self.part(choice, depth - 1)).collect()
                }
                _ => continue,
            };
            // Choices that have lost their details may no longer exclude each other.
            plain.insert(word.replace("oneOf", "anyOf"), kept);
        }
        let count = |fields: Option<&Value>| fields.and_then(Value::as_object).map(Map::len);
        let lists_all = count(plain.get("properties"))
            .is_some_and(|listed| Some(listed) == count(schema.get("properties")));
        if lists_all
            && schema["additionalProperties"] == false
            && schema["patternProperties"].is_null()
        {
            plain.insert("additionalProperties".into(), false.into());
        }
        described(plain.into(), &schema["description"])
    }
}

fn described(mut schema: Value, about: &Value) -> Value {
    if let Some(about) = about.as_str() {
        schema["description"] = text::head(about, DESCRIPTION_BYTES).into();
    }
    schema
}
