//! The operations of an OpenAPI 3.0 or 3.1 document.
//!
//! An operation's arguments are its parameters by their names, and `body`. Of their schemas, the
//! types and the required fields are kept. The service enforces the rest.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skep_protocol::text;
use skep_swarm::Schema;
use skep_swarm::bridge::{Operation, Operations, Route, find};
use skep_swarm::file::Method;
use url::Url;

use super::request::{FORM, JSON, Shape, Slot};

const MAX_OPERATIONS: usize = 10_000;
/// A schema is described to this depth, and in so many parts. References may form a cycle.
const SCHEMA_DEPTH: usize = 5;
const SCHEMA_PARTS: usize = 200;
const DESCRIPTION_BYTES: usize = 500;
/// The document's own rules leave the first three out, and the rest are the connection's.
const OWN_HEADERS: [&str; 8] = [
    "accept",
    "content-type",
    "authorization",
    "host",
    "cookie",
    "content-length",
    "transfer-encoding",
    "connection",
];

/// The first server. A document that was fetched cannot send the credentials to another host.
pub(super) fn server(document: &Value, from: Option<&Url>) -> Option<Url> {
    let server = &document["servers"][0];
    let variables = server["variables"].as_object().into_iter().flatten();
    let url =
        variables.fold(server["url"].as_str().unwrap_or("/").to_owned(), |url, (name, it)| {
            url.replace(&format!("{{{name}}}"), it["default"].as_str().unwrap_or_default())
        });
    let mut url = Url::options().base_url(from).parse(&url).ok()?;
    url.set_query(None);
    from.is_none_or(|from| from.origin() == url.origin()).then_some(url)
}

/// Those that `only` names, or all.
pub(super) fn operations(document: &Value, only: &[String]) -> Result<Operations<Shape>, String> {
    if !skep_protocol::value::as_text(&document["openapi"]).starts_with('3') {
        return Err(
            "its document is not OpenAPI 3; one of Swagger 2 has to be converted first".into()
        );
    }
    let (document, mut all) = (Document(document), indexmap::IndexMap::new());
    for (path, item) in document.0["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(path, _)| path.starts_with('/'))
    {
        let item = document.resolve(item);
        for (word, operation) in item.as_object().into_iter().flatten() {
            let Ok(method) = Method::deserialize(&Value::from(word.as_str())) else { continue };
            let own = operation["operationId"]
                .as_str()
                .map(plain_name)
                .filter(|it| !all.contains_key(it));
            all.insert(
                own.unwrap_or_else(|| plain_name(&format!("{word} {path}"))),
                (method, path, item, operation),
            );
        }
    }
    only.iter().try_for_each(|name| find(&all, name).map(drop))?;
    all.retain(|name, _| only.is_empty() || only.contains(name));
    if all.len() > MAX_OPERATIONS {
        return Err(
            "its document has more than 10,000 operations; choose some with `operations`".into()
        );
    }
    let read =
        |(name, (method, path, item, operation)): (String, (Method, &String, &Value, &Value))| {
            // Some documents tell two operations on one path apart by a fragment.
            let route = Route::new(method, path.split(['#', '?']).next().unwrap_or(path));
            let read = route
                .map_err(String::from)
                .and_then(|route| document.operation(route, item, operation));
            Ok((name.clone(), read.map_err(|why| format!("in its document, `{name}`: {why}"))?))
        };
    all.into_iter().map(read).collect()
}

/// Each run of other characters becomes one `_`.
fn plain_name(words: &str) -> String {
    let parts = words.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    Vec::from_iter(parts.filter(|it| !it.is_empty())).join("_")
}

#[derive(Clone, Copy)]
struct Document<'a>(&'a Value);

impl<'a> Document<'a> {
    /// What a reference leads to. One into another file leads to nothing.
    fn resolve(self, value: &'a Value) -> &'a Value {
        let next = |value: &&'a Value| {
            let pointer = percent_decode_str(value["$ref"].as_str()?.strip_prefix('#')?)
                .decode_utf8()
                .ok()?;
            self.0.pointer(&pointer)
        };
        std::iter::successors(Some(value), next).take(16).last().unwrap_or(value)
    }

    fn operation(
        self,
        route: Route,
        item: &'a Value,
        operation: &'a Value,
    ) -> Result<Operation<Shape>, String> {
        let (mut slots, mut properties, mut parts) = (HashMap::new(), Map::new(), SCHEMA_PARTS);
        let mut required = indexmap::IndexSet::<&str>::from_iter(route.holes());
        let lists = [item, operation].into_iter().filter_map(|it| it["parameters"].as_array());
        for parameter in lists.flatten().map(|it| self.resolve(it)) {
            let Some(name) = parameter["name"].as_str() else { continue };
            let between = match parameter["style"].as_str() {
                _ if parameter["explode"] == true => None,
                Some("spaceDelimited") => Some(" "),
                Some("pipeDelimited") => Some("|"),
                _ => (parameter["explode"] == false).then_some(","),
            };
            match parameter["in"].as_str() {
                Some("path") => {}
                Some("query") => _ = slots.insert(name.to_owned(), Slot::Query(between)),
                Some("header") if !OWN_HEADERS.contains(&&*name.to_lowercase()) => {
                    _ = slots.insert(name.to_owned(), Slot::Header);
                }
                _ => continue,
            }
            let about = self.describe(&parameter["schema"], SCHEMA_DEPTH, &mut parts);
            properties.insert(name.into(), described(about, &parameter["description"]));
            required.extend((parameter["required"] == true).then_some(name));
        }
        let body = self.resolve(&operation["requestBody"]);
        let kinds = body["content"].as_object().into_iter().flatten();
        let rank = |kind: &str| {
            [kind == JSON, kind.contains("json"), kind == FORM, kind.starts_with("text/")]
        };
        if let Some((kind, content)) = kinds.rev().max_by_key(|(kind, _)| rank(kind)) {
            slots.insert(
                "body".into(),
                Slot::Body(if kind == "*/*" { JSON.into() } else { kind.clone() }),
            );
            properties
                .insert("body".into(), self.describe(&content["schema"], SCHEMA_DEPTH, &mut parts));
            required.extend((body["required"] == true).then_some("body"));
        }
        route.holes().for_each(|name| _ = properties.entry(name).or_insert(json!({})));
        let schema = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        let about = ["summary", "description"].into_iter().filter_map(|it| operation[it].as_str());
        let about = text::head(&Vec::from_iter(about).join(". "), DESCRIPTION_BYTES);
        Ok(Operation {
            description: Some(about).filter(|it| !it.is_empty()),
            input_schema: Schema::new(schema)?,
            action: Shape { route, slots: Some(slots) },
        })
    }

    /// The plain part of a schema, which both versions and every model's provider read alike. It
    /// admits all that the whole one does.
    fn describe(self, schema: &'a Value, depth: usize, parts: &mut usize) -> Value {
        let schema = self.resolve(schema);
        if depth == 0 || *parts == 0 {
            return json!({});
        }
        *parts -= 1;
        let mut inner = |schema| self.describe(schema, depth - 1, parts);
        let mut plain = Map::new();
        let is_nullable = schema["nullable"] == true;
        let is_type = |it: &Value| {
            ["string", "number", "integer", "boolean", "array", "object", "null"]
                .iter()
                .any(|name| it == name)
        };
        for (word, value) in schema.as_object().into_iter().flatten() {
            let kept = match (word.as_str(), value) {
                ("type", _) if is_nullable && is_type(value) => json!([value, "null"]),
                ("type", _)
                    if is_type(value)
                        || value.as_array().is_some_and(|it| it.iter().all(is_type)) =>
                {
                    value.clone()
                }
                ("enum", Value::Array(words))
                    if !is_nullable && (1..=100).contains(&words.len()) =>
                {
                    value.clone()
                }
                ("default", _) => value.clone(),
                ("items", Value::Object(_)) if schema["prefixItems"].is_null() => inner(value),
                ("properties", Value::Object(fields)) => Value::Object(
                    fields.iter().map(|(name, it)| (name.clone(), inner(it))).collect(),
                ),
                ("required", Value::Array(names)) => {
                    let is_sent =
                        |name: &&str| self.resolve(&schema["properties"][name])["readOnly"] != true;
                    json!(indexmap::IndexSet::<&str>::from_iter(
                        names.iter().filter_map(Value::as_str).filter(is_sent)
                    ))
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(choices))
                    if !is_nullable && !choices.is_empty() =>
                {
                    choices.iter().map(&mut inner).collect()
                }
                _ => continue,
            };
            // Choices that have lost their details may no longer exclude each other.
            plain.insert(word.replace("oneOf", "anyOf"), kept);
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
