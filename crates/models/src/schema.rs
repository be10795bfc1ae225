//! Schemas as providers take them. Whoever asks checks the answer against the real one.

use serde_json::Value;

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
    let mut schema = schema.clone();
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let branches = schema.as_object_mut().and_then(|it| it.shift_remove(keyword));
        for branch in branches.iter().filter_map(Value::as_array).flatten() {
            schema["type"] = "object".into();
            for (name, field) in branch["properties"].as_object().into_iter().flatten() {
                if schema["properties"].is_null() || schema["properties"].is_object() {
                    schema["properties"][name] = field.clone();
                }
            }
        }
    }
    schema
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_open_object_at_any_depth_is_not_for_a_provider() {
        let with = |field| json!({ "type": "object", "properties": { "a": field } });
        assert!(lists_every_field(&with(json!({ "type": "string" }))));
        assert!(!lists_every_field(&with(json!({ "anyOf": [{ "type": "object" }] }))));
    }

    #[test]
    fn a_tools_alternatives_become_optional_fields() {
        let branch = |name: &str| json!({ "properties": { name: {} }, "required": [name] });
        assert_eq!(
            for_a_tool(&json!({ "oneOf": [branch("id"), branch("url")] })),
            json!({ "type": "object", "properties": { "id": {}, "url": {} } })
        );
    }
}
