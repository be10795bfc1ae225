//! Schemas as providers take them. Whoever asks checks the answer against the real one.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// Providers hold a reply to exactly the fields that are listed, so an object that lists none could
/// only be empty.
pub(crate) fn lists_every_field(schema: &Value) -> bool {
    match schema {
        Value::Object(parts) => {
            (schema["type"] != "object" || parts.contains_key("properties"))
                && parts.values().all(lists_every_field)
        }
        Value::Array(parts) => parts.iter().all(lists_every_field),
        _ => true,
    }
}

/// Anthropic and OpenAI refuse a whole request for one tool with alternatives at its root.
pub(crate) fn for_a_tool(schema: &Value) -> Value {
    let (mut schema, mut fields) = (schema.clone(), BTreeMap::<_, Vec<_>>::new());
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let branches = schema.as_object_mut().and_then(|fields| fields.shift_remove(keyword));
        for branch in branches.iter().filter_map(Value::as_array).flatten() {
            schema["type"] = "object".into();
            for (name, field) in branch["properties"].as_object().into_iter().flatten() {
                let choices = fields.entry(name.clone()).or_default();
                if !choices.contains(field) {
                    choices.push(field.clone());
                }
            }
        }
    }
    for (name, mut choices) in fields {
        let field =
            if choices.len() == 1 { choices.remove(0) } else { json!({ "anyOf": choices }) };
        let own =
            schema.as_object_mut().map(|fields| fields.entry("properties").or_insert(json!({})));
        if let Some(Value::Object(own)) = own {
            own.entry(name).or_insert(field);
        }
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_object_at_any_depth_is_not_for_a_provider() {
        let with = |field| json!({ "type": "object", "properties": { "a": field } });
        assert!(lists_every_field(&with(json!({ "type": "string" }))));
        assert!(!lists_every_field(&with(json!({ "anyOf": [{ "type": "object" }] }))));
    }

    #[test]
    fn a_tools_alternatives_become_optional_fields() {
        let branch = |name: &str| json!({ "properties": { name: {}, "by": { "const": name } }, "required": [name] });
        let by = json!({ "anyOf": [{ "const": "id" }, { "const": "url" }] });
        assert_eq!(
            for_a_tool(&json!({ "oneOf": [branch("id"), branch("url")] })),
            json!({ "type": "object", "properties": { "by": by, "id": {}, "url": {} } })
        );
    }
}
