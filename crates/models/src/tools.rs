//! Tools under names that every provider takes, and the way back to their own.

use serde_json::{Map, Value};

use crate::{Tool, ToolCall, schema};

/// Anthropic refuses a longer name of an argument.
const MAX_ARGUMENT_BYTES: usize = 64;

/// A tool as it goes out.
pub(crate) struct OfferedTool<'a> {
    pub(crate) name: String,
    pub(crate) schema: Value,
    pub(crate) own: &'a Tool,
    /// Each pair is an argument's own name, and the one that it is offered under.
    renamed: Vec<(String, String)>,
}

pub(crate) struct OfferedTools<'a>(pub(crate) Vec<OfferedTool<'a>>);

impl<'a> OfferedTools<'a> {
    pub(crate) fn new(tools: &'a [Tool]) -> Self {
        let offer = |own: &'a Tool| {
            let mut name = own.name.clone();
            // Gemini wants a letter or an underscore first.
            if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                name =
                    unused(format!("_{name}"), |name| tools.iter().any(|tool| tool.name == name));
            }
            let mut schema = schema::for_a_tool(&own.schema);
            let renamed = rename_arguments(&mut schema);
            OfferedTool { name, schema: schema.into(), own, renamed }
        };
        Self(tools.iter().map(offer).collect())
    }

    /// A call as the model made it.
    pub(crate) fn outward(&self, call: &ToolCall) -> ToolCall {
        let Some(tool) = self.0.iter().find(|tool| tool.own.name == call.name) else {
            return call.clone();
        };
        let names = tool.renamed.iter().map(|(own, offered)| (own, offered));
        ToolCall { id: call.id.clone(), name: tool.name.clone(), args: renamed(&call.args, names) }
    }

    /// A call as its tool takes it.
    pub(crate) fn inward(&self, call: &mut ToolCall) {
        if let Some(tool) = self.0.iter().find(|tool| tool.name == call.name) {
            call.name.clone_from(&tool.own.name);
            call.args =
                renamed(&call.args, tool.renamed.iter().map(|(own, offered)| (offered, own)));
        }
    }
}

fn unused(wanted: String, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

fn renamed<'a>(
    object: &Value,
    names: impl Iterator<Item = (&'a String, &'a String)> + Clone,
) -> Value {
    let Value::Object(fields) = object else { return object.clone() };
    let new_name = |name| names.clone().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
    fields.iter().map(|(name, value)| (new_name(name).clone(), value.clone())).collect()
}

/// Renames arguments such as `$filter` and `page[size]`. Providers check only those at the top.
fn rename_arguments(schema: &mut Map<String, Value>) -> Vec<(String, String)> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-');
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return Vec::new() };
    let mut pairs = Vec::<(String, String)>::new();
    for own in fields.keys() {
        if !(1..=MAX_ARGUMENT_BYTES).contains(&own.len()) || !own.chars().all(is_plain) {
            let plain = own.replace(|c| !is_plain(c), "_");
            let plain =
                Some(plain.trim_matches('_')).filter(|plain| !plain.is_empty()).unwrap_or("arg");
            let is_taken =
                |name: &str| fields.contains_key(name) || pairs.iter().any(|pair| pair.1 == name);
            // This leaves room for a number.
            let offered = unused(plain.chars().take(MAX_ARGUMENT_BYTES - 6).collect(), is_taken);
            pairs.push((own.clone(), offered));
        }
    }
    for (own, _) in &pairs {
        if let Some(Value::Object(field)) = fields.get_mut(own) {
            field.entry("title").or_insert(own.as_str().into());
        }
    }
    schema["properties"] =
        renamed(&schema["properties"], pairs.iter().map(|(own, offered)| (own, offered)));
    for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((_, offered)) = pairs.iter().find(|(own, _)| name == own) {
            *name = offered.as_str().into();
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_that_a_provider_refuses_go_out_plain_and_come_back_whole() {
        let fields = json!({ "$filter": {}, "filter": {}, "page[size]": {}, "名前": {} });
        let schema = json!({ "properties": fields, "required": ["$filter"] });
        let tools = [Tool { name: "3d".into(), description: None, schema }];
        let offered = OfferedTools::new(&tools);
        assert_eq!(offered.0[0].schema["required"], json!(["filter_2"]));
        let args = json!({ "filter_2": 1, "filter": 2, "page_size": 3, "arg": 4 });
        let made = ToolCall { id: "c".into(), name: "_3d".into(), args };
        let mut call = made.clone();
        offered.inward(&mut call);
        assert_eq!(
            (&*call.name, &call.args),
            ("3d", &json!({ "$filter": 1, "filter": 2, "page[size]": 3, "名前": 4 }))
        );
        assert_eq!(offered.outward(&call), made);
    }
}
