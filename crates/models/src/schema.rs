//! Schemas as providers take them. Whoever asks checks the answer against the real one.

use std::collections::BTreeMap;

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

/// The keywords that Anthropic holds a reply to. It refuses any other.
const ANTHROPIC_KEYWORDS: [&str; 14] = [
    "$defs",
    "$ref",
    "definitions",
    "type",
    "enum",
    "const",
    "anyOf",
    "allOf",
    "title",
    "description",
    "properties",
    "required",
    "additionalProperties",
    "items",
];

/// Calls `change` for a schema and each schema within it.
fn edit(schema: &Value, mut change: impl FnMut(&mut Map<String, Value>)) -> Value {
    let mut schema = Schema::try_from(schema.clone()).unwrap_or_default();
    RecursiveTransform(|part: &mut Schema| {
        if let Some(keywords) = part.as_object_mut() {
            change(keywords);
        }
    })
    .transform(&mut schema);
    schema.to_value()
}

fn has_type(keywords: &Map<String, Value>, name: &str) -> bool {
    keywords.get("type").is_some_and(|kind| match kind {
        Value::Array(kinds) => kinds.iter().any(|kind| kind == name),
        kind => kind == name,
    })
}

fn list<'a>(keywords: &'a Map<String, Value>, keyword: &str) -> &'a [Value] {
    keywords.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Providers hold a reply to exactly the fields that are listed, so they would drop any other that
/// an object has to have, or is meant to.
pub(crate) fn lists_every_field(schema: &Value) -> bool {
    let mut is_listed = true;
    edit(schema, |keywords| {
        let fields = keywords.get("properties").and_then(Value::as_object);
        let is_open = keywords.get("additionalProperties").is_some_and(|others| *others != false)
            || keywords.contains_key("patternProperties");
        let is_field = |name: &Value| {
            fields.zip(name.as_str()).is_some_and(|(all, name)| all.contains_key(name))
        };
        is_listed &= !has_type(keywords, "object")
            || (fields.is_some() && !is_open && list(keywords, "required").iter().all(is_field));
    });
    is_listed
}

fn close(keywords: &mut Map<String, Value>) {
    if has_type(keywords, "object") {
        keywords.insert("additionalProperties".into(), false.into());
    }
}

/// OpenAI's strict mode wants every field to be required, so a schema with an optional one goes as
/// it is, without that mode.
pub(crate) fn for_openai(schema: &Value) -> Value {
    let mut is_strict = true;
    let closed = edit(schema, |keywords| {
        let fields = keywords.get("properties").and_then(Value::as_object).map_or(0, Map::len);
        is_strict &= fields == list(keywords, "required").len();
        close(keywords);
    });
    json!({ "name": "result", "strict": is_strict, "schema": if is_strict { &closed } else { schema } })
}

pub(crate) fn for_anthropic(schema: &Value) -> Value {
    edit(schema, |keywords| {
        if let Some(choices) = keywords.shift_remove("oneOf") {
            keywords.entry("anyOf").or_insert(choices);
        }
        keywords.retain(|keyword, _| ANTHROPIC_KEYWORDS.contains(&keyword.as_str()));
        close(keywords);
    })
}

/// Providers refuse a whole request for one tool whose schema is not a plain object in JSON Schema 2020-12.
pub(crate) fn for_a_tool(schema: &Value) -> Map<String, Value> {
    let whole = edit(schema, modernize);
    let resolve = |part: &Value| {
        let target =
            part["$ref"].as_str().and_then(|place| whole.pointer(place.strip_prefix('#')?));
        target.unwrap_or(part).as_object().cloned().unwrap_or_default()
    };
    let mut root = whole.as_object().cloned().unwrap_or_default();
    root.extend(resolve(&whole));
    let (mut fields, mut required) =
        (BTreeMap::<_, Vec<_>>::new(), list(&root, "required").to_vec());
    for keyword in ["anyOf", "oneOf", "allOf"] {
        for branch in list(&root, keyword).iter().map(resolve) {
            for (name, field) in
                branch.get("properties").and_then(Value::as_object).into_iter().flatten()
            {
                let choices = fields.entry(name.clone()).or_default();
                if !choices.contains(field) {
                    choices.push(field.clone());
                }
            }
            for name in list(&branch, "required") {
                if keyword == "allOf" && !required.contains(name) {
                    required.push(name.clone());
                }
            }
        }
    }
    root.retain(|keyword, _| {
        !["anyOf", "oneOf", "allOf", "not", "enum", "$ref", "$schema"].contains(&keyword.as_str())
    });
    root.insert("type".into(), "object".into());
    if let Value::Object(own) = root.entry("properties").or_insert(json!({})) {
        for (name, mut choices) in fields {
            let field =
                if choices.len() == 1 { choices.remove(0) } else { json!({ "anyOf": choices }) };
            own.entry(name).or_insert(field);
        }
    }
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    root
}

/// Rewrites what older drafts spelled another way, and gives an array the `items` that OpenAI asks for.
fn modernize(keywords: &mut Map<String, Value>) {
    if let Some(Value::Array(tuple)) = keywords.get("items").cloned() {
        keywords.insert("prefixItems".into(), tuple.into());
        keywords.shift_remove("items");
    }
    if has_type(keywords, "array") {
        keywords.entry("items").or_insert(json!({}));
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = keywords.get(exclusive) {
            keywords.shift_remove(exclusive);
            if is_exclusive && let Some(limit) = keywords.shift_remove(bound) {
                keywords.insert(exclusive.into(), limit);
            }
        }
    }
    keywords.retain(|keyword, value| keyword != "required" || value.is_array());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_root_becomes_a_plain_object() {
        let id = |kind| json!({ "properties": { "id": { "type": kind } }, "required": ["id"] });
        let either = json!({ "anyOf": [{ "type": "string" }, { "type": "integer" }] });
        let object = |fields| json!({ "type": "object", "properties": fields });
        for (given, expected) in [
            (json!({}), object(json!({}))),
            (json!({ "oneOf": [id("string"), id("integer")] }), object(json!({ "id": either }))),
            (
                json!({ "properties": { "a": { "type": "array" }, "n": { "minimum": 0, "exclusiveMinimum": true, "required": true } } }),
                object(
                    json!({ "a": { "type": "array", "items": {} }, "n": { "exclusiveMinimum": 0 } }),
                ),
            ),
        ] {
            assert_eq!(Value::from(for_a_tool(&given)), expected);
        }
        for given in [json!({ "$ref": "#/$defs/a" }), json!({ "allOf": [{ "$ref": "#/$defs/a" }] })]
        {
            let mut given = given;
            given["$defs"] = json!({ "a": id("string") });
            let root = for_a_tool(&given);
            assert_eq!(
                (&root["properties"]["id"]["type"], &root["required"]),
                (&json!("string"), &json!(["id"]))
            );
        }
    }

    #[test]
    fn an_optional_field_stays_optional() {
        let fields = json!({ "a": { "type": "integer", "minimum": 1 }, "b": { "type": "string" } });
        let schema =
            |required| json!({ "type": "object", "properties": fields, "required": required });
        let some = schema(json!(["a"]));
        assert_eq!(for_openai(&some), json!({ "name": "result", "strict": false, "schema": some }));
        assert_eq!(for_openai(&schema(json!(["a", "b"])))["strict"], true);
        let held = for_anthropic(&some);
        assert_eq!(
            (&held["required"], &held["properties"]["a"]),
            (&json!(["a"]), &json!({ "type": "integer" }))
        );
    }

    #[test]
    fn an_object_with_fields_that_are_not_listed_is_not_enforced() {
        let with = |inner| json!({ "type": "object", "properties": { "type": inner } });
        assert!(lists_every_field(&with(json!({ "type": "string" }))));
        for open in [
            json!({ "type": ["object", "null"] }),
            json!({ "type": "object", "properties": {}, "required": ["a"] }),
            json!({ "type": "object", "properties": {}, "additionalProperties": { "type": "string" } }),
        ] {
            assert!(!lists_every_field(&with(open)));
        }
    }
}
